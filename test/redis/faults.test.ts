import { AsyncLocalStorage } from 'node:async_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import { Redis } from 'ioredis';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { runningCall } from '../../lib/core/calls/context.js';
import { LockLostError, LockUnavailableError, RedisLockStore } from '../../lib/index.js';
import { deferred, openService } from '../support/app.js';
import { logged, loggedLike } from '../support/log.js';
import { until } from '../support/processes.js';
import { startProxy } from '../support/proxy.js';
import { isOperation, startRedis, startReplica, storedFor } from '../support/redis.js';

/** A fresh server, one instance that reaches it through a proxy, and one that reaches it directly. */
async function setUp(options = {}, args: string[] = []) {
  const redis = await startRedis(args);
  const proxy = await startProxy(redis.port);
  onTestFinished(() => redis.stop());
  const far = openService({ redis: `redis://127.0.0.1:${proxy.port}`, ...options });
  const near = openService({ redis: redis.url, ...options });
  // The first roll call takes nearly all of a short `storeTimeout`.
  const ping = () => Promise.all([far.ping(), near.ping()]);
  await ping().catch(ping);
  /** Injects a fault into the next request with an operation; resolves when it has. */
  const onNext = (operation, fault) =>
    new Promise<void>((resolve) => {
      proxy.onRequest = (request) => {
        if (!isOperation(operation, request)) return undefined;
        proxy.onRequest = undefined;
        resolve();
        return fault;
      };
    });
  return { redis, proxy, far, near, onNext };
}

const queued = (locks, key = 'k') =>
  until('it waits', async () => (await locks.inspect(key))?.waiting === 1);

test('work that lasts four times the ttl keeps its lock', async () => {
  const { far, near } = await setUp({ ttl: 1000 });
  await far.withLock('k', () => expect(near.acquire('k', { wait: 4000 })).rejects.toThrow('busy'));
});

test('of twenty free keys, the first is claimed at once and the rest together, with no wait', async () => {
  const { proxy, far } = await setUp({ ttl: '1h' });
  const requests: string[] = [];
  proxy.onRequest = (request) => {
    if (request.includes('lock:item:')) requests.push(request);
  };
  proxy.silence();
  const lock = far.acquire(Array.from({ length: 20 }, (_, index) => `item:${index}`));
  const keysIn = (text) => text.match(/lock:item:/g)?.length ?? 0;
  await until('all are sent', () => keysIn(requests.join('')) === 20);
  proxy.heal();
  await lock;
  const scriptCalls = requests.join('').split(/\r\neval(?:sha)?\r\n/);
  expect(scriptCalls.map(keysIn).filter(Boolean)).toEqual([1, 19]);
});

test('each short list stays in one script call, however many there are', async () => {
  const { proxy, far } = await setUp({ ttl: '1h' });
  let sent = '';
  proxy.onRequest = (request) => void (sent += request);
  const lists = Array.from({ length: 50 }, (_, list) =>
    [0, 1, 2].map((key) => `${list}:item${key}`),
  );
  await Promise.all(lists.map((keys) => far.withLock(keys, () => {})));
  const calls = sent.split(/\r\neval(?:sha)?\r\n/).filter((call) => call.includes(':item'));
  const countIn = (call, key) => call.split(`:item${key}\r\n`).length - 1;
  expect(calls.length).toBeGreaterThan(4);
  for (const call of calls) expect(countIn(call, 0)).toBe(countIn(call, 2));
});

test('a lone claim is on the socket before the call returns, and a busy key costs no detour', async () => {
  const { far, near } = await setUp({ ttl: '1h' });
  const holder = await near.acquire('k');
  await far.withLock('warm-up', () => {});
  const sent = vi.spyOn(Redis.prototype, 'sendCommand');
  onTestFinished(() => sent.mockRestore());
  const scriptsFor = (key) => sent.mock.calls.filter(([{ args }]) => args.includes(key)).length;
  // A heartbeat's request may be in flight, and then a claim is rightly gathered.
  await until('one is sent at once', async () => {
    const before = scriptsFor('lock:free');
    const call = far.withLock('free', () => {});
    const isSent = scriptsFor('lock:free') > before;
    await call;
    return isSent;
  });
  expect(await far.tryAcquire('k', { shared: true })).toBeNull();
  await holder.release();
  expect(scriptsFor('lock:k')).toBe(2);
});

test('a 300 ms cut that is aimed at a renewal does not lose the lock', async () => {
  const { proxy, far, near, onNext } = await setUp({ ttl: 2000 });
  await far.withLock('k', async () => {
    const rival = near.tryAcquire('k', { wait: 3000 });
    await onNext('renew', 'cut');
    proxy.cut(true);
    await sleep(300);
    proxy.heal();
    expect(await rival).toBeNull();
  });
});

