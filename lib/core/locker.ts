import { LockUnavailableError } from '../contract/index.js';
import { DEFAULT_NAMES, readOptions, type CleanOptions } from '../contract/read-options.js';
import { ChurnMap } from '../structures/churn-map.js';
import { LinkedList } from '../structures/linked-list.js';
import { AlarmClock } from '../timing/alarm-clock.js';
import type { Signal } from '../timing/on-abort.js';
import { Call } from './calls/call.js';
import { callerHolding, openScopes, runningCall, runUnder } from './calls/context.js';
import { checkKeys } from './calls/keys.js';
import { refuseLazyResult } from './calls/lazy-result.js';
import type { LockerOptions } from './calls/options.js';
import { cannotGive, DEFAULT_TTL, makeSettings, type Settings } from './calls/settings.js';
import { TickRunner } from './jobs/once-per-tick.js';
import { enterNested } from './nesting/enter.js';
import { Inspector } from './observing/inspector.js';
import { LockEvents } from './observing/lock-events.js';
import { LockLog, type LogSink } from './observing/lock-log.js';
import { LongWaits } from './observing/long-waits.js';
import { Shutdown } from './shutdown.js';
import type { Miss } from './tickets/bid.js';
import { requireDetach, resumeTickets } from './tickets/detaching.js';
import { Gateway } from './tickets/gateway.js';
import { readReceipt } from './tickets/receipt.js';
import { Line, lineIdOf } from './waiting/line.js';
import { isBusy, refusalOf } from './waiting/refusal.js';
import { Waiter } from './waiting/waiter.js';

const MODULE_NAMES = [...DEFAULT_NAMES, 'prefix', 'storeTimeout', 'shutdownGrace'] as const;

/** So many fit into a small heap. */
const MOST_CALLS = 250_000;
const MOST_UNSENT_CLAIMS = 2048;

export type Work<T> = (call: Call) => T | PromiseLike<T>;

/** One application's locks on one store. The service and the decorators are fronts for it. */
export class Locker {
  readonly clock = new AlarmClock();
  /** Every call that waits or holds. */
  readonly calls = new LinkedList<Call>();
  /** By line id, the only call that wants those keys, or the line of all who do. */
  readonly lines = new ChurnMap<Call | Line>();
  /** In a flood, the calls that wait for room. They have no ticket yet, which saves a third of their memory. */
  readonly overflow = new LinkedList<Waiter>();
  /** How many calls and queries are under way. While there are any, the process lives. */
  activity = 0;
  readonly log: LockLog;
  readonly events: LockEvents;
  readonly gateway: Gateway;
  readonly longWaits: LongWaits;
  readonly shutdown: Shutdown;
  readonly inspector = new Inspector(this);
  readonly ticks = new TickRunner(this);
  /** Runs the work of every call. Tracing puts a span around it. */
  runWork = runUnder;
  private readonly defaults: CleanOptions;

  constructor({ store, ...options }: LockerOptions, sink: LogSink) {
    const { clock } = this;
    this.defaults = readOptions(options, MODULE_NAMES, 'DistributedLockModule');
    const { prefix = 'lock:', storeTimeout = 2000, shutdownGrace = 10_000 } = this.defaults;
    const ttl = this.defaults.ttl ?? DEFAULT_TTL;
    this.log = new LockLog(sink, clock, store.name);
    this.events = new LockEvents(this.log, clock);
    this.gateway = new Gateway(store, { prefix, ttl, timeout: storeTimeout }, clock, this.log, () =>
      this.claimForOverflow(),
    );
    this.longWaits = new LongWaits(this, ttl);
    this.shutdown = new Shutdown(this, shutdownGrace);
  }

  /** A call's whole story. Resolves `undefined` if the lock is busy and the call may skip. */
  async run<T>(call: Call, work: Work<T>): Promise<T | undefined> {
    call.runsWork = true;
    const isNested = call.scopes.length > 0 || call.caller !== undefined;
    // Awaiting here, not being called back, keeps the work in its own caller's async context.
    const miss = await (isNested ? enterNested(call) : this.take(call, call.startedAt));
    if (!this.admit(call, miss)) return undefined;
    let result: T;
    try {
      result = await this.runWork(call, work);
    } finally {
      await call.end();
    }
    if (typeof result === 'object' && result !== null) refuseLazyResult(result, call.settings.name);
    if (!call.loss) return result;
    // The error was made by a timer or a reply, whose stack shows none of the user's code.
    Error.captureStackTrace(call.loss);
    throw Object.assign(call.loss, { result });
  }

  /** Claims the call's keys from the store, and waits for them if they are taken. */
  take(call: Call, now: number): Promise<Miss | undefined> {
    return new Promise((resolve) => {
      const waiter = new Waiter(call, resolve);
      const { overflow, gateway } = this;
      if (overflow.size === 0 && gateway.scheduler.claims.backlog.size < MOST_UNSENT_CLAIMS) {
        return this.claim(waiter, now);
      }
      overflow.push(waiter);
      waiter.startWaiting();
    });
  }

  /** Takes a lock that the caller will release. Resolves `false` if it is busy and may skip. */
  async acquire(call: Call): Promise<boolean> {
    return this.admit(call, await this.take(call, call.startedAt));
  }

