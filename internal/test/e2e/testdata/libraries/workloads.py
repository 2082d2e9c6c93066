"""Each workload makes one client for a URL, and returns its operation.

internal/test/libraries/workloads.go says what the operation must return.
"""

import time

import django_redis.cache
import django_redis.client  # noqa: F401  Loaded once here, and not again in each forked process.
import limits
import redis
from django.conf import settings
from django.core.cache.backends.redis import RedisCache

LIMIT = 100
HOUR = 3600
ORIGIN_SECONDS = 0.05

settings.configure()


def limits_fixed_window(url):
    limiter = limits.strategies.FixedWindowRateLimiter(limits.storage.RedisStorage(url))
    rate = limits.RateLimitItemPerHour(LIMIT)
    return lambda: int(limiter.hit(rate, "hot"))


def django_get(url):
    cache = RedisCache(url, {})
    return lambda: cache.get("hot")


def django_get_or_set(url):
    cache = RedisCache(url, {})

    def operate():
        calls = 0

        def render():
            nonlocal calls
            calls += 1
            time.sleep(ORIGIN_SECONDS)
            return "page"

        assert cache.get_or_set("hot", render, HOUR) == "page"
        return calls

    return operate


def django_incr(url):
    cache = RedisCache(url, {})
    return lambda: cache.incr("hot")


def django_redis_incr(url):
    cache = django_redis.cache.RedisCache(url, {})
    return lambda: cache.incr("hot")


def django_redis_unchecked_incr(url):
    cache = django_redis.cache.RedisCache(url, {})
    return lambda: cache.incr("hot", ignore_key_check=True)


def redis_py_counter(url):
    client = redis.Redis.from_url(url)

    def operate():
        views, _ = client.pipeline().hincrby("hot", "views").expire("hot", HOUR).execute()
        return views

    return operate


def redis_py_reads(url):
    client = redis.Redis.from_url(url)

    def operate():
        price, postage = client.pipeline().hget("hot", "price").hget("hot", "postage").execute()
        return int(price) + int(postage)

    return operate


WORKLOADS = {
    "limits": limits_fixed_window,
    "django-get": django_get,
    "django-get-or-set": django_get_or_set,
    "django-incr": django_incr,
    "django-redis": django_redis_incr,
    "django-redis-unchecked": django_redis_unchecked_incr,
    "redis-py-counter": redis_py_counter,
    "redis-py-reads": redis_py_reads,
}