describe('a request is applied and its reply lost', () => {
  test('a claim does not wait on its own lock', async () => {
    const { redis, far, onNext } = await setUp({ ttl: '1h' });
    const lost = onNext('claim', 'lose-reply');
    expect(await far.withLock('k', () => 'ran')).toBe('ran');
    await lost;
    expect(await storedFor(redis)).toEqual([]);
  });

  test('a single try leaves no orphan', async () => {
    const { redis, far, onNext } = await setUp({ ttl: '1h' });
    void onNext('claim', 'lose-reply');
    await expect(far.tryAcquire('k')).rejects.toThrow(LockUnavailableError);
    await until('it is handed back', async () => (await storedFor(redis)).length === 0);
  });

  test('a release is not a loss', async () => {
    const { redis, far, onNext } = await setUp();
    const lost = onNext('release', 'lose-reply');
    expect(await far.withLock('k', () => 'ran')).toBe('ran');
    await lost;
    await far.ping();
    expect([await storedFor(redis), loggedLike(/was lost/)]).toEqual([[], []]);
  });
});

test('a claim that lands after its caller gave up never runs, and is handed back', async () => {
  const { redis, proxy, far } = await setUp({ ttl: '1h', wait: 100, storeTimeout: 500 });
  const work = vi.fn();
  proxy.silence();
  await expect(far.withLock('k', work)).rejects.toThrow(LockUnavailableError);
  proxy.heal();
  await until('the claim has landed', async () =>
    (await redis.call('info', 'commandstats')).includes('cmdstat_set:'),
  );
  await until('it is handed back', async () => (await storedFor(redis)).length === 0);
  expect(work).not.toHaveBeenCalled();
});

test('a reply to a renewal that comes after the release is no loss and starts no timer', async () => {
  const { proxy, far, onNext } = await setUp({ ttl: 1500 });
  const lock = await far.acquire('k');
  await onNext('renew', 'stall-reply');
  const released = lock.release();
  proxy.heal();
  await released;
  let renewals = 0;
  proxy.onRequest = (request) => {
    if (isOperation('renew', request)) renewals++;
  };
  await sleep(1500);
  expect([renewals, lock.signal.aborted, logged]).toEqual([0, false, []]);
});

test('an outage, at boot or later, gives 503 in time, is logged once, and ends by itself', async () => {
  const redis = await startRedis();
  await redis.stop();
  const locks = openService({ redis: redis.url, ttl: 1000, wait: 300 });
  const work = vi.fn();
  for (const [index, length] of [1000, 10_000].entries()) {
    for (const end = performance.now() + length; performance.now() < end;) {
      const startedAt = performance.now();
      const calls = ['a', 'a', 'b'].map((key) => locks.withLock(key, work).catch((error) => error));
      for (const error of await Promise.all(calls)) expect(error.getStatus()).toBe(503);
      expect(performance.now() - startedAt).toBeLessThan(300 + 2000);
    }
    await redis.start();
    await locks.withLock(['a', 'b'], () => {}, { wait: '20s' });
    await until('it says so', () => loggedLike(/available again/).length > index);
    expect(loggedLike(/^error/)).toHaveLength(index + 1);
    await redis.stop();
  }
  expect(loggedLike(/^error/)[0]).toMatch(/Redis is unavailable: .*ECONNREFUSED/);
  expect(work).not.toHaveBeenCalled();
});

test('SCRIPT FLUSH before a claim, a renewal and a release has no effect', async () => {
  const { redis, far } = await setUp({ ttl: 1500 });
  await redis.call('script', 'flush');
  await far.withLock('k', async () => {
    await redis.call('script', 'flush');
    const expiry = await redis.call('hget', 'lock:\0records', 'lock:k');
    await until(
      'it is renewed',
      async () => (await redis.call('hget', 'lock:\0records', 'lock:k')) !== expiry,
    );
    await redis.call('script', 'flush');
  });
  expect([await storedFor(redis), logged]).toEqual([[], []]);
});

test('after a restart with no data, a holder that is cut off is told before the waiter enters', async () => {
  const { redis, proxy, far, near } = await setUp({ ttl: 3000 });
  const first = await far.acquire('k');
  const next = near.withLock('k', ({ fencingToken }) => [first.held, fencingToken], {
    wait: '20s',
  });
  await queued(near);
  proxy.silence();
  await redis.restart();
  const [wasHeld, token] = await next;
  expect(wasHeld).toBe(false);
  expect(token).toBeGreaterThan(first.fencingToken);
  expect(loggedLike(/Recovery .* waits for instance .*pid/)).not.toEqual([]);
});

