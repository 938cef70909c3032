import { fork } from 'node:child_process';
import { once } from 'node:events';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { aborted, openService } from '../support/app.js';
import { bundle } from '../support/instances.js';
import { logged, loggedLike } from '../support/log.js';
import { own, until } from '../support/processes.js';
import { startRedis } from '../support/redis.js';
import { play, sleep } from './virtual-time.js';

const times = (count, call) => Array.from({ length: count }, (_, index) => call(index));

/** Notes when each call came, and whether it was served before an earlier one was refused. */
function referee() {
  const calls: any[] = [];
  return {
    calls,
    call: async (locks, workTime, options = {}) => {
      const call: any = { cameAt: performance.now() };
      calls.push(call);
      await locks
        .withLock('k', () => ((call.servedAt = performance.now()), sleep(workTime)), options)
        .catch(() => (call.refusedAt = performance.now()));
    },
    overtaken: () =>
      calls.filter(({ cameAt, refusedAt }) =>
        calls.some((later) => later.cameAt >= cameAt + 1000 && later.servedAt < refusedAt),
      ),
  };
}

test("a busy instance's calls are not refused while other instances' later ones are served", async () => {
  const { call, calls } = referee();
  async function loop(locks) {
    while (performance.now() < 12_000) await call(locks, 200);
  }
  await play(([busy, ...others]) => [...times(30, () => call(busy, 200)), ...others.map(loop)]);
  expect(calls.length).toBeGreaterThan(50);
  expect(calls.filter(({ refusedAt }) => refusedAt)).toEqual([]);
});

test('under any overload, no call is refused while one that came a second later is served', async () => {
  const burst = fc.record({
    at: fc.nat(4000),
    instance: fc.nat(2),
    count: fc.integer({ min: 1, max: 40 }),
    workTime: fc.constantFrom(1, 4, 60, 400),
    label: fc.constantFrom('one method', 'another'),
  });
  let refused = 0;
  const property = fc.asyncProperty(
    fc.array(burst, { maxLength: 8 }),
    fc.constantFrom(1, 2),
    async (bursts, permits) => {
      const { call, calls, overtaken } = referee();
      await play((instances) =>
        bursts.flatMap(({ at, instance, count, workTime, label }) =>
          times(count, () =>
            sleep(at).then(() =>
              call(instances[instance], workTime, { wait: 3000, label, permits }),
            ),
          ),
        ),
      );
      refused += calls.filter(({ refusedAt }) => refusedAt).length;
      expect(overtaken()).toEqual([]);
    },
  );
  await fc.assert(property, { seed: 1, numRuns: 100 });
  expect(refused).toBeGreaterThan(500);
});

test.for([
  [{}, 1000],
  [{ fair: true }, 10_000],
] as const)(
  'with %j, one instance has at most %i places on a key, and serves in order',
  async ([options, most]) => {
    const locks = openService({ wait: '50s' });
    const holder = await locks.acquire('k');
    const entered: number[] = [];
    const calls = times(most + 2000, (index) =>
      locks.withLock('k', () => entered.push(index), options),
    );
    await until('they have their places', async () => (await locks.inspect('k'))!.waiting >= most);
    expect((await locks.inspect('k'))!.waiting).toBe(most);
    await holder.release();
    await Promise.all(calls);
    expect(entered).toEqual(times(most + 2000, (index) => index));
  },
);

test('a flood of long waits and refusals gives a few lines, which name the key and the holder', async () => {
  await play(([a, b]) => [
    a.withLock(['hot', 'warm'], () => sleep(15_000), { label: 'Report.build' }),
    ...times(500, () => b.withLock('hot', () => {})),
    ...times(5, () => b.withLock('warm', () => {})),
  ]);
  const holder = `is contended, and held by Report.build \\(pid ${process.pid} on .*\\)`;
  expect(logged).toEqual([
    expect.stringMatching(
      `^warn: Lock "hot" ${holder}.* 500 waiting .* 0 refused. Other contended keys: 1.$`,
    ),
    expect.stringMatching(`^warn: Lock "hot" ${holder}.* 0 waiting .* 500 refused`),
  ]);
});

test('short waits, skipped calls and candidates for leader are not logged', async () => {
  await play(([a, b]) => {
    const candidate = sleep(1).then(() => b.lead('k', () => {}));
    return [
      a.withLock('k', () => sleep(5000)),
      sleep(2).then(() => b.tryAcquire('k')),
      sleep(4000).then(async () => (await candidate).resign()),
      sleep(4500).then(() => b.withLock('k', () => {})),
    ];
  });
  expect(logged).toEqual([]);
});

test('a busy error and its event name the holder and the key that was last in the way', async () => {
  const locks = openService();
  const events: any[] = [];
  const holder = await locks.acquire('b', { label: 'Shop.claim' });
  locks.events$.subscribe((event) => events.push(event));
  const error = await locks.acquire(['a', 'b'], { wait: 20 }).catch((thrown) => thrown);
  expect(error.holder).toEqual({ host: expect.any(String), pid: process.pid, label: 'Shop.claim' });
  expect(JSON.stringify(error.getResponse())).not.toContain('Shop.claim');
  const waiting = locks.acquire(['a', 'b']);
  await until('it waits', async () => (await locks.inspect('b'))?.waiting === 1);
  await holder.release();
  await waiting;
  expect(events.filter((event) => 'waitMs' in event)).toMatchObject([
    { type: 'busy', key: 'a', waitedFor: 'b', holder: error.holder },
    { type: 'acquired', key: 'a', waitedFor: 'b', holder: error.holder },
  ]);
});

test("a loss names the method in its message and in the log, and its stack has the caller's frames", async () => {
  const locks = openService();
  async function handleRequest() {
    await locks.withLock('k', ({ signal }) => locks.forceRelease('k').then(() => aborted(signal)), {
      label: 'Shop.claim',
    });
  }
  const { stack }: any = await handleRequest().catch((error) => error);
  expect(stack).toMatch(
    /^LockLostError: Lock "k" was lost.*Shop.claim.*at (async )?handleRequest/s,
  );
  expect(loggedLike(/^error: Lock "k" was lost.*Shop.claim/)).toHaveLength(1);
});

test('250,000 calls fit into a heap of 512 MB, and one more is refused at once', async () => {
  const { url } = await startRedis();
  const child = own(fork(bundle('many-calls'), [url], { execArgv: ['--max-old-space-size=512'] }));
  const [outcome] = await Promise.race([once(child, 'message'), once(child, 'exit')]);
  expect(outcome).toEqual({
    served: 250_000,
    oneMore: expect.stringMatching(/^LockUnavailableError.*already has 250000 calls/),
    afterwards: 'served',
  });
});
