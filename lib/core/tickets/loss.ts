import type { Ticket } from './ticket.js';

/** Why a lock is no longer held. */
export interface Loss {
  readonly key: string;
  readonly reason: string;
  readonly cause?: unknown;
}

/**
 * Hears the store's word on whether a lock was held all along. It also gets no loss if the store
 * did not answer, because a valid lease is proof enough for work that has ended.
 */
export type OnConfirmed = (loss?: Loss) => void;

export const renewTicket = (ticket: Ticket, done: OnConfirmed): void => ticket.renew(done);
export const releaseTicket = (ticket: Ticket, done: OnConfirmed): void => ticket.release(done);

/** Asks every part, and calls back once with the first loss among them. */
export function confirmAll<T>(
  parts: readonly T[],
  ask: (part: T, reply: OnConfirmed) => void,
  done: OnConfirmed,
): void {
  if (parts.length === 0) return done();
  if (parts.length === 1) return ask(parts[0]!, done);
  let unanswered = parts.length;
  let firstLoss: Loss | undefined;
  const reply: OnConfirmed = (loss) => {
    firstLoss ??= loss;
    if (--unanswered === 0) done(firstLoss);
  };
  for (const part of parts) ask(part, reply);
}
