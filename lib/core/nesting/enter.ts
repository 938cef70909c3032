import type { Call } from '../calls/call.js';
import { callerHolding } from '../calls/context.js';
import type { Miss } from '../tickets/bid.js';
import { ABORTED, waitLocally } from '../waiting/waiter.js';
import { Nesting } from './nesting.js';
import { barringScope, isOwnMiss, mayEnterCaller, type OwnMiss } from './own-keys.js';
import type { Scope } from './scope.js';
import { SharedKey, takerOf } from './shared-key.js';

/** After this many milliseconds, a call that waits for its own transaction is probably awaited. */
const WARN_AFTER = 1000;

const keysOfCallers = new WeakMap<Call, Map<string, SharedKey>>();

/**
 * A call gets each key from its own callers, else from its transactions, else from the store.
 * @throws LockLostError or LockBusyError if it may enter a lock that is lost or only shared.
 */
export async function enterNested(call: Call): Promise<Miss | undefined> {
  try {
    for (;;) {
      const miss = await enterCallers(call);
      if (!isOwnMiss(miss)) return miss;
      const refusal = await awaitEndOfScope(call, miss);
      if (refusal) return refusal;
    }
  } catch (error) {
    call.locker.forget(call);
    throw error;
  }
}

async function enterCallers(call: Call): Promise<Miss | undefined> {
  const scopes = call.settings.transactional ? call.scopes : [];
  const sharedKeys = call.keys.map((key) => {
    const caller = callerHolding(key, call);
    return caller && mayEnterCaller(call, caller) ? sharedUnder(caller, key) : undefined;
  });
  if (!sharedKeys.some(Boolean)) return enterScopes(call, scopes);

  const miss = await new Nesting(call, sharedKeys, undefined).enter((rest) =>
    enterScopes(rest, scopes),
  );
  // The caller may end before the transaction, which must keep what the call has worked under.
  if (miss) return miss;
  for (const shared of sharedKeys) {
    if (shared) for (const scope of scopes) scope.keep(takerOf(call, shared.key));
  }
  return undefined;
}

/** Each scope gets what it lacks from the one around it, and the outermost from the store. */
async function enterScopes(call: Call, scopes: readonly Scope[]): Promise<Miss | undefined> {
  const { locker, keys, signal } = call;
  // A scope may have ended while a call that nobody awaits waited for its siblings.
  const [scope, ...outer] = scopes.filter(({ isOpen }) => isOpen);
  if (scope) {
    const barred = barringScope(call, scopes);
    if (barred) return barred;
    const sharedKeys = keys.map((key) => scope.sharedKey(locker, key));
    return new Nesting(call, sharedKeys, scope).enter((rest) => enterScopes(rest, outer));
  }
  return signal?.aborted
    ? { key: keys[0]!, error: ABORTED }
    : locker.take(call, locker.clock.now());
}

/** The call holds nothing meanwhile, so it cannot be in its own transaction's way. */
async function awaitEndOfScope(call: Call, miss: OwnMiss): Promise<Miss | undefined> {
  const { scope, explanation } = miss;
  const { clock, log } = call.locker;
  if (!scope.isOpen) return undefined;
  const goOn = (): void => call.waiter?.end(undefined);
  const warning = clock.after(WARN_AFTER, () => log.warnOnce(explanation));
  scope.onEnd.add(goOn);
  const refusal = await waitLocally(call, miss);
  scope.onEnd.delete(goOn);
  clock.clear(warning);
  return refusal;
}

function sharedUnder(caller: Call, key: string): SharedKey {
  const byKey = keysOfCallers.get(caller) ?? new Map<string, SharedKey>();
  const shared = byKey.get(key) ?? new SharedKey(key, caller);
  keysOfCallers.set(caller, byKey.set(key, shared));
  return shared;
}
