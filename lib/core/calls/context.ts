// What the async context tells of the code that is running: its locked call, and its transactions.
import { AsyncLocalStorage } from 'node:async_hooks';
import type { Lock } from '../../contract/index.js';
import type { Scope } from '../nesting/scope.js';
import type { Call } from './call.js';

const callContext = new AsyncLocalStorage<Call>();

/** It is switched on by its first use, so an application without transactions pays nothing. */
export const scopeContext = new AsyncLocalStorage<readonly Scope[]>();

const NO_SCOPES: readonly Scope[] = [];

/** The transactions that the caller is inside, innermost first. */
export function openScopes(): readonly Scope[] {
  const entered = scopeContext.getStore();
  return (
    entered?.filter((one) => one.isOpen && (one.source?.isTransactionActive() ?? true)) ?? NO_SCOPES
  );
}

/** Runs work so that it, and all that it starts, finds the call. */
export function runUnder<T>(call: Call, work: (call: Call) => T | PromiseLike<T>): Promise<T> {
  return callContext.run(call, startWork, call, work) as Promise<T>;
}

/** A query builder starts only in its `then`, which must be called inside the context too. */
function startWork(call: Call, work: (call: Call) => unknown): Promise<unknown> {
  return Promise.resolve(work(call));
}

/** The innermost call that is still running. */
export function runningCall(): Call | undefined {
  const call = callContext.getStore();
  const caller = call?.runningCaller();
  return call?.state === 'ended' ? caller : call;
}

/** The nearest of a call's running callers that took the key through the same application. */
export function callerHolding(key: string, call: Call): Call | undefined {
  for (let caller = call.runningCaller(); caller; caller = caller.runningCaller()) {
    if (caller.locker === call.locker && caller.keys.includes(key)) return caller;
  }
  return undefined;
}

/**
 * The innermost lock of the running `@WithLock` or `withLock` call.
 * @throws Error outside such a call.
 */
export function currentLock(): Lock {
  const call = runningCall();
  if (call) return call.lock;
  throw new Error('currentLock() works only while a @WithLock method or withLock() work runs');
}
