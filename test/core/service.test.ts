import { getEventListeners } from 'node:events';
import { hostname } from 'node:os';
import { inspect } from 'node:util';
import { setTimeout as sleep } from 'node:timers/promises';
import { map } from 'rxjs';
import { describe, expect, test, vi } from 'vitest';
import { LockLostError, LockUnavailableError, MemoryLockStore } from '../../lib/index.js';
import { aborted, deferred, openService } from '../support/app.js';
import { logged, loggedLike } from '../support/log.js';
import { until } from '../support/processes.js';

describe('a Lock', () => {
  test('is released by await using', async () => {
    const locks = openService();
    {
      await using lock = await locks.acquire('k');
      expect(lock.held).toBe(true);
    }
    expect(await locks.inspect('k')).toBeNull();
  });

  test('can affect nothing once it is released', async () => {
    const locks = openService();
    const first = await locks.acquire('k');
    const waiting = locks.acquire('k');
    await first.release();
    const second = await waiting;
    await first.release();
    expect([first.held, first.signal.aborted, second.held]).toEqual([false, false, true]);
    expect(() => first.assertHeld()).toThrow('it has been released');
    expect(await locks.tryAcquire('k')).toBeNull();
  });

  test('that was lost has the error as its reason, and its release rejects', async () => {
    const locks = openService();
    const lock = await locks.acquire('k');
    await locks.forceRelease('k');
    expect(await aborted(lock.signal)).toBeInstanceOf(LockLostError);
    await expect(lock.release()).rejects.toBe(lock.signal.reason);
  });

  test('prints and serialises as plain data', async () => {
    const lock = await openService().acquire('k');
    const plain = { keys: ['k'], held: true, fencingTokens: { k: lock.fencingToken } };
    expect(JSON.parse(JSON.stringify(lock))).toEqual(plain);
    expect(inspect(lock, { showHidden: true, customInspect: false, depth: 9 })).not.toMatch(
      /store/i,
    );
  });

  test('whose tickets were read goes back to the store, and not to the next local caller', async () => {
    const locks = openService();
    const owners = await Promise.all(
      [1, 2].map(() => locks.withLock('k', (lock) => lock.tickets[0]!.owner)),
    );
    expect(owners[1]).not.toBe(owners[0]);
  });

  test('on several keys has a token for each and no single one', async () => {
    const lock = await openService().acquire(['b', '__proto__']);
    expect(Object.keys(lock.fencingTokens)).toEqual(['__proto__', 'b']);
    expect(() => lock.fencingToken).toThrow('read fencingTokens');
  });
});

test('waiting for many keys that come free one by one takes a few claims for each', async () => {
  const store = new MemoryLockStore();
  const [holder, open] = [openService({ store }), vi.spyOn(store, 'open')];
  const rival = openService({ store, wait: '1m' });
  const claim = vi.spyOn(open.mock.results[0]!.value, 'claim');
  const keys = Array.from({ length: 300 }, (_, index) => `k${1000 + index}`);
  const held = await Promise.all(keys.map((key) => holder.acquire(key)));
  const all = rival.acquire(keys);
  for (const lock of held) {
    await until('it waits', async () => (await holder.inspect(lock.keys[0]!))?.waiting === 1);
    await lock.release();
  }
  expect((await all).keys).toEqual(keys);
  expect(claim.mock.calls.length).toBeLessThan(20 * keys.length);
});

test('a signal gives up waiting with its reason, and keeps no listener', async () => {
  const locks = openService();
  const holder = await locks.acquire('k');
  const controller = new AbortController();
  const { signal } = controller;
  await locks.withLock('free', () => {}, { signal });
  expect(getEventListeners(signal, 'abort')).toEqual([]);
  const work = vi.fn();
  const waiting = locks.withLock('k', work, { signal });
  controller.abort('enough');
  await expect(waiting).rejects.toBe('enough');
  await expect(locks.withLock('free', work, { signal })).rejects.toBe('enough');
  await holder.release();
  await locks.withLock('k', () => {});
  expect(work).not.toHaveBeenCalled();
});

test('waiters that share a signal share one listener', async () => {
  const locks = openService();
  await locks.acquire('k');
  const controller = new AbortController();
  const { signal } = controller;
  const waits = Array.from({ length: 20 }, () => locks.acquire('k', { signal }).catch(String));
  expect(getEventListeners(signal, 'abort')).toHaveLength(1);
  controller.abort('enough');
  expect(new Set(await Promise.all(waits))).toEqual(new Set(['enough']));
  expect(getEventListeners(signal, 'abort')).toEqual([]);
});

