import { Redis } from 'ioredis';
import { Mutex } from 'redis-semaphore';
import Redlock from 'redlock';
import { afterAll, describe, expect, test } from 'vitest';
import { openService } from '../support/app.js';
import { startRedis } from '../support/redis.js';

const redis = await startRedis();
const client: any = new Redis(redis.url);
afterAll(() => client.disconnect());

/** Each tries once, and resolves with a function that releases, or nothing if it is taken. */
async function redlock(key) {
  const lock = await new Redlock([client], { retryCount: 0 })
    .acquire([key], 30_000)
    .catch(() => {});
  return lock && (() => lock.release());
}

async function redisSemaphore(key) {
  const mutex = new Mutex(client, key, { acquireAttemptsLimit: 1 });
  return (await mutex.tryAcquire()) ? () => mutex.release() : undefined;
}

describe.for([
  ['redlock', redlock, ''],
  ['redis-semaphore', redisSemaphore, 'mutex:'],
] as const)('%s', ([, tryTheirs, prefix]) => {
  test.for([{}, { shared: true }, { permits: 2 }])(
    'is excluded by a lock with %j',
    async (kind) => {
      const ours = await openService({ redis: redis.url, prefix }).acquire('k', kind);
      expect(await tryTheirs('k')).toBeUndefined();
      await ours.release();
      await (await tryTheirs('k'))!();
    },
  );

  test('excludes every kind, shows in inspect, and lets a waiter in', async () => {
    const locks = openService({ redis: redis.url, prefix });
    const release = await tryTheirs('k');
    for (const kind of [{}, { shared: true }, { permits: 2 }])
      expect(await locks.tryAcquire('k', kind)).toBeNull();
    await expect(locks.acquire('k', { wait: 50 })).rejects.toThrow('held by another client');
    expect((await locks.inspect('k'))?.holders).toMatchObject([
      { owner: await client.get(`${prefix}k`), pid: null },
    ]);
    const waiter = locks.withLock('k', () => 'entered');
    await release!();
    expect(await waiter).toBe('entered');
  });
});

test("an exclusive lock is a string key with the owner's token and the ttl", async () => {
  const lock = await openService({ redis: redis.url }).acquire('coupon:7', { ttl: '1h' });
  expect(await client.get('lock:coupon:7')).toBe(lock.tickets[0]!.owner);
  expect(await client.pttl('lock:coupon:7')).toBeGreaterThan(3_500_000);
  await client.set('lock:coupon:7', 'theirs');
  await expect(lock.release()).rejects.toThrow('was lost');
  expect(await client.get('lock:coupon:7')).toBe('theirs');
});