describe('after volatile-lru has evicted the lock key', () => {
  async function evicted(options) {
    const group = await setUp(options, ['--maxmemory-policy', 'volatile-lru']);
    const evict = async () => {
      await group.redis.call('config', 'set', 'maxmemory', 1);
      await until('it is evicted', async () => (await group.redis.call('exists', 'lock:k')) === 0);
      await group.redis.call('config', 'set', 'maxmemory', 0);
    };
    return { ...group, evict };
  }

  test.for([
    ['an exclusive holder', {}, false],
    ['an exclusive holder with a waiter', {}, true],
    ['a reader', { shared: true }, false],
    ['a holder of a permit, with a waiter', { permits: 2 }, true],
  ] as const)('%s renews, puts it back, and releases', async ([, kind, hasWaiter]) => {
    const { redis, far, near, evict } = await evicted({ ttl: 1500 });
    const first = await far.acquire('k', kind);
    const waiter = hasWaiter && near.withLock('k', () => first.held);
    if (hasWaiter) await queued(near);
    await evict();
    await until('it is back', async () => !first.held || (await redis.call('exists', 'lock:k')));
    await evict();
    expect(await near.tryAcquire('k')).toBeNull();
    await first.release();
    expect([await waiter, await storedFor(redis)]).toEqual([false, []]);
  });

  test('readers from before and after it hold together', async () => {
    const { redis, far, near, evict } = await evicted({ ttl: '1h' });
    const first = await far.acquire('k', { shared: true });
    await evict();
    const second = await near.acquire('k', { shared: true });
    await first.release();
    await second.release();
    expect(await storedFor(redis)).toEqual([]);
  });

  test('a hold is detached, resumed, and kept for its holdAtLeast', async () => {
    const { far, near, evict } = await evicted({ ttl: '1h' });
    const first = await far.acquire('k');
    await evict();
    const receipt = await first.detach('1h');
    await evict();
    await (await near.resume(receipt))!.release();
    await far.withLock('k', evict, { holdAtLeast: '1h' });
    expect(await near.tryAcquire('k')).toBeNull();
  });

  test('a holder whose key another library has taken is told', async () => {
    const { redis, far, evict } = await evicted({ ttl: '1h' });
    const first = await far.acquire('k');
    await evict();
    await redis.call('set', 'lock:k', 'theirs');
    await expect(first.release()).rejects.toThrow(LockLostError);
    expect(await redis.call('get', 'lock:k')).toBe('theirs');
  });
});

// A waiter that nobody wakes asks again after 2 s, which is longer than these wait.
describe('a waiter enters promptly', () => {
  test('if the release lands while it subscribes', async () => {
    const { proxy, near } = await setUp();
    const holder = await near.acquire('k');
    proxy.onRequest = (request) => (/subscribe/i.test(request) ? 'stall-reply' : undefined);
    const newcomer = openService({ redis: `redis://127.0.0.1:${proxy.port}` });
    const entered = newcomer.withLock('k', () => 'entered', { wait: 1800 });
    await queued(near);
    await holder.release();
    expect(await entered).toBe('entered');
  });

  test('if its subscriber connection dies', async () => {
    const { redis, proxy, far, near } = await setUp();
    const holder = await near.acquire('k');
    await until(
      'both listen',
      async () => (await redis.call('pubsub', 'channels', '*wake:*')).length === 2,
    );
    const entered = far.withLock('k', () => 'entered', { wait: 1800 });
    await queued(near);
    proxy.onRequest = (request) => (/subscribe/i.test(request) ? 'cut' : undefined);
    await redis.call('client', 'kill', 'type', 'pubsub');
    await holder.release();
    expect(await entered).toBe('entered');
  });

  test('if it is one of more readers than one script call admits', async () => {
    const { far, near } = await setUp();
    const writer = await near.acquire('k');
    const readers = Array.from({ length: 200 }, () =>
      far.acquire('k', { shared: true, wait: 1800 }),
    );
    await until('all wait', async () => (await near.inspect('k'))?.waiting === 200);
    await writer.release();
    expect(await Promise.all(readers)).toHaveLength(200);
  });

  test("if another client's lock is released or expires", async () => {
    const { redis, far } = await setUp({ wait: 1800 });
    await redis.call('set', 'lock:released', 'theirs', 'PX', 60_000);
    await redis.call('set', 'lock:expires', 'theirs', 'PX', 300);
    const entered = ['released', 'expires'].map((key) => far.withLock(key, () => key));
    await until('it waits', () => redis.call('hexists', 'lock:\0records', 'lock:released'));
    await redis.call('del', 'lock:released');
    expect(await Promise.all(entered)).toEqual(['released', 'expires']);
  });
});

