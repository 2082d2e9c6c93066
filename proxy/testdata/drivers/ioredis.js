import assert from 'node:assert/strict';
import { once } from 'node:events';
import Redis from 'ioredis';

const [addr, mode] = process.argv.slice(2);
const client = new Redis(`redis://${addr}`);
const other = client.duplicate();

await client.mset('a', 1, 'b', 2);
assert.deepEqual(await client.pipeline().incr('a').mget('a', 'b').exec(), [[null, 2], [null, ['2', '2']]]);
assert.deepEqual(await client.multi().incr('a').get('a').exec(), [[null, 3], [null, '3']]);

await client.watch('a');
await other.incr('a');
assert.equal(await client.multi().incr('a').exec(), null);

client.defineCommand('bump', { numberOfKeys: 1, lua: "return redis.call('incr', KEYS[1])" });
assert.deepEqual([await client.bump('a'), await client.bump('b')], [5, 3]);

const popped = client.brpop('queue', 0);
await other.rpush('queue', 'job');
assert.deepEqual(await popped, ['queue', 'job']);

await other.psubscribe('n*');
const heard = once(other, 'pmessage');
await client.publish('news', 'hello');
assert.deepEqual(await heard, ['n*', 'news', 'hello']);

if (mode === 'cluster') {
  const cluster = new Redis.Cluster([`redis://${addr}`]);
  assert.deepEqual([await cluster.get('a'), await cluster.get('b'), cluster.nodes().length], ['5', '3', 1]);
  cluster.disconnect();
}
await Promise.all([client.quit(), other.quit()]);
console.log('passed');