  /** Takes a detached hold over. Resolves `undefined` if the receipt names none. */
  async resume(receipt: unknown, settings: Settings): Promise<Call | undefined> {
    this.countActivity(1);
    let call: Call | undefined;
    try {
      requireDetach(this.gateway);
      const detached = readReceipt(receipt);
      if (!detached) return undefined;
      call = this.newCall(
        detached.map(({ key }) => key),
        settings,
      );
      const tickets = await resumeTickets(call, detached);
      if (!tickets) return undefined;
      call.hold(tickets, this.clock.now());
      return this.admit(call, undefined) ? call : undefined;
    } finally {
      if (call?.state === 'waiting') this.forget(call);
      this.countActivity(-1);
    }
  }

  /** The caller must go on to `run` or `acquire` it at once. */
  newCall(typedKeys: unknown, settings: Settings, signal?: Signal): Call {
    signal?.throwIfAborted();
    let keys: readonly string[];
    try {
      keys = checkKeys(typedKeys);
    } catch (error) {
      throw this.logged(error as Error);
    }
    const scopes = openScopes();
    const call = new Call(this, keys, settings, signal, runningCall(), scopes, this.clock.now());
    if (this.calls.size < MOST_CALLS) return this.track(call);
    const reason = `this instance already has ${MOST_CALLS} calls that wait or hold`;
    this.log.warnOnce(`Calls are refused, because ${reason}`);
    if (this.events.subject.observed) this.events.waitEnded('unavailable', call, undefined);
    throw new LockUnavailableError(keys[0]!, reason);
  }

  track(call: Call): Call {
    this.calls.push(call);
    this.countActivity(1);
    return call;
  }

  /** The call was refused or lost, or the store has answered its release. This may be said twice. */
  forget(call: Call): void {
    if (!this.calls.remove(call)) return;
    if (call.isAnnounced && call.loss) this.log.error(call.loss.message);
    if (call.isAnnounced && this.events.subject.observed) this.events.holdEnded(call);
    this.countActivity(-1, call);
  }

  countActivity(change: 1 | -1, forgotten?: Call): void {
    this.activity += change;
    if (this.activity <= 1) this.clock.keepProcessAlive(this.activity > 0);
    if (this.shutdown.state !== 'running') this.shutdown.activityChanged(forgotten);
  }

  /** Emits `acquired`, if the call has taken something from the store. */
  announce(call: Call): void {
    if (call.nesting || call.loss) return;
    call.isAnnounced = true;
    if (this.events.subject.observed) this.events.waitEnded('acquired', call, call.miss);
  }

  /** @throws LockUnavailableError if the store cannot give what the options ask for. */
  settingsFor(options: CleanOptions, label: string, name = label): Settings {
    const { store } = this.gateway;
    const settings = makeSettings(options, this.defaults, label, name);
    for (const feature of settings.features) {
      const why = store.unsupported?.[feature];
      if (why === undefined) continue;
      const reason = cannotGive(name, feature, store, why);
      this.log.warnOnce(reason);
      throw new LockUnavailableError('', reason);
    }
    return settings;
  }

  /** Nest logs no `HttpException`, so a bad key would otherwise be a 500 with no trace. */
  logged<Thrown extends Error>(error: Thrown): Thrown {
    this.log.warnOnce(error.message);
    return error;
  }

  /** A call that is alone with its keys asks the store. Others stand in line behind it. */
  private claim(waiter: Waiter, now: number): void {
    const { call } = waiter;
    const { keys, settings } = call;
    const id = keys.length === 1 && settings.lineName === '' ? keys[0] : lineIdOf(call);
    if (id !== undefined) {
      const ahead = this.lines.get(id);
      const line = ahead && Line.behind(ahead, now);
      if (line) return line.join(waiter);
      this.lines.set((call.lineId = id), call);
    }
    waiter.claim(now, false);
  }

  private claimForOverflow(): void {
    const { backlog } = this.gateway.scheduler.claims;
    while (this.overflow.size > 0 && backlog.size < MOST_UNSENT_CLAIMS) {
      this.claim(this.overflow.shift()!, this.clock.now());
    }
  }

  /** The last check before the work starts. It throws if the call did not get its lock. */
  private admit(call: Call, miss: Miss | undefined): boolean {
    if (miss) {
      this.forget(call);
      return this.refuse(call, miss);
    }
    // Other callers' work may have blocked the event loop since the grant.
    if (call.heldAt(this.clock.now()) && !call.signal?.aborted) {
      this.announce(call);
      // A subscriber may have aborted it just now, before the work could listen.
      if (!call.signal?.aborted) return true;
    }
    void call.cancel();
    // Entering a caller's lost lock is that caller's loss, and says nothing about the store.
    if (call.loss && callerHolding(call.loss.key, call)) throw call.loss;
    const error = new Error('it was lost before the work could start', { cause: call.loss });
    return this.refuse(call, { key: call.keys[0]!, error });
  }

  private refuse(call: Call, miss: Miss): false {
    call.signal?.throwIfAborted();
    const type = isBusy(miss) ? 'busy' : 'unavailable';
    if (this.events.subject.observed) this.events.waitEnded(type, call, miss);
    if (type === 'busy' && call.settings.skipWhenBusy) return false;
    if (type === 'busy') this.longWaits.refused(call, miss);
    throw refusalOf(call, miss);
  }
}