test('a damaged ticket of one key fails no release in the same batch', async () => {
  const { redis, near } = await setUp();
  const held = [await near.acquire('good'), await near.acquire('bad')];
  near.acquire('bad', { fair: true }).catch(() => {});
  await queued(near, 'bad');
  const tickets = (await storedFor(redis)).filter((name) => name.startsWith('\0ticket:'));
  const waiting = tickets.find((name) => !name.endsWith(held[1]!.tickets[0]!.owner));
  await redis.call('hset', 'lock:\0records', waiting, '{damaged');
  await Promise.all(held.map((lock) => lock.release()));
  expect(await storedFor(redis)).not.toContain('lock:good');
});

test('keys with many holders are inspected whole, a few in each script call', async () => {
  const { redis, near } = await setUp({ ttl: '1h' });
  const keys = Array.from({ length: 10 }, (_, index) => `k${index}`);
  await Promise.all(Array.from({ length: 600 }, () => near.acquire(keys, { shared: true })));
  await redis.call('config', 'resetstat');
  const states = await Promise.all(keys.map((key) => near.inspect(key)));
  expect(states.map((state) => state?.holders.length)).toEqual(keys.map(() => 600));
  const [, calls] = /cmdstat_evalsha:calls=(\d+)/.exec(await redis.call('info', 'commandstats'))!;
  expect(Number(calls)).toBeGreaterThanOrEqual(5);
});

test.for(['a', 'b'])(
  'a short list leaves its free key alone while "%s" is taken, and names the taken one',
  async (taken) => {
    const { redis, far, near } = await setUp({ ttl: '1h' });
    await far.ping();
    const lock = await near.acquire(taken);
    await redis.call('config', 'resetstat');
    // Shorter than the pauses between its tries add up to, so it never comes to queue.
    await expect(far.acquire(['a', 'b'], { wait: 20 })).rejects.toMatchObject({
      status: 409,
      key: taken,
      message: expect.stringContaining(String(process.pid)),
    });
    expect(await redis.call('info', 'commandstats')).not.toContain('cmdstat_set:');
    const entered = far.withLock(['a', 'b'], () => 'entered');
    await lock.release();
    expect(await entered).toBe('entered');
    expect(await storedFor(redis)).toEqual([]);
  },
);

test('a short list gets past the record of a holder that has died', async () => {
  const { proxy, far, near } = await setUp({ ttl: 500 });
  await far.acquire('b');
  proxy.cut(true);
  expect(await near.withLock(['a', 'b'], () => 'entered')).toBe('entered');
});

test('what killed holders and waiters left is pruned', async () => {
  const { redis, proxy, far, near } = await setUp({ ttl: 500 });
  await far.acquire(Array.from({ length: 200 }, (_, index) => `k${index}`));
  await far.acquire('read', { shared: true });
  far.acquire('read').catch(() => {});
  await queued(near, 'read');
  proxy.cut(true);
  await until('nothing is left', async () => {
    await near.withLock('other', () => {});
    return (await storedFor(redis)).length === 0;
  });
});

test.for([
  ['has died', (proxy) => proxy.cut(true)],
  ['has left a short holdAtLeast', (proxy, lock) => lock.release().then(() => proxy.cut(true))],
] as const)('the lock key goes with the last reader, who %s', async ([how, leave]) => {
  const { redis, proxy, far, near } = await setUp();
  const longer = await near.acquire('k', { shared: true, ttl: '1h' });
  const terms = how === 'has died' ? { ttl: 1000 } : { ttl: '1h', holdAtLeast: 1000 };
  const last = await far.acquire('k', { shared: true, ...terms });
  await longer.release();
  await leave(proxy, last);
  await until('it is pruned', async () => {
    await near.withLock('other', () => {});
    return (await redis.call('hexists', 'lock:\0records', 'lock:k')) === 0;
  });
  expect(await storedFor(redis)).toEqual([]);
  expect(await near.tryAcquire('k')).not.toBeNull();
});

