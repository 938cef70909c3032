import { setTimeout as sleep } from 'node:timers/promises';
import { seeded } from '../../support/random.js';
import { DECORATED_WAIT } from './library.js';
import type { Recorder } from './recorder.js';

const TICK = 400;
const family = (name, size) => Array.from({ length: size }, (_, index) => `key-${name}${index}`);

/** Every kind of lock meets every other on these. The quiet ones are often asked for by nobody. */
const BUSY = family('busy', 5);
const QUIET = family('quiet', 24);
/** An operator breaks only these, so that the others are checked with no such excuse. */
const BREAKABLE = BUSY.slice(-2);
/** On these, the kinds meet seldom enough that a dead holder stops few callers. */
const WIDE = family('wide', 600);
const MANY = family('many', 2000);
const HOT = family('hot', 2);
const SLOW = family('slow', 6);
const SEATS = family('seat', 40);
const CIRCLE = family('circle', 4);

/** One instance's callers. Each has its own seeded choices, among the `features` that it is given. */
export class Workload {
  private isRunning = true;
  private readonly running = new Set<Promise<unknown>>();
  private readonly random;

  constructor(
    readonly recorder: Recorder,
    private readonly settings,
    private readonly offer,
  ) {
    this.random = seeded(settings.seed);
  }

  begin() {
    const { isHeavy, ttl } = this.settings;
    const [quickCallers, pause] = isHeavy ? [16, 0] : [1, 30];
    this.loop('transfer', quickCallers, pause, (random) => this.transfer(random, MANY, 0));
    this.loop('transfer', 3, 4 * pause, (random) => this.transfer(random, HOT, 0));
    this.loop('transfer', 1, 20, (random) =>
      this.transfer(random, SLOW, this.has('watchdog') ? 1.2 * ttl : 0.8 * ttl),
    );
    this.loop('mixed', 6, 30 + 2 * pause, (random) =>
      this.mixed(random, random.chance(0.75) ? BUSY : QUIET, [0, 30, 300, 4000, 4000]),
    );
    this.loop('mixed', 2 * quickCallers, 5 * pause, (random) =>
      this.mixed(random, WIDE, [0, 30, 100]),
    );
    this.loop('force', 1, 1500, (random) =>
      this.recorder.forceRelease(random.pick(BREAKABLE), random.chance(0.5)),
    );
    this.loop('tick', 1, TICK, (random) =>
      this.recorder.tick(
        { feature: 'tick', keys: ['key-tick'], options: { wait: 0 }, work: random.below(100) },
        TICK,
      ),
    );
    this.loop('detach', isHeavy ? 1 : 0, 100, (random) => this.holdSeat(random));
    this.loop('circle', isHeavy ? 3 : 1, 100, (random) => this.circle(random));
    this.loop('crowd', 1, 50, (random) => this.crowd(random));
  }

  async drain() {
    this.isRunning = false;
    while (this.running.size > 0) await Promise.all(this.running);
  }

  resume({ text, of, keys }) {
    if (!this.isRunning || !this.has('detach')) return;
    const detachFor = this.random.chance(0.3) ? 100 + this.random.below(400) : undefined;
    const call = { feature: 'resume', keys, resumes: of, detachFor, work: this.random.below(10) };
    this.track(this.recorder.acquire(call, this.offer, text));
  }

  private has(feature) {
    return this.settings.features.includes(feature);
  }

  track(promise) {
    this.running.add(promise);
    void promise.then(() => this.running.delete(promise));
  }

  private loop(feature, callers, longestPause, act) {
    const caller = async (random) => {
      while (this.isRunning) {
        await act(random);
        // Also on the memory store, where a call needs no turn of the event loop.
        await (longestPause > 0 ? sleep(random.below(longestPause)) : new Promise(setImmediate));
      }
    };
    for (let count = 0; count < callers; count++) {
      const random = seeded(this.random.below(2 ** 31));
      if (this.has(feature)) this.track(caller(random));
    }
  }

  /** Two keys stand for accounts, and the checker moves money between them. */
  private transfer(random, accounts, longestWork) {
    const keys = distinct(random, accounts, random.chance(0.5) ? 1 : 2);
    const work = random.below(longestWork);
    const how = accounts === MANY ? { decorated: true, wait: DECORATED_WAIT } : {};
    return this.recorder.withLock({ feature: 'transfer', keys, work, ...how });
  }

