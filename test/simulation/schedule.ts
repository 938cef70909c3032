import { countHolders, LockError, MemoryLockStore } from '../../lib/index.js';
import { createLockService } from '../../lib/testing.js';
import { seeded } from '../support/random.js';
import { unreliable } from './unreliable-store.js';

const STORE_TIMEOUT = 100;
const KINDS = [{}, {}, {}, { shared: true }, { permits: 2 }, { fair: true }, { holdAtLeast: 120 }];
const KEYS = ['a', 'a', 'a', 'b', ['a', 'b'], ['b', 'a'], ['c', 'b', 'a']];

const sleep = (delay) => new Promise((resolve) => setTimeout(resolve, delay));

/** Plays one seed's calls on the installed virtual clock. Each outcome is counted in `tally`. */
export function startSchedule(seed, tally) {
  const random = seeded(seed);
  const faultRate = random.pick([0, 0.03, 0.1, 0.3]);
  const memory = new MemoryLockStore();
  const store = unreliable(memory, random, faultRate);
  const instances = [0, 1, 2].map(() =>
    createLockService({ store, ttl: 300, storeTimeout: STORE_TIMEOUT }),
  );
  const violations: string[] = [];
  const inside = new Set<any>();
  const lastTokens = new Map();
  const closedUntil = new Map();
  const ticksRun = new Set();
  let unsettled = 0;
  const check = (condition, violation) =>
    condition || violations.push(`${violation} at ${performance.now()} ms`);
  const count = (outcome) => (tally[outcome] = (tally[outcome] ?? 0) + 1);

  function enter(lock, { shared = false, permits = 1, holdAtLeast = 0 }, askedAt, parent?) {
    const stay = { keys: lock.keys, limit: shared ? Infinity : permits, told: false };
    check(lock.held, 'work started without the lock');
    lock.signal.addEventListener('abort', () => (stay.told = true));
    for (const key of lock.keys) {
      const others = [...inside].filter(
        (other) => other !== parent && !other.told && other.keys.includes(key),
      );
      check(countHolders([...others, stay]) > others.length, `an overlap on ${key}`);
      if (parent?.keys.includes(key)) continue;
      check(performance.now() >= (closedUntil.get(key) ?? 0), `holdAtLeast cut short on ${key}`);
      if (holdAtLeast) closedUntil.set(key, askedAt + holdAtLeast);
      if (stay.limit > 1) continue;
      check(lock.fencingTokens[key] > (lastTokens.get(key) ?? 0), `a token out of order on ${key}`);
      lastTokens.set(key, lock.fencingTokens[key]);
    }
    inside.add(stay);
    return stay;
  }

  async function call(locks, parent?) {
    const controller = new AbortController();
    if (random.chance(0.25))
      setTimeout(() => controller.abort('gave up'), random.below(random.pick([8, 300])));
    const options = {
      ...(parent ? { reentrant: true } : random.pick(KINDS)),
      wait: random.pick([0, 5, 200, 3000]),
      maxHold: random.chance(0.1) ? 50 : undefined,
      signal: controller.signal,
    };
    const askedAt = performance.now();
    const checkBound = () =>
      check(
        performance.now() - askedAt <= options.wait + STORE_TIMEOUT + 2,
        'a wait past its bound',
      );
    let stay;
    let settled = false;
    async function work(lock) {
      checkBound();
      check(!settled && !controller.signal.aborted, 'work ran after it was given up on');
      stay = enter(lock, options, askedAt, parent);
      if (!parent && stay.limit === 1 && random.chance(0.2))
        await Promise.all([call(locks, stay), call(locks, stay)]);
      await sleep(random.pick([0, 0, 2, 60, 500]));
      inside.delete(stay);
    }
    try {
      await locks.withLock(random.pick(KEYS), work, options);
      check(!stay.told, 'a silent loss');
      count(parent ? 'nested' : 'resolved');
    } catch (error: any) {
      check(error === 'gave up' || error instanceof LockError, `an unexpected ${error}`);
      check(faultRate > 0 || error.code !== 'LOCK_UNAVAILABLE', 'unavailable with no fault');
      if (!stay) checkBound();
      count(error.code ?? error);
    }
    settled = true;
  }

  async function lead(locks) {
    const leadership = locks.lead('a', async (lock) => {
      const stay = enter(lock, {}, 0);
      count('led');
      await new Promise((resolve) => lock.signal.addEventListener('abort', resolve));
      inside.delete(stay);
    });
    await sleep(random.below(600));
    await leadership.resign();
  }

  async function tick(locks) {
    const id = random.below(2);
    const firedAt = { cronTime: { source: new Date(id) } };
    await locks
      .oncePerTick('job', firedAt, async () => {
        check(!ticksRun.has(id), 'a tick ran twice');
        ticksRun.add(id);
        count('ticked');
        await sleep(random.below(20));
      })
      .catch((error) => check(error instanceof LockError, `an unexpected ${error}`));
  }

  for (let callers = 3 + random.below(8); callers > 0; callers--) {
    const act = random.chance(0.8) ? call : random.pick([lead, tick, tick]);
    const locks = random.pick(instances);
    unsettled++;
    setTimeout(() => act(locks).then(() => unsettled--), random.below(random.pick([3, 400])));
  }

  /** To be called once no timer is left. */
  return function finish() {
    check(unsettled === 0, 'a call never settled');
    check(memory['queues'].size === 0, 'a ticket was left in the store');
    for (const { locker } of instances) {
      const { lines, calls, gateway, activity, longWaits } = locker as any;
      const left = [
        lines.size,
        calls.size,
        longWaits.waiters.size,
        longWaits.deadlocks.suspects.size,
        gateway.watched.size,
        gateway.unwatched.size,
        gateway.scheduler.unsettled,
        gateway.scheduler.backlogSize,
        gateway.scheduler.timed.size,
        activity,
      ];
      check(
        left.every((size) => size === 0),
        `state was left behind (${left.join()})`,
      );
    }
    return violations;
  };
}
