import { execFile, execSync } from 'node:child_process';
import { promisify } from 'node:util';
import { beforeAll, expect, test } from 'vitest';
import { startPostgres } from '../support/postgres.js';
import { accepts, freePort, scratchDirectory, startProcess } from '../support/processes.js';
import { startRedis } from '../support/redis.js';

beforeAll(() => void execSync('npx nest build'), 120_000);

const NO_STORE = { ...process.env, REDIS_URL: '', LOCK_STORE_URL: '' };

test.for([
  ['Three processes on a throwaway redis-server', async () => ({})],
  ['Three processes on Redis', async () => ({ REDIS_URL: (await startRedis()).url })],
  ['Three processes on PostgreSQL', async () => ({ LOCK_STORE_URL: (await startPostgres()).url })],
  ['three apps in one process, on the memory store', async () => ({ PATH: '' })],
] as const)('the demo: %s', async ([heading, settings]) => {
  const env = { ...NO_STORE, ...(await settings()) };
  const { stdout } = await promisify(execFile)(process.execPath, ['build/sample/demo/main.js'], {
    env,
  });
  expect(stdout).toContain(heading);
  expect(stdout).toMatch(/without the lock: \d+ coupons\n +with @WithLock: +1 coupon\n/);
  expect(stdout).toMatch(/LockDeadlockError and retries: (1 and 2|2 and 1) attempts/);
  expect(stdout).not.toContain('without the lock: 1 coupons');
});

test('one instance serves by itself', async () => {
  const port = await freePort();
  const env = { ...NO_STORE, PORT: port, SHOP_DATA: `${scratchDirectory()}/shop.jsonl` };
  await startProcess(process.execPath, ['build/sample/main.js'], () => accepts(port), { env });
  const claim = async () =>
    (await fetch(`http://127.0.0.1:${port}/coupons/ann`, { method: 'POST' })).json();
  const [one, other] = await Promise.all([claim(), claim()]);
  expect([one, other]).toEqual([{ code: expect.any(String) }, one]);
});
