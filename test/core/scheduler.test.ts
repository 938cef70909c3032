import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { Logger } from '@nestjs/common';
import { expect, onTestFinished, test, vi } from 'vitest';
import { LockUnavailableError, MemoryLockStore } from '../../lib/index.js';
import { AlarmClock } from '../../lib/timing/alarm-clock.js';
import { aborted, deferred, openService } from '../support/app.js';
import { loggedLike } from '../support/log.js';
import { until } from '../support/processes.js';

/** A memory store whose answers to some methods wait until `letThrough` is called. */
function stalling(options) {
  const memory = new MemoryLockStore();
  const state = { stalled: [] as string[], sent: [] as string[], gate: deferred() };
  function open(context) {
    const connection = memory.open(context);
    const wrap =
      (method) =>
      async (...args) => {
        state.sent.push(method);
        if (state.stalled.includes(method) && !args[0].key.includes('healthy'))
          await state.gate.promise;
        return connection[method](...args);
      };
    return { ...connection, claim: wrap('claim'), renew: wrap('renew'), release: wrap('release') };
  }
  return {
    locks: openService({ store: { name: 'Stalling', open }, ...options }),
    stall: (...methods) => state.stalled.push(...methods),
    letThrough: () => state.gate.resolve(),
    count: (method) => state.sent.filter((sent) => sent === method).length,
  };
}

const many = (count, call) => Array.from({ length: count }, (_, index) => call(`k${index}`));

test('claims in flight are bounded, and renewals pass those that wait', async () => {
  const { locks, stall, letThrough, count } = stalling({ storeTimeout: '1 min' });
  const holder = await locks.acquire('held', { ttl: 3000 });
  stall('claim');
  const calls = many(5000, (key) => locks.withLock(key, () => {}));
  await until('it is renewed', () => count('renew') > 0);
  expect(count('claim')).toBeLessThan(1000);
  letThrough();
  await Promise.all(calls);
  await holder.release();
});

test('a call that gives up in the backlog costs the store nothing', async () => {
  const { locks, stall, letThrough, count } = stalling({ storeTimeout: '1 min' });
  stall('claim');
  const ahead = many(2000, (key) => locks.withLock(key, () => {}));
  const controller = new AbortController();
  const quitter = locks.acquire('quitter', { signal: controller.signal });
  controller.abort('enough');
  await expect(quitter).rejects.toBe('enough');
  letThrough();
  await Promise.all(ahead);
  expect([count('claim'), count('release')]).toEqual([2000, 2000]);
});

test("a silent store fails the whole backlog at once, not one share after the other's time-out", async () => {
  const { locks, stall, count } = stalling({ storeTimeout: 100 });
  const held = await Promise.all(many(20_000, (key) => locks.acquire(key)));
  stall('claim', 'release');
  await Promise.all(held.map((lock) => lock.release()));
  expect(count('release')).toBeLessThan(10_000);
  await expect(locks.tryAcquire('other')).rejects.toThrow(LockUnavailableError);
});

test('calls that hang on one silent shard fail none on a healthy one', async () => {
  const { locks, stall, letThrough } = stalling({});
  stall('claim');
  const hanging = many(1500, (key) => locks.withLock(key, () => {}));
  const healthy = await Promise.all(many(20, (key) => locks.tryAcquire(`healthy:${key}`)));
  expect(healthy.every((lock) => lock?.held)).toBe(true);
  letThrough();
  await Promise.all(hanging);
});

test('a time-out is on time while each step sends more of a backlog', async () => {
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout', 'performance'] });
  onTestFinished(() => void vi.useRealTimers());
  const { locks, stall, letThrough } = stalling({ storeTimeout: 1600, wait: 0 });
  stall('claim');
  let failures = 0;
  const calls = many(5000, (key) => locks.withLock(key, () => {}).catch(() => failures++));
  await vi.advanceTimersByTimeAsync(1500);
  expect(failures).toBe(0);
  await vi.advanceTimersByTimeAsync(100);
  await nextTurn();
  await nextTurn();
  const failedOnTime = failures;
  letThrough();
  await Promise.all(calls);
  expect(failedOnTime).toBe(5000);
});

test('a semaphore with free permits refuses nobody because the store was slow', async () => {
  const { locks, stall, letThrough } = stalling({ storeTimeout: '1 min' });
  stall('claim');
  const calls = many(3, () => locks.acquire('k', { permits: 5, wait: 1 }));
  await expect(
    locks.acquire('healthy').then(() => locks.acquire('healthy', { wait: 5 })),
  ).rejects.toThrow('busy');
  letThrough();
  expect(await Promise.all(calls)).toHaveLength(3);
});

