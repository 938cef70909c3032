// The one rule for a key that a call's own caller or transaction holds. The async context cannot
// tell a call that the holder awaits from a listener that it has fired, so a call enters only if it
// asks to, or if it could run beside the holder anyway.
import type { Call } from '../calls/call.js';
import type { Miss } from '../tickets/bid.js';
import type { Scope } from './scope.js';
import { takerOf } from './shared-key.js';

export const NO_UPGRADE = 'a lock cannot be upgraded; take the exclusive lock first';

/** The call has to wait until one of its own transactions has ended. */
export interface OwnMiss extends Miss {
  readonly scope: Scope;
  /** Names both methods and the remedy. */
  readonly explanation: string;
}

export const isOwnMiss = (miss: Miss | undefined): miss is OwnMiss => !!miss && 'scope' in miss;

export function mayEnterCaller({ settings }: Call, caller: Call): boolean {
  if (settings.reentrant) return true;
  // Otherwise the reader could stand behind a writer, which waits for the reader's own caller.
  const areReaders = settings.limit === Infinity && caller.settings.limit === Infinity;
  return areReaders && !settings.holdAtLeast && caller.held;
}

/** The first of the scopes that has one of the call's keys and does not let it enter. */
export function barringScope(call: Call, scopes: readonly Scope[]): OwnMiss | undefined {
  for (const scope of scopes) {
    for (const key of call.keys) {
      const holder = scope.holderOf(call.locker, key);
      const taker = holder && takerOf(holder, key);
      if (!taker || mayEnterTransaction(call, taker)) continue;
      return { key, blocker: taker.settings.about, scope, explanation: explain(call, taker) };
    }
  }
  return undefined;
}

function mayEnterTransaction({ settings, site }: Call, taker: Call): boolean {
  const { limit } = taker.settings;
  // `holdAtLeast` forbids a repeat, in the same transaction too.
  if (settings.holdAtLeast) return false;
  if (settings.reentrant) return true;
  if (limit === 1) return site?.equals(taker.site) ?? false;
  return settings.limit >= limit && (settings.limit === Infinity) === (limit === Infinity);
}

function explain({ settings }: Call, taker: Call): string {
  const { name, limit, holdAtLeast } = settings;
  let remedy = `If the transaction awaits ${name}, give that call reentrant: true.`;
  if (limit < taker.settings.limit) remedy = `If the transaction awaits it: ${NO_UPGRADE}.`;
  if (holdAtLeast) remedy = 'With holdAtLeast, a key cannot be taken twice.';
  return `${name} waits for its own transaction to end, which took the key in ${taker.settings.name}. ${remedy}`;
}
