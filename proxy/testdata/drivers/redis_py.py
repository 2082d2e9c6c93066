import sys

import redis

url, mode = "redis://" + sys.argv[1], sys.argv[2]
client, other = redis.from_url(url), redis.from_url(url)

client.mset({"a": 1, "b": 2})
assert client.pipeline().incr("a").get("a").execute() == [2, b"2"]
assert client.pipeline(transaction=False).incr("b").mget("a", "b").execute() == [3, [b"2", b"3"]]

tries = []


def double(pipe):
    value = int(pipe.get("a"))
    if not tries:
        other.incr("a")
    tries.append(value)
    pipe.multi()
    pipe.set("a", 2 * value)


client.transaction(double, "a")
assert (tries, client.get("a")) == ([2, 3], b"6")

with client.lock("lock", timeout=30):
    assert not other.lock("lock").acquire(blocking=False)
assert client.blpop("queue", 0.01) is None

subscriber = other.pubsub()
subscriber.subscribe("news")
assert subscriber.get_message(timeout=30)["type"] == "subscribe"
assert client.publish("news", "hello") == 1
assert subscriber.get_message(timeout=30)["data"] == b"hello"

assert sorted(client.scan_iter()) == [b"a", b"b"]
assert client.client_info()["id"] == client.client_id()

if mode == "cluster":
    cluster = redis.RedisCluster.from_url(url)
    assert (cluster.get("a"), cluster.get("b"), len(cluster.get_nodes())) == (b"6", b"3", 1)
print("passed")