describe('when the store stops answering', () => {
  function flaky(options) {
    const memory = new MemoryLockStore();
    const state = { failure: undefined as any, releases: 0 };
    function open(context) {
      const connection = memory.open(context);
      return {
        ...connection,
        claim: (ticket, queue) => state.failure?.() ?? connection.claim(ticket, queue),
        release: (ticket) => (state.releases++, state.failure?.() ?? connection.release(ticket, 0)),
      };
    }
    return { state, locks: openService({ store: { name: 'Flaky', open }, ...options }) };
  }

  test('a waiter does not blame a holder who has left', async () => {
    const { state, locks } = flaky({ storeTimeout: 200 });
    const holder = await locks.acquire('k', { label: 'first' });
    const waiter = locks.tryAcquire('k', { wait: 50 }).catch((error) => error);
    state.failure = () => new Promise(() => {});
    await holder.release();
    expect(await waiter).toBeInstanceOf(LockUnavailableError);
  });

  test('one release is retried for all, and all follow when it gets through', async () => {
    const { state, locks } = flaky({ ttl: '1h' });
    const lock = await locks.acquire(Array.from({ length: 500 }, (_, index) => `k${index}`));
    state.failure = () => Promise.reject(new Error('down'));
    await lock.release();
    await until('it has tried again', () => state.releases > 502);
    await sleep(100);
    expect(state.releases).toBeLessThan(1000);
    state.failure = undefined;
    await locks.acquire(lock.keys, { wait: '20s' });
  });
});

test('forceRelease with an owner that turned out undefined breaks nothing', async () => {
  const locks = openService();
  const lock = await locks.acquire('k');
  await expect(locks.forceRelease('k', { owner: undefined })).rejects.toThrow(TypeError);
  await lock.release();
});

test('swapped arguments are an error that says so', async () => {
  await expect(openService().withLock('k', { ttl: 100 } as any, (() => {}) as any)).rejects.toThrow(
    'the second argument must be a function',
  );
});

describe('events$', () => {
  test('reports each outcome with its label and time', async () => {
    const locks = openService();
    const events: any[] = [];
    locks.events$.subscribe((event) => events.push(event));
    await locks.withLock('k', () => locks.tryAcquire('k'), { label: 'outer' });
    const lock = await locks.acquire('k');
    await locks.forceRelease('k');
    await aborted(lock.signal);
    const time = expect.any(Number);
    const atOnce = { waitedFor: null, holder: null };
    const holder = { host: hostname(), pid: process.pid, label: 'outer' };
    expect(events).toEqual(
      [
        { type: 'acquired', label: 'outer', waitMs: time, ...atOnce },
        { type: 'busy', label: 'tryAcquire', waitMs: time, waitedFor: 'k', holder },
        { type: 'released', label: 'outer', holdMs: time },
        { type: 'acquired', label: 'acquire', waitMs: time, ...atOnce },
        { type: 'lost', label: 'acquire', holdMs: time },
      ].map((event) => ({ key: 'k', keys: ['k'], ...event })),
    );
  });

  test('a subscriber or an operator that throws affects no lock', async () => {
    const locks = openService();
    const fail = (message) => () => {
      throw new Error(message);
    };
    locks.events$.subscribe(fail('plain'));
    locks.events$.subscribe(async () => fail('async')());
    locks.events$.pipe(map(fail('operator'))).subscribe();
    expect(await locks.withLock('k', () => 'done')).toBe('done');
    await until('all are logged', () => loggedLike(/subscriber of events\$ threw/).length === 3);
  });
});

describe('lead', () => {
  const untilAborted = ({ signal }) => aborted(signal);

  test('stands again after a loss, and resign() ends it for good', async () => {
    const locks = openService();
    const work = vi.fn(untilAborted);
    const leadership = locks.lead('poller', work);
    await until('it leads', () => leadership.isLeader);
    await locks.forceRelease('poller');
    await until('it leads again', () => work.mock.calls.length === 2 && leadership.isLeader);
    await leadership.resign();
    expect(leadership.isLeader).toBe(false);
    expect(await locks.inspect('poller')).toBeNull();
  });

  test('work that throws is logged and paused for ever longer', async () => {
    const starts: number[] = [];
    openService().lead('poller', () => {
      starts.push(performance.now());
      throw new Error('no feed');
    });
    await until('it has run three times', () => logged.length === 3);
    expect(logged[0]).toBe('error: Leading "poller" failed: Error: no feed');
    expect(starts[1]! - starts[0]!).toBeGreaterThanOrEqual(1000);
    expect(starts[2]! - starts[1]!).toBeGreaterThanOrEqual(2000);
  });

  test('resigning from the acquired event frees the lock', async () => {
    const locks = openService();
    const resigned = deferred();
    locks.events$.subscribe(() => leadership.resign().then(resigned.resolve));
    const work = vi.fn(untilAborted);
    const leadership = locks.lead('poller', work);
    await until('it is free', async () => (await locks.tryAcquire('poller')) !== null);
    await resigned.promise;
    expect(work).not.toHaveBeenCalled();
  });

  test('the work itself may resign', async () => {
    const resigned = deferred();
    const leadership = openService().lead('poller', () =>
      leadership.resign().then(resigned.resolve),
    );
    await resigned.promise;
    expect(leadership.isLeader).toBe(false);
  });
});
