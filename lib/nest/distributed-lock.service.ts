import type { Observable } from 'rxjs';
import type { Lock, LockInfo } from '../contract/index.js';
import { Election, type Leadership } from '../core/jobs/election.js';
import type { Call } from '../core/calls/call.js';
import { CallSite } from '../core/calls/call-site.js';
import { keepLocksDuring } from '../core/nesting/scope.js';
import { checkKey, type LockKeys } from '../core/calls/keys.js';
import type { LockEvent } from '../core/observing/lock-events.js';
import type { Locker } from '../core/locker.js';
import type { LockCallOptions } from '../core/calls/options.js';
import type { Settings } from '../core/calls/settings.js';
import { TICK_OPTIONS } from '../core/jobs/once-per-tick.js';
import { readSchedule, type Schedule } from '../core/jobs/ticks.js';
import { LOCK_NAMES, readOptions, type CleanOptions } from '../contract/read-options.js';

/** The options of `lead`. The module's `maxHold` does not apply to a leader. */
export type LeadOptions = Pick<LockCallOptions, 'ttl' | 'maxHold' | 'label'>;

/** The options of `resume`. */
export type ResumeOptions = Pick<LockCallOptions, 'ttl' | 'maxHold' | 'label'>;

type AcquireOptions = Omit<LockCallOptions, 'reentrant' | 'transactional'>;

type LockMethod = 'withLock' | 'acquire' | 'tryAcquire';

const CALL_NAMES = [...LOCK_NAMES, 'signal', 'label'] as const;

/** Locks for code that a decorator does not fit, and the operator's view of them. */
export class DistributedLockService {
  /** What happens to this application's locks. A subscriber's error is logged and goes no further. */
  readonly events$: Observable<LockEvent>;
  /** @internal */
  readonly locker: Locker;
  /** For calls with no options, which would each build and keep the same one. */
  private readonly plainSettings: Partial<Record<LockMethod, Settings>> = {};

  /** @internal */
  constructor(locker: Locker) {
    this.locker = locker;
    this.events$ = locker.events.stream;
  }

