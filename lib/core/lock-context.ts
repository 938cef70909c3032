import { AsyncLocalStorage } from 'node:async_hooks';
import type { Lock } from '../contract/index.js';
import type { Holders } from './holders.js';
import type { LockHandle } from './lock-handle.js';

export const lockContext = new AsyncLocalStorage<LockHandle>();

/**
 * The innermost running call's lock. Calls that have ended are cut out on the way, or a method
 * that schedules itself again would keep all of its past runs alive.
 */
export function runningLock(): LockHandle | undefined {
  const innermost = skipEnded(lockContext.getStore());
  for (let lock = innermost; lock; lock = lock.caller) lock.caller = skipEnded(lock.caller);
  return innermost;
}

function skipEnded(lock: LockHandle | undefined): LockHandle | undefined {
  while (lock?.ended) lock = lock.caller;
  return lock;
}

/** The nearest running caller that took the key through the same application. */
export function callerHolding(
  key: string,
  caller: LockHandle | undefined,
  holders: Holders,
): LockHandle | undefined {
  while (caller && (caller.ended || caller.holders !== holders || !caller.keys.includes(key))) {
    caller = caller.caller;
  }
  return caller;
}

/**
 * The innermost lock of the running `@WithLock` or `withLock` call.
 * @throws Error outside such a call.
 */
export function currentLock(): Lock {
  const lock = runningLock();
  if (lock) return lock;
  throw new Error('currentLock() works only while a @WithLock method or withLock() work runs');
}
