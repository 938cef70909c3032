import { LockBusyError, LockError, LockUnavailableError, printable } from '../../contract/index.js';
import type { Call } from '../calls/call.js';
import { callerHolding } from '../calls/context.js';
import { isInTransaction, nameHolder, readAbout } from '../calls/holder-info.js';
import { isOwnMiss } from '../nesting/own-keys.js';
import type { Miss } from '../tickets/bid.js';

const OWN_CALLER =
  'its own caller holds it; to enter it, use @WithLock or withLock with reentrant: true and await ' +
  'the call';

/** Whether the call is refused because the key is taken, and not for the state of the store. */
export function isBusy({ error, distrust }: Miss): boolean {
  return error ? error instanceof LockBusyError : !distrust;
}

/** What a call that did not get its lock rejects with. */
export function refusalOf(call: Call, miss: Miss): LockError {
  const { key, blocker, distrust, error } = miss;
  const { settings, locker } = call;
  if (error instanceof LockError) return error;
  if (error) return new LockUnavailableError(key, printable(error.message), error);
  if (distrust) return new LockUnavailableError(key, distrust);

  const holder = readAbout(blocker);
  const caller = settings.reentrant ? undefined : callerHolding(key, call);
  if (caller) {
    const reason = `${OWN_CALLER} (${printable(`${caller.settings.name} calls ${settings.name}`)})`;
    return locker.logged(new LockBusyError(key, reason, holder));
  }
  if (isOwnMiss(miss)) return new LockBusyError(key, printable(miss.explanation), holder);
  const until = isInTransaction(blocker) ? ', until its transaction ends' : '';
  const reason = `held by ${nameHolder(blocker)}${until}; waited ${settings.wait} ms`;
  return new LockBusyError(key, reason, holder);
}