test("nothing that the store sends or starts is in a caller's async context", async () => {
  const { redis, far, near } = await setUp({ ttl: 600 });
  await startReplica(redis);
  const request = new AsyncLocalStorage();
  const sent: string[] = [];
  const inRequest: string[] = [];
  const sendCommand = Reflect.get(Redis.prototype, 'sendCommand');
  const spy = vi.spyOn(Redis.prototype, 'sendCommand');
  spy.mockImplementation(function (this: Redis, command) {
    sent.push(command.name);
    if (request.getStore()) inRequest.push(command.name);
    return sendCommand.call(this, command);
  });
  onTestFinished(() => spy.mockRestore());
  const count = (name) => sent.filter((one) => one === name).length;
  await until('both are idle', async () => {
    const before = sent.length;
    await sleep(800);
    return sent.length === before;
  });

  const calls = () => [
    ...['a', 'b', 'b', ['c', 'd']].map((key) => far.withLock(key, () => sleep(300))),
    near.withLock('a', () => {}),
    far.acquire('e').then(async (lock) => (await far.resume(await lock.detach('1h')))!.release()),
  ];
  await request.run('waking', () => Promise.all(calls()));
  await redis.call('flushall');
  await request.run('meeting a loss', () => far.withLock('a', () => {}));
  await redis.call('client', 'kill', 'type', 'pubsub');
  await redis.call('client', 'kill', 'type', 'normal');
  await request.run('reconnecting', () => far.withLock('a', () => {}));
  const beats = count('info');
  await until('heartbeats follow', () => count('info') > beats + 2);
  expect(['wait', 'subscribe', 'ping'].filter((name) => count(name) === 0)).toEqual([]);
  expect(inRequest).toEqual([]);
});

test("subscribers and abort listeners do not run in the context of a batch's first caller", async () => {
  const { redis, near } = await setUp();
  const other = await near.acquire('other');
  const seen: unknown[] = [];
  const look = () => seen.push(runningCall()?.keys);
  other.signal.addEventListener('abort', look);
  near.events$.subscribe(({ type }) => type === 'lost' && look());
  await redis.call('set', 'lock:other', 'theirs');
  const entered = deferred();
  const released = entered.promise.then(() => other.release()).catch(() => {});
  await near.withLock('k', async () => {
    entered.resolve();
    await near.withLock('inner', () => released);
  });
  expect(seen).toEqual([undefined, undefined]);
});

test('a waiter that was admitted to a forgotten permit does not enter beside its holder', async () => {
  const redis = await startRedis();
  const context = { prefix: 'lock:', instanceId: 'instance-one', ttl: 30_000, timeout: 5000 };
  const store = new RedisLockStore(redis.url).open({ ...context, nudge() {}, warn() {}, log() {} });
  onTestFinished(() => store.close());
  const [first, second, waiter] = ['first', 'second', 'waiter'].map((name) => {
    const owner = `instance-one${name}`;
    return { key: 'lock:k', owner, limit: 2, ttl: 30_000, holdAtLeast: 0, about: name };
  });
  for (const ticket of [first, second, waiter]) await store.claim(ticket!, true);
  // What a stale replica would have: one holder, and room for the waiter.
  const members = await redis.call('zrange', 'lock:\0queue', 0, -1);
  await redis.call('zrem', 'lock:\0queue', ...members.filter((one) => one.endsWith('second')));
  await redis.call('hdel', 'lock:\0records', `\0ticket:${second!.owner}`);
  expect((await store.inspect('lock:k'))?.waiting).toBe(0);
  await redis.call('hdel', 'lock:\0records', '\0rollCall');
  expect((await store.claim(waiter!, true)).held).toBe(false);
  expect(await store.release(second!, 0)).toBe(true);
  expect((await store.claim(waiter!, true)).held).toBe(true);
});

test('a list is granted at its first try although a hold that ran out has left its record', async () => {
  const redis = await startRedis();
  const context = { prefix: 'lock:', instanceId: 'instance-one', ttl: 30_000, timeout: 5000 };
  const store = new RedisLockStore(redis.url).open({ ...context, nudge() {}, warn() {}, log() {} });
  onTestFinished(() => store.close());
  const ticket = (key, name, more) => {
    const owner = `instance-one${name}`;
    return { key, owner, limit: 1, ttl: 30_000, holdAtLeast: 0, about: name, ...more };
  };
  await store.claim(ticket('lock:b', 'dead'), true);
  // While a test waited for a real expiry, a heartbeat could prune the record.
  const record = await redis.call('hget', 'lock:\0records', 'lock:b');
  await redis.call('del', 'lock:b');
  await redis.call('hset', 'lock:\0records', 'lock:b', record.replace(/^\d+/, Date.now() - 1000));
  const group = {};
  const answers = await Promise.all(
    ['a', 'b'].map((key) => store.claim(ticket(`lock:${key}`, key, { group }), false)),
  );
  expect(answers).toMatchObject([{ held: true }, { held: true }]);
});
