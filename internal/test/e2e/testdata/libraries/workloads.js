// Each workload connects one client to an address, and returns its operation and how
// to close it. internal/test/libraries/workloads.go says what the operation must return.
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { createKeyv } from '@keyv/redis';
import { createCache } from 'cache-manager';
import { RedisStore as SessionStore } from 'connect-redis';
import Redis from 'ioredis';
import { RateLimiterRedis, RateLimiterRes } from 'rate-limiter-flexible';
import { createClient } from 'redis';

const limit = 100;
const hour = 3600;
const originMs = 50;

async function ioredis(url) {
  const client = new Redis(url);
  await once(client, 'ready');
  return client;
}

// These two take the name under which a release of the library is installed.
const hitStore = (release) => async (url) => {
  const { RedisStore } = await import(release);
  const client = await ioredis(url);
  const store = new RedisStore({ sendCommand: (...command) => client.call(...command) });
  await store.init({ windowMs: hour * 1000 });
  return {
    operate: async () => (await store.increment('hot')).totalHits,
    close: () => client.disconnect(),
  };
};

const upstash = (release) => async (url) => {
  const { Ratelimit } = await import(release);
  const client = await ioredis(url);
  const limiter = new Ratelimit({
    // Upstash's own client speaks HTTP. These are the two calls that a fixed window makes of it.
    redis: {
      eval: (script, keys, args) => client.eval(script, keys.length, ...keys, ...args),
      evalsha: (sha, keys, args) => client.evalsha(sha, keys.length, ...keys, ...args),
    },
    // Windows are counted from 1970, so this one can't end during a run.
    limiter: Ratelimit.fixedWindow(limit, '36500 d'),
    // Otherwise a process that has been refused once doesn't ask Redis again.
    ephemeralCache: false,
  });
  return {
    // The script's second key is the empty string. On a Cluster the first must share its slot, as this tag does.
    operate: async () => Number((await limiter.limit('{06S}')).success),
    close: () => client.disconnect(),
  };
};

export const workloads = {
  async 'rate-limiter-flexible'(url) {
    const client = await ioredis(url);
    const limiter = new RateLimiterRedis({ storeClient: client, points: limit, duration: hour });
    async function operate() {
      try {
        return (await limiter.consume('hot')).consumedPoints;
      } catch (refusal) {
        if (refusal instanceof RateLimiterRes) return refusal.consumedPoints;
        throw refusal;
      }
    }
    return { operate, close: () => client.disconnect() };
  },

  'rate-limit-redis': hitStore('rate-limit-redis'),
  'rate-limit-redis-5': hitStore('rate-limit-redis-5'),
  'rate-limit-redis-4': hitStore('rate-limit-redis-4'),
  'upstash-ratelimit': upstash('@upstash/ratelimit'),
  'upstash-ratelimit-2.0.7': upstash('upstash-ratelimit-2.0.7'),

  async 'connect-redis'(url) {
    const client = await createClient({ url }).connect();
    const store = new SessionStore({ client });
    // This is what express-session does for a request that leaves its session unchanged.
    async function operate() {
      const session = await store.get('hot');
      await store.touch('hot', session);
      return session.user;
    }
    return { operate, close: () => client.destroy() };
  },

  async 'ioredis-cache-aside'(url) {
    const client = await ioredis(url);
    async function operate() {
      const page = await client.get('hot');
      if (page === 'page') return 0;
      if (page !== null) throw new Error('a value that was never stored');
      await sleep(originMs);
      await client.set('hot', 'page', 'EX', hour);
      return 1;
    }
    return { operate, close: () => client.disconnect() };
  },

  async 'cache-manager'(url) {
    const store = createKeyv(url, { throwOnErrors: true });
    await store.store.getClient(); // connects
    const cache = createCache({ stores: [store] });
    return { operate: () => cache.get('hot'), close: () => cache.disconnect() };
  },
};