  private mixed(random, pool, waits) {
    const call = {
      keys: [random.pick(pool)],
      work: random.pick([0, 0, 2, 5, 20]),
      throws: random.chance(0.03) || undefined,
      abortAfter: random.chance(0.2) ? 'never' : undefined,
    };
    const options = { wait: random.pick(waits), ...this.kind(random) };
    const exclusive = { wait: options.wait };
    const lock = (feature, more, moreOptions = {}) =>
      this.recorder.withLock({
        feature,
        ...call,
        ...more,
        options: { ...options, ...moreOptions },
      });
    const steps = {
      plain: () => lock('plain', {}),
      list: () => lock('list', { keys: distinct(random, pool, random.pick([2, 2, 3, 5])) }),
      abort: () => lock('abort', { abortAfter: random.below(20) }),
      maxHold: () => lock('maxHold', { work: 30 + random.below(60) }, { maxHold: 50 }),
      holdAtLeast: () =>
        lock('holdAtLeast', {}, { holdAtLeast: 20 + random.below(pool === BUSY ? 100 : 1000) }),
      handle: () =>
        this.recorder.acquire({ feature: 'handle', ...call, throws: undefined, options }, null),
      detach: () => {
        const keys = distinct(
          random,
          pool === BUSY && random.chance(0.8) ? QUIET : pool,
          random.pick([1, 1, 2]),
        );
        const detachFor = 100 + random.below(600);
        return this.recorder.acquire(
          { feature: 'detach', keys, work: 0, detachFor, options: exclusive },
          this.offer,
        );
      },
      reentry: () => this.reentry(random, call.keys, exclusive),
      scope: () => this.scope(random, distinct(random, pool, 2).toSorted(), exclusive),
    };
    const choices = ['plain', 'plain', 'plain', 'list', ...Object.keys(steps)];
    return steps[random.pick(choices.filter((feature) => this.has(feature)))]();
  }

  private kind(random) {
    const kind = random.pick([
      {},
      {},
      {},
      { shared: true },
      { shared: true },
      { permits: 2 + random.below(2) },
    ]);
    if (kind.permits && !this.has('permits')) return {};
    return this.has('fair') && random.chance(0.25) ? { ...kind, fair: true } : kind;
  }

  /** A hold that lasts through faults, and often outlives the instance that made it. */
  private holdSeat(random) {
    const call = { feature: 'seat', keys: [random.pick(SEATS)], work: 0, detachFor: 20_000 };
    return this.recorder.acquire({ ...call, options: { wait: 0 } }, this.offer);
  }

  /** The holder starts one or two calls on its own key. */
  private reentry(random, keys, options) {
    return this.recorder.withLock({ feature: 'reentry', keys, work: 0, options }, (outer) => {
      const inner = () =>
        this.recorder.withLock({
          feature: 'inner',
          keys,
          work: random.below(4),
          standsOn: outer.id,
          options: { reentrant: true },
        });
      return Promise.all(random.chance(0.5) ? [inner()] : [inner(), inner()]);
    });
  }

  /** Takes the keys one by one, and keeps them. It may come back to the first, or fire a listener. */
  private scope(random, keys, options, feature = 'scope') {
    return this.recorder.scope(async ({ id: scope }) => {
      const taken: any[] = [];
      for (const key of keys) {
        const shared = taken.length > 0 && random.chance(0.3);
        const call = {
          feature,
          keys: [key],
          work: random.below(feature === 'scope' ? 5 : 30),
          scope,
        };
        taken.push(await this.recorder.withLock({ ...call, options: { ...options, shared } }));
        if (taken.at(-1).outcome !== 'ok') return;
      }
      const again = { keys: taken[0].keys, work: 1 };
      if (random.chance(0.4)) {
        const reentrant = random.chance(0.5);
        await this.recorder.withLock({
          feature: 'inner',
          ...again,
          standsOn: taken[0].id,
          options: { reentrant },
        });
      }
      if (this.has('listener') && random.chance(0.4))
        this.track(
          this.recorder.listener({
            feature: 'listener',
            ...again,
            firedBy: scope,
            options: { wait: 4000 },
          }),
        );
      await sleep(random.below(10));
    });
  }

  /** Keys in any order, so that callers come to wait for each other in circles. */
  private circle(random) {
    const keys = distinct(random, CIRCLE, random.pick([2, 2, 3]));
    const options = { wait: 4000 };
    if (random.chance(0.5)) return this.scope(random, keys, options, 'circle');
    const nest = async (rest, caller?) => {
      if (rest.length === 0) return;
      const count = random.chance(0.2) ? 2 : 1;
      const call = { feature: 'circle', keys: rest.slice(0, count), work: 0, caller };
      const shared = random.chance(0.2);
      await this.recorder.withLock({ ...call, options: { ...options, shared } }, async ({ id }) => {
        await sleep(random.below(30));
        await nest(rest.slice(count), id);
      });
    };
    return nest(keys);
  }

  /** Now and then more calls at once than can be served within their wait. */
  private crowd(random) {
    const call = { feature: 'crowd', keys: ['key-crowd'], work: 100, options: { wait: 2500 } };
    const size = random.chance(0.1) ? 24 : 1;
    return Promise.all(Array.from({ length: size }, () => this.recorder.withLock(call)));
  }
}

function distinct(random, keys, count) {
  const chosen = new Set<string>();
  while (chosen.size < count) chosen.add(random.pick(keys));
  return [...chosen];
}
