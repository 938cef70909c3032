import type { LockStore } from '../../contract/index.js';

/** Milliseconds, or text such as `'500ms'`, `'30s'`, `'2 min'` or `'30000'`. At most 24 days. */
export type Duration = number | string;

/** The options that a module can set for every call. */
export interface LockDefaults {
  /**
   * The lease: how long a dead holder blocks others. The watchdog renews it every third of that.
   * At least 50 ms.
   * @default '30s'
   */
  ttl?: Duration;
  /**
   * How long to wait for a taken lock before `LockBusyError`. `0` tries once; `Infinity` waits
   * for ever.
   * @default '10s'
   */
  wait?: Duration;
  /**
   * After this long the signal aborts, renewal stops and the call ends in `LockLostError`. The key
   * frees when the work or the lease ends.
   * @default Infinity
   */
  maxHold?: Duration;
  /**
   * Lets a call enter a lock that its own caller or transaction holds, which must await it.
   * Without this, such a call waits until that one has ended.
   * @default false
   */
  reentrant?: boolean;
}

/** The options that the decorator and the service share. Bad ones throw a `TypeError`. */
export interface LockOptions extends LockDefaults {
  /**
   * The lock stays taken until this long after it was acquired, even if the process ends. The
   * call returns at once. Cannot be combined with `reentrant`.
   * @default 0
   */
  holdAtLeast?: Duration;
  /**
   * A read lock: shared holders run together and exclude exclusive ones. Cannot be combined with
   * `permits`.
   * @default false
   */
  shared?: boolean;
  /**
   * A semaphore: up to this many holders at once, from 1 to 1,000,000.
   * @default 1
   */
  permits?: number;
  /**
   * Strict order of arrival across all instances. Otherwise instances take short turns, and
   * a call may be overtaken by one that came less than a second later.
   * @default false
   */
  fair?: boolean;
  /**
   * Whether a lock that is taken inside an open transaction stays held until the transaction ends.
   * With `false` it is released when the work ends.
   * @default true
   */
  transactional?: boolean;
}

/** The options of `withLock`, `acquire` and `tryAcquire`. */
export interface LockCallOptions extends LockOptions {
  /** Gives up waiting: the call rejects with the signal's reason. No effect once it holds. */
  signal?: AbortSignal;
  /**
   * Names the call in `inspect`, events and metrics. Use a constant, never the key.
   * @default the name of the service method
   */
  label?: string;
}

/** What the core needs from the module's options. */
export interface LockerOptions extends LockDefaults {
  /** Where locks are kept. */
  store: LockStore;
  /**
   * Everything that the library stores or publishes starts with it. At most 256 bytes.
   * @default 'lock:'
   */
  prefix?: string;
  /**
   * How long the store may leave a request unanswered. After that its outcome counts as unknown.
   * Time in which the request waits its turn, or the event loop is blocked, does not count.
   * @default '2s'
   */
  storeTimeout?: Duration;
  /**
   * How long shutdown waits for running holders before it aborts their signals.
   * @default '10s'
   */
  shutdownGrace?: Duration;
}