  /**
   * Runs `work` under the lock and returns its result. The work's own error passes through;
   * otherwise it rejects with `LockBusyError`, `LockUnavailableError`, `LockLostError` or
   * `LockKeyError`.
   */
  withLock<T>(
    keys: LockKeys,
    work: (lock: Lock) => T | PromiseLike<T>,
    options?: LockCallOptions,
  ): Promise<T> {
    try {
      checkWork(work, 'withLock');
      const call = this.newCall('withLock', keys, options);
      // oxlint-disable-next-line unbound-method -- it only names a frame of the stack
      const entry = DistributedLockService.prototype.withLock;
      if (call.scopes.length > 0) call.site = new CallSite(work, entry);
      return this.locker.run(call, ({ lock }) => work(lock)) as Promise<T>;
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /**
   * Takes a lock that is renewed until you release it, with `await using` or `release()`. It never
   * re-enters. Rejects with `LockBusyError`, `LockUnavailableError` or `LockKeyError`.
   */
  async acquire(keys: LockKeys, options?: AcquireOptions): Promise<Lock> {
    const call = this.newCall('acquire', keys, options);
    await this.locker.acquire(call);
    return call.lock;
  }

  /** As `acquire`, but resolves `null` if the lock is taken, and `wait` defaults to 0. */
  async tryAcquire(keys: LockKeys, options?: AcquireOptions): Promise<Lock | null> {
    const call = this.newCall('tryAcquire', keys, options);
    return (await this.locker.acquire(call)) ? call.lock : null;
  }

  /**
   * Takes over a hold that `Lock.detach` left, on any instance, with no moment in which its keys are
   * free. Resolves `null` if its time is up, the receipt has been used, or it is not a receipt.
   * Rejects with `LockUnavailableError`.
   */
  async resume(receipt: string, options?: ResumeOptions): Promise<Lock | null> {
    const clean = readOptions(options, ['ttl', 'maxHold', 'label'], 'resume');
    const settings = this.locker.settingsFor(clean, clean.label ?? 'resume');
    const call = await this.locker.resume(receipt, settings);
    return call?.lock ?? null;
  }

  /**
   * Keeps every lock that `@WithLock` or `withLock` takes inside `work` until `work` has ended. Wrap
   * it around a transaction. Rejects with `LockLostError` if one of those locks was lost.
   */
  async keepLocksDuring<T>(work: () => T | PromiseLike<T>): Promise<T> {
    checkWork(work, 'keepLocksDuring', 'first');
    return keepLocksDuring(work);
  }

  /**
   * `@OncePerTick` for a job that is added at run time; call it when the job fires. One instance
   * runs `work` for each tick of the schedule, and the others resolve `undefined`.
   */
  async oncePerTick<T>(
    name: string,
    schedule: Schedule,
    work: (lock: Lock) => T | PromiseLike<T>,
    options?: Pick<LockCallOptions, 'ttl' | 'maxHold' | 'label'>,
  ): Promise<T | undefined> {
    checkWork(work, 'oncePerTick', 'third');
    const clean = readOptions(options, ['ttl', 'maxHold', 'label'], 'oncePerTick');
    return this.locker.ticks.run(
      checkKey(name),
      readSchedule(schedule, 'oncePerTick'),
      this.locker.settingsFor({ ...clean, ...TICK_OPTIONS }, clean.label ?? 'oncePerTick'),
      ({ lock }) => work(lock),
    );
  }

  /**
   * Runs `work` on one instance at a time. A term lasts as long as the work, which must end when
   * `lock.signal` aborts. The instance then stands again after 1 s, or up to 30 s if the work keeps
   * throwing; such errors are logged.
   * @throws LockKeyError for a bad name, TypeError for a bad option.
   */
  lead(name: string, work: (lock: Lock) => unknown, options?: LeadOptions): Leadership {
    checkWork(work, 'lead');
    const clean = readOptions(options, ['ttl', 'maxHold', 'label'], 'lead');
    const fixed = {
      maxHold: Infinity,
      ...clean,
      wait: Infinity,
      reentrant: false,
      transactional: false,
    };
    return new Election(
      this.locker,
      checkKey(name),
      { ...this.locker.settingsFor(fixed, clean.label ?? 'lead'), waitsQuietly: true },
      work,
    );
  }

  /** Who holds a key, or `null` if it is free. Rejects with `LockUnavailableError` or `LockKeyError`. */
  inspect(key: string): Promise<LockInfo | null> {
    return this.locker.inspector.inspect(key);
  }

  /**
   * Every held key that starts with `keyPrefix` (by default all), read page by page and in no
   * particular order. Iterating throws `LockUnavailableError` if a page does not come.
   */
  list(keyPrefix = ''): AsyncIterable<LockInfo> {
    return this.locker.inspector.list(keyPrefix);
  }

  /**
   * Breaks a lock, or only `owner`'s hold on it, and resolves whether anything was broken. The
   * holder's signal aborts, but the next holder may enter first. Rejects as `inspect` does.
   */
  async forceRelease(key: string, options: { owner?: string } = {}): Promise<boolean> {
    const { owner } = readOptions(options, ['owner'], 'forceRelease');
    if (owner === undefined && 'owner' in options) {
      throw new TypeError("forceRelease: owner is undefined; to break anyone's hold, leave it out");
    }
    return this.locker.inspector.forceRelease(key, owner);
  }

  /** Resolves if the store answers within `storeTimeout`; else rejects with `LockUnavailableError`. */
  ping(): Promise<void> {
    return this.locker.inspector.ping();
  }

  private newCall(method: LockMethod, keys: LockKeys, options: LockCallOptions | undefined): Call {
    return this.locker.newCall(keys, this.settingsFor(method, options), options?.signal);
  }

  private settingsFor(method: LockMethod, options: object | undefined): Settings {
    if (options === undefined) return (this.plainSettings[method] ??= this.settingsFor(method, {}));
    const clean = readOptions(options, CALL_NAMES, method);
    if (method !== 'withLock') clean.reentrant = false;
    const base: CleanOptions = method === 'tryAcquire' ? { wait: 0, onBusy: 'skip' } : {};
    return this.locker.settingsFor({ ...base, ...clean }, clean.label ?? method);
  }
}

/**
 * The locker behind a real service, or nothing for a mock, which may answer to any name.
 * @internal
 */
export function lockerOf(service: unknown): Locker | undefined {
  const locker = (service as Partial<DistributedLockService> | undefined)?.locker;
  return typeof locker?.gateway?.prefix === 'string' ? locker : undefined;
}

function checkWork(work: unknown, method: string, position = 'second'): void {
  if (typeof work !== 'function') {
    throw new TypeError(
      `${method}: the ${position} argument must be a function that does the work`,
    );
  }
}
