import { expect, test, vi } from 'vitest';
import { openService } from '../support/app.js';
import { startInstance } from '../support/instances.js';
import { startRedis, storedFor } from '../support/redis.js';

const redis = await startRedis();
const timeout = 240_000;

test.for([
  [1_000_000, 'cycles'],
  [100_000, 'waits'],
] as const)('%i %s leave nothing behind', { timeout }, async ([calls, workload], { annotate }) => {
  const taken = await openService({ redis: redis.url }).acquire('taken');
  const keyCount = await redis.call('dbsize');
  const instance = await startInstance({ url: redis.url, workload, calls }, 'leak-check', [
    '--expose-gc',
    '--no-warnings',
  ]);
  await vi.waitUntil(() => instance.reports[1] || instance.child.exitCode !== null, { timeout });
  const { baseline, after } = instance.reports[1];
  await annotate(`heap: ${baseline.heap} bytes before, ${after.heap} after`);
  // Compiled code and caches make up the allowance. One small object for each call would be 4 MB.
  expect(after.heap - baseline.heap).toBeLessThan(1_000_000);
  expect({ ...after, heap: 0 }).toEqual({ ...baseline, heap: 0 });
  await taken.release();
  expect(await storedFor(redis)).toEqual([]);
  expect(await redis.call('dbsize')).toBe(keyCount - 1);
  await instance.kill();
});

test('list streams 100,000 locks, in many small calls', { timeout }, async () => {
  // On the shared server, the search for the killed instances' holds would be counted too.
  const own = await startRedis();
  const locks = openService({ redis: own.url, ttl: '1h', storeTimeout: '30s' });
  for (let group = 0; group < 100; group++) {
    await locks.acquire(Array.from({ length: 1000 }, (_, index) => `many:${group}:${index}`));
  }
  const scripts = async () =>
    Number(/cmdstat_evalsha:calls=(\d+)/.exec(await own.call('info', 'commandstats'))![1]);
  const before = await scripts();
  const keys = new Set();
  for await (const { key } of locks.list('many:')) {
    if (keys.size === 0) expect((await scripts()) - before).toBeLessThan(50);
    keys.add(key);
  }
  expect(keys.size).toBe(100_000);
  expect((await scripts()) - before).toBeGreaterThan(100_000 / 300);
  // One call for each page, and none for a key.
  expect((await scripts()) - before).toBeLessThan(100_000 / 150);
});