test("a writer that waits behind a local holder takes a place in the store's queue", async () => {
  const locks = openService();
  const [first, second] = [locks.acquire('k'), locks.acquire('k')];
  await until('it has a place', async () => (await locks.inspect('k'))?.waiting === 1);
  await (await first).release();
  expect((await second).held).toBe(true);
});

test('a release that waits its turn until the lease is over does not fail finished work', async () => {
  const { locks, stall, letThrough } = stalling({ storeTimeout: '10 min' });
  const ahead = await Promise.all(many(600, (key) => locks.acquire(key)));
  const last = await locks.acquire('last', { ttl: 1000 });
  stall('release');
  const releases = [...ahead, last].map((lock) => lock.release());
  await until('it has expired', async () => (await locks.inspect('last')) === null);
  letThrough();
  await expect(Promise.all(releases)).resolves.toHaveLength(601);
});

test('a call whose wait ends in the backlog is refused, and names the overload', async () => {
  const { locks } = stalling({ storeTimeout: 1600, wait: 1600 });
  const connection = locks.locker.gateway.connect();
  const claim = connection.claim.bind(connection);
  // A store that is alive, but answers one claim at a time.
  let line = Promise.resolve();
  connection.claim = (...args) => (line = line.then(() => sleep(1))).then(() => claim(...args));
  const outcomes = await Promise.all(
    many(5000, (key) => locks.withLock(key, () => 'served').catch(String)),
  );
  expect(outcomes[0]).toBe('served');
  expect(outcomes.at(-1)).toMatch(/LockUnavailableError.*more calls than the store can serve/);
});

test('a store may answer from inside a call', async () => {
  const memory = new MemoryLockStore();
  // oxlint-disable-next-line no-thenable -- an answer that does not wait for a later tick
  const atOnce = { then: (resolve) => resolve({ held: false, retryIn: 5 }) };
  function open(context) {
    const connection = memory.open(context);
    let misses = 30;
    return {
      ...connection,
      claim: (...args: [any, any]) => (misses-- > 0 ? atOnce : connection.claim(...args)),
    };
  }
  const locks = openService({ store: { name: 'Hasty', open } });
  expect(await locks.withLock(['a', 'b', 'c'], (lock) => lock.held)).toBe(true);
  await until('nothing is left', () => memory['queues'].size === 0);
});

test('a logger that throws affects no lock and no timer', async () => {
  const fail = vi.fn(() => {
    throw new Error('the log is full');
  });
  Logger.overrideLogger({ log: fail, warn: fail, error: fail });
  const locks = openService();
  await aborted((await locks.acquire('first', { maxHold: 1 })).signal);
  await until('it has logged', () => fail.mock.calls.length > 0);
  await expect(locks.acquire('first', { wait: 20 })).rejects.toThrow('busy');
  expect(loggedLike(/./)).toEqual([]);
});

test('an alarm that throws stops no other', () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const [clock, later] = [new AlarmClock(), vi.fn()];
  clock.after(10, () => {
    throw new Error('a bug');
  });
  clock.after(20, later);
  expect(() => vi.advanceTimersByTime(10)).toThrow('a bug');
  vi.advanceTimersByTime(10);
  expect(later).toHaveBeenCalledOnce();
});

test('a ticket names the caller who wins with it, who keeps the place of one who gave up', async () => {
  const store = new MemoryLockStore();
  const [other, locks] = [openService({ store }), openService({ store })];
  const holder = await other.acquire('k');
  const controller = new AbortController();
  const quitter = locks.acquire('k', { label: 'X', signal: controller.signal }).catch(() => {});
  const winner = locks.acquire('k', { label: 'Y' });
  await nextTurn();
  openService({ store })
    .acquire('k', { label: 'Z' })
    .catch(() => {});
  controller.abort();
  await quitter;
  await holder.release();
  await winner;
  expect((await other.inspect('k'))?.holders).toMatchObject([{ label: 'Y' }]);
});

test('the release at the end of holdAtLeast does not overtake the one that ends the call', async () => {
  const memory = new MemoryLockStore();
  const keepFors: number[] = [];
  function open(context) {
    const connection = memory.open(context);
    async function release(ticket, keepFor) {
      if (keepFor > 0) await sleep(keepFor + 50);
      keepFors.push(Math.sign(keepFor));
      return connection.release(ticket, keepFor);
    }
    return { ...connection, release };
  }
  const locks = openService({ store: { name: 'Slow to keep', open }, storeTimeout: '1 min' });
  await locks.withLock('k', () => {}, { holdAtLeast: 1000 });
  await until('both have come', () => keepFors.length === 2);
  expect(keepFors).toEqual([1, 0]);
});
