import { randomUUID } from 'node:crypto';
import { printable, type Safeguard } from '../contract/index.js';
import type { Locker } from '../core/locker.js';
import { EXIT, type Invocation } from './arguments.js';
import { aligned, json } from './output.js';

interface Diagnosis {
  readonly store: string;
  /** Why no lock could be taken and released, or `null` if one could. */
  readonly failure: string | null;
  readonly safeguards: readonly Safeguard[];
}

/** Takes and releases a lock of its own, and prints what protects locks on this very server. */
export async function doctor(locker: Locker, invocation: Invocation): Promise<number> {
  const failure = await tryLock(locker);
  // A server that grants no lock may still be able to say why.
  const safeguards = await locker.inspector.safeguards().catch((error: unknown) => {
    if (failure === null) throw error;
    return [];
  });
  const diagnosis = { store: locker.gateway.store.name, failure, safeguards };
  console.log(invocation.json ? json(diagnosis) : describe(diagnosis));
  return failure === null ? EXIT.done : EXIT.unavailable;
}

function tryLock(locker: Locker): Promise<string | null> {
  const settings = locker.settingsFor({ wait: 3000, maxHold: Infinity }, 'doctor');
  return locker
    .run(locker.newCall(`doctor:${randomUUID()}`, settings), () => {})
    .then(
      () => null,
      (error: Error) => error.message,
    );
}

function describe({ store, failure, safeguards }: Diagnosis): string {
  const verdict =
    failure === null
      ? `${store}: locks work. One was taken and released.`
      : `${store}: locks do not work. ${printable(failure)}`;
  if (safeguards.length === 0) return verdict;
  const rows = safeguards.map(({ name, on, detail }) => [name, on ? 'on' : 'OFF', detail]);
  return `${verdict}\n\n${aligned(rows)}`;
}
