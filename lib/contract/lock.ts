import type { Ticket } from './store.js';

/** A held lock. The watchdog renews it until it is released or lost. */
export interface Lock extends AsyncDisposable {
  /** The locked keys, sorted, without the prefix. */
  readonly keys: readonly string[];
  /**
   * A safe integer greater than that of every earlier exclusive holder of the key.
   * @throws TypeError if the lock has several keys; read `fencingTokens` then.
   */
  readonly fencingToken: number;
  /** Each key's fencing token. */
  readonly fencingTokens: Readonly<Record<string, number>>;
  /** Aborts when the lock is lost, with the `LockLostError` as its reason. */
  readonly signal: AbortSignal;
  /** False once released or lost. It reads the clock, so it is right straight after a pause. */
  readonly held: boolean;
  /**
   * The store's record for each key, for stores that guard a write with it. Once it has been read,
   * the next caller gets the lock only through the store, so that the guard can hold it back.
   */
  readonly tickets: readonly Ticket[];
  /** @throws LockLostError unless the lock is `held`. */
  assertHeld(): void;
  /** Gives the lock back. Safe to repeat. Rejects with `LockLostError` if the lock was lost. */
  release(): Promise<void>;
  /**
   * Stops the watchdog, and leaves the keys taken for `duration` whatever becomes of this process.
   * Resolves a receipt for `resume`, which is URL-safe text. This `Lock` then counts as released.
   * Rejects with `LockLostError`, with `LockUnavailableError`, or with a `TypeError` if the lock is
   * not exclusive or others stand on it.
   */
  detach(duration: number | string): Promise<string>;
}

/** Who holds a key. A field is `null` if the store cannot tell, as for another library's lock. */
export interface LockHolder {
  /** Identifies this hold, for `forceRelease`. */
  readonly owner: string;
  /** The holder's host name. */
  readonly host: string | null;
  /** The holder's process id. */
  readonly pid: number | null;
  /** `Class.method` for a decorator, or the `label` of a service call. */
  readonly label: string | null;
  /** When the store granted the lock. */
  readonly acquiredAt: Date | null;
  /** When the lease ends unless it is renewed. */
  readonly expiresAt: Date | null;
  /** The grant's first fencing token. A caller it was passed on to has up to 15 more. */
  readonly fencingToken: number | null;
}

/** The process and the method that hold a key. */
export interface HolderIdentity {
  readonly host: string;
  readonly pid: number;
  /** `Class.method` for a decorator, or the `label` of a service call. */
  readonly label: string;
}

/** A held key. */
export interface LockInfo {
  /** Without the prefix. */
  readonly key: string;
  /** One holder, or several for a shared lock or a semaphore. */
  readonly holders: readonly LockHolder[];
  /** Places in the store's queue. One instance's callers share a place while their waits are short. */
  readonly waiting: number;
}
