import type { Observable } from 'rxjs';
import type { Lock, LockInfo } from '../contract/index.js';
import { Election, type Leadership } from '../core/election.js';
import { Inspector } from '../core/inspector.js';
import { checkKey, type LockKeys } from '../core/keys.js';
import type { LockEvent } from '../core/lock-events.js';
import type { Locker } from '../core/locker.js';
import type { LockCallOptions } from '../core/options.js';
import type { Plan } from '../core/plan.js';
import { LOCK_NAMES, readOptions, type CleanOptions } from '../contract/read-options.js';

/** The options of `lead`. The module's `maxHold` does not apply to a leader. */
export type LeadOptions = Pick<LockCallOptions, 'ttl' | 'maxHold' | 'label'>;

type LockMethod = 'withLock' | 'acquire' | 'tryAcquire';

const CALL_NAMES = [...LOCK_NAMES, 'signal', 'label'] as const;

/** Locks for code that a decorator does not fit, and the operator's view of them. */
export class DistributedLockService {
  /** What happens to this application's locks. A subscriber's error is logged and goes no further. */
  readonly events$: Observable<LockEvent>;
  /** @internal */
  readonly locker: Locker;
  private readonly inspector: Inspector;
  /** For calls with no options, which would each build and keep the same one. */
  private readonly plainPlans: Partial<Record<LockMethod, Plan>> = {};

  /** @internal */
  constructor(locker: Locker) {
    this.locker = locker;
    this.events$ = locker.events.stream;
    this.inspector = new Inspector(locker.gateway);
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
      return this.locker.run(
        keys,
        this.planFor('withLock', options),
        work,
        options?.signal,
      ) as Promise<T>;
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /**
   * Takes a lock that is renewed until you release it, with `await using` or `release()`. It never
   * re-enters. Rejects with `LockBusyError`, `LockUnavailableError` or `LockKeyError`.
   */
  async acquire(keys: LockKeys, options?: Omit<LockCallOptions, 'reentrant'>): Promise<Lock> {
    return (await this.locker.acquire(keys, this.planFor('acquire', options), options?.signal))!;
  }

  /** As `acquire`, but resolves `null` if the lock is taken, and `wait` defaults to 0. */
  async tryAcquire(
    keys: LockKeys,
    options?: Omit<LockCallOptions, 'reentrant'>,
  ): Promise<Lock | null> {
    return (
      (await this.locker.acquire(keys, this.planFor('tryAcquire', options), options?.signal)) ??
      null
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
    const fixed = { maxHold: Infinity, ...clean, wait: Infinity, reentrant: false };
    return new Election(
      this.locker,
      checkKey(name),
      this.locker.plan(fixed, clean.label ?? 'lead'),
      work,
    );
  }

  /** Who holds a key, or `null` if it is free. Rejects with `LockUnavailableError` or `LockKeyError`. */
  inspect(key: string): Promise<LockInfo | null> {
    return this.inspector.inspect(key);
  }

  /**
   * Every held key that starts with `keyPrefix` (by default all), read page by page and in no
   * particular order. Iterating throws `LockUnavailableError` if a page does not come.
   */
  list(keyPrefix = ''): AsyncIterable<LockInfo> {
    return this.inspector.list(keyPrefix);
  }

  /**
   * Breaks a lock, or only `owner`'s hold on it, and resolves whether anything was broken. The
   * holder's signal aborts, but the next holder may enter first. Rejects as `inspect` does.
   */
  async forceRelease(key: string, options: { owner?: string } = {}): Promise<boolean> {
    return this.inspector.forceRelease(key, readOptions(options, ['owner'], 'forceRelease').owner);
  }

  /** Resolves if the store answers within `storeTimeout`; else rejects with `LockUnavailableError`. */
  ping(): Promise<void> {
    return this.inspector.ping();
  }

  private planFor(method: LockMethod, options: object | undefined): Plan {
    if (options === undefined) return (this.plainPlans[method] ??= this.planFor(method, {}));
    const clean = readOptions(options, CALL_NAMES, method);
    if (method !== 'withLock') clean.reentrant = false;
    const base: CleanOptions = method === 'tryAcquire' ? { wait: 0, onBusy: 'skip' } : {};
    return this.locker.plan({ ...base, ...clean }, clean.label ?? method);
  }
}

function checkWork(work: unknown, method: string): void {
  if (typeof work !== 'function') {
    throw new TypeError(`${method}: the second argument must be a function that does the work`);
  }
}
