import { isObservable } from 'rxjs';
import { LockBusyError, LockUnavailableError, printable } from '../contract/index.js';
import type { LockStore } from '../contract/index.js';
import { DEFAULT_NAMES, readOptions, type CleanOptions } from '../contract/read-options.js';
import type { Obstacle } from './acquisition.js';
import { AlarmClock } from './alarm-clock.js';
import { nameHolder } from './holder-info.js';
import { Holders } from './holders.js';
import { checkKeys } from './keys.js';
import { Lines } from './lines.js';
import { callerHolding, lockContext, runningLock } from './lock-context.js';
import { LockEvents } from './lock-events.js';
import { LockHandle } from './lock-handle.js';
import { LockLog, type LogSink } from './lock-log.js';
import type { Signal } from './on-abort.js';
import type { LockerOptions } from './options.js';
import { makePlan, type Plan } from './plan.js';
import { Reentry } from './reentry.js';
import { Shutdown, SHUTTING_DOWN } from './shutdown.js';
import { StoreGateway } from './store-gateway.js';
import { Waiter, type Call } from './waiter.js';

const MODULE_NAMES = [...DEFAULT_NAMES, 'prefix', 'storeTimeout', 'shutdownGrace'] as const;
const LAZY_RESULT =
  'returned an Observable that would run unlocked. For @WithLock, declare the return type as ' +
  "Observable<T> (not async, and imported without 'type'); otherwise await lastValueFrom() inside.";

/** `in` comes first because some proxies throw when an unknown property is read. */
const isLazy = (result: unknown): boolean =>
  typeof result === 'object' && result !== null && 'lift' in result && isObservable(result);

/** One application's locks on one store. The service and the decorators are fronts for it. */
export class Locker {
  readonly log: LockLog;
  readonly events: LockEvents;
  readonly gateway: StoreGateway;
  readonly shutdown: Shutdown;
  private readonly store: LockStore;
  private readonly defaults: CleanOptions;
  private readonly lines: Lines;

  constructor({ store, ...options }: LockerOptions, sink: LogSink) {
    this.store = store;
    this.defaults = readOptions(options, MODULE_NAMES, 'DistributedLockModule');
    const { prefix = 'lock:', storeTimeout = 2000, shutdownGrace = 10_000 } = this.defaults;
    const clock = new AlarmClock();
    this.log = new LockLog(sink, clock, store.name);
    this.events = new LockEvents(this.log, clock);
    this.gateway = new StoreGateway(store, prefix, storeTimeout, clock, this.log);
    this.lines = new Lines(this.gateway, new Holders(clock, this.events, this.log));
    this.shutdown = new Shutdown(this.lines, this.events, shutdownGrace);
  }

  plan(options: CleanOptions, label: string, name = label): Plan {
    const plan = makePlan(options, this.defaults, label, name);
    for (const feature of plan.features) {
      const why = this.store.unsupported?.[feature];
      if (why === undefined) continue;
      const reason = `${name} needs ${feature}, which ${this.store.name} cannot give: ${why}`;
      this.log.warnOnce(reason);
      throw new LockUnavailableError('', reason);
    }
    return plan;
  }

  /** Resolves `undefined` if the lock is busy and the plan says to skip. */
  async acquire(keys: unknown, plan: Plan, signal?: Signal): Promise<LockHandle | undefined> {
    const call = this.begin(keys, plan, signal);
    return this.admit(call, await this.take(call));
  }

  /** Resolves `undefined` if the lock is busy and the plan says to skip. */
  async run<T>(
    keys: unknown,
    plan: Plan,
    work: (lock: LockHandle) => T | PromiseLike<T>,
    signal?: Signal,
  ): Promise<T | undefined> {
    const call = this.begin(keys, plan, signal);
    // Awaiting here, not being called back, keeps the work in its own caller's async context.
    const lock = this.admit(call, await (this.reenter(call) ?? this.take(call)));
    if (!lock) return undefined;
    lock.scoped = true;
    let result: T;
    try {
      result = await lockContext.run(lock, work, lock);
    } finally {
      await lock.end();
    }
    if (isLazy(result)) throw new TypeError(`${plan.name} ${LAZY_RESULT}`);
    if (lock.loss) throw Object.assign(lock.loss, { result });
    return result;
  }

  /** Nest logs no `HttpException`, so a bad key would otherwise be a 500 with no trace. */
  logged(error: unknown): unknown {
    this.log.warnOnce((error as Error).message);
    return error;
  }

  private begin(rawKeys: unknown, plan: Plan, signal: Signal | undefined): Call {
    signal?.throwIfAborted();
    try {
      const keys = checkKeys(rawKeys);
      return { keys, plan, signal, caller: runningLock(), startedAt: performance.now() };
    } catch (error) {
      throw this.logged(error);
    }
  }

  private take(call: Call): Promise<LockHandle | Obstacle> {
    return new Promise((resolve) => {
      if (this.shutdown.refuses(call) || call.signal?.aborted) {
        return resolve({ key: call.keys[0]!, answer: new Error(SHUTTING_DOWN) });
      }
      const line = this.lines.lineFor(call.keys, call.plan);
      line.join(new Waiter(line, call, resolve));
    });
  }

  private reenter(call: Call): Promise<LockHandle | Obstacle> | undefined {
    if (!call.plan.reentrant || !call.caller) return undefined;
    return Reentry.for(call, this.lines.holders)?.enter(async (rest) => {
      const outcome = await this.take(rest);
      if (outcome instanceof LockHandle) this.announce(rest, outcome, performance.now());
      return outcome;
    });
  }

  private admit(call: Call, outcome: LockHandle | Obstacle): LockHandle | undefined {
    if (!(outcome instanceof LockHandle)) return this.refuse(call, outcome);
    const isReentry = outcome.tenure instanceof Reentry;
    // Other callers' work may have blocked the event loop since the grant.
    const now = performance.now();
    if (outcome.heldAt(now) && !call.signal?.aborted) {
      if (!isReentry) this.announce(call, outcome, now);
      // A subscriber may have aborted it just now, before the work could listen.
      if (!call.signal?.aborted) return outcome;
    }
    outcome.tenure.waiveHoldAtLeast?.();
    void outcome.end();
    if (isReentry && outcome.loss) throw outcome.loss;
    const answer = new Error('it was lost before the work could start', { cause: outcome.loss });
    return this.refuse(call, { key: call.keys[0]!, answer });
  }

  private announce(call: Call, lock: LockHandle, now: number): void {
    if (lock.loss) return;
    lock.announcedAt = now;
    this.events.waitEnded('acquired', call);
  }

  private refuse(call: Call, { key, answer }: Obstacle): undefined {
    call.signal?.throwIfAborted();
    if (answer instanceof Error || answer.distrust) {
      this.events.waitEnded('unavailable', call);
      throw answer instanceof Error
        ? new LockUnavailableError(key, printable(answer.message), answer)
        : new LockUnavailableError(key, answer.distrust!);
    }
    this.events.waitEnded('busy', call);
    const { plan } = call;
    if (plan.skipWhenBusy) return undefined;
    if (plan.reentrant || !callerHolding(key, call.caller, this.lines.holders)) {
      throw new LockBusyError(key, `held by ${nameHolder(answer.blocker)}; waited ${plan.wait} ms`);
    }
    const remedy = 'to enter it, use @WithLock or withLock with reentrant: true and await the call';
    throw this.logged(new LockBusyError(key, `its own caller holds it; ${remedy}`));
  }
}
