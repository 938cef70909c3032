import { LockLostError, LockUnavailableError, printable } from '../../contract/index.js';
import type { Call } from '../calls/call.js';
import { cannotGive } from '../calls/settings.js';
import type { Gateway } from './gateway.js';
import { readReceipt, writeReceipt, type DetachedKey } from './receipt.js';
import { Ticket } from './ticket.js';

/** How long a hand-over waits for a store that is away. No holder is in its way, so not `wait`. */
const PATIENCE = 10_000;

/** @throws LockUnavailableError if the store cannot keep a hold that nobody renews. */
export function requireDetach(gateway: Gateway): void {
  const why = gateway.cannotDetach;
  if (why === undefined) return;
  throw new LockUnavailableError('', cannotGive('this call', 'detach', gateway.store, why));
}

/** Hands every ticket to a keeper, and resolves the receipt. If one fails, all keys are freed. */
export async function detachTickets(call: Call, keepFor: number): Promise<string> {
  const { keys, tickets, settings } = call;
  const { gateway } = call.locker;
  const giveUpAt = gateway.clock.now() + PATIENCE;
  const tokens = tickets.map(({ token }) => token);
  const receipt = writeReceipt(gateway.instanceId, keys, tokens);
  const keepers = readReceipt(receipt)!.map(({ keeper }) => keeper);
  const failures = await Promise.all(
    tickets.map((ticket, index) => ticket.detach(keepers[index]!, keepFor, giveUpAt)),
  );
  const index = failures.findIndex(Boolean);
  const failure = failures[index];
  if (!failure) return receipt;

  tickets.forEach((ticket, at) =>
    gateway.release({ ...ticket.toJSON(), owner: keepers[at]!, ttl: keepFor }),
  );
  if (failure instanceof Error) throw unavailable(keys[index]!, failure);
  throw new LockLostError(failure.key, failure.reason, undefined, settings.name);
}

/** Takes a detached hold's keys over, or none if the hold is gone. */
export async function resumeTickets(
  call: Call,
  [first, ...others]: readonly DetachedKey[],
): Promise<Ticket[] | undefined> {
  // The first key decides between two who resume at once, or each could win some keys.
  const outcomes = [await resumeTicket(call, first!)];
  if (outcomes[0] instanceof Ticket) {
    outcomes.push(...(await Promise.all(others.map((other) => resumeTicket(call, other)))));
  }
  const tickets = outcomes.filter((outcome) => outcome instanceof Ticket);
  if (tickets.length === outcomes.length) return tickets;
  for (const ticket of tickets) ticket.release();
  const error = outcomes.find((outcome) => outcome instanceof Error);
  if (error) throw error;
  return undefined;
}

async function resumeTicket(
  call: Call,
  { key, keeper, fencingToken }: DetachedKey,
): Promise<Ticket | Error | undefined> {
  const { gateway } = call.locker;
  const ticket = new Ticket(gateway, key, call.settings, call.startedAt);
  ticket.about = call.settings.about;
  const { answer, sentAt } = await gateway.insist(ticket, call.startedAt + PATIENCE, (store) =>
    store.resume!(keeper, ticket),
  );
  if (answer === false) return undefined;
  if (answer instanceof Error) {
    gateway.release(ticket);
    return unavailable(key, answer);
  }
  ticket.holder = call;
  ticket.takeOver(fencingToken, sentAt, answer);
  return ticket;
}

function unavailable(key: string, cause: Error): LockUnavailableError {
  return new LockUnavailableError(key, printable(cause.message), cause);
}
