import type { Loss } from './loss.js';
import type { Ticket } from './ticket.js';

/** Why a call does not have one of its keys. */
export interface Miss {
  /** Without the prefix. */
  readonly key: string;
  /** The `about` of a ticket that is in the way, if known. */
  readonly blocker?: string;
  /** Why the store grants nothing for now, if it is not because the key is taken. */
  readonly distrust?: string;
  /** Why there is no answer. A `LockError` here is what the call rejects with. */
  readonly error?: Error;
}

/** The asking for a call's keys: one `Ticket`, or a `KeyList` with a ticket for each key. */
export interface Bid {
  /** It changes when another caller inherits the place. */
  bidder: Bidder | undefined;
  /** When the asking began, which is its place in the order of arrival. */
  readonly since: number;
  /** What is in the way, unless the store has yet to say. */
  readonly miss: Miss | undefined;
  /** Whether it has stopped, because it may not wait or waiting cannot help. */
  readonly isOver: boolean;
  /** Gives back whatever it has. */
  cancel(): void;
}

/** Whoever a bid asks for. */
export interface Bidder {
  /** Whom the tickets name. */
  readonly about: string;
  granted(bid: Bid, tickets: readonly Ticket[], now: number): void;
  missed(bid: Bid, miss: Miss): void;
  /** The store has hinted that a ticket may enter, and is being asked. */
  nudged?(): void;
}

/** Whoever has a granted ticket: a call, or a list that still waits for other keys. */
export interface Holder {
  lose(loss: Loss): void;
  /** The ticket must go back to the store, and not to the next local caller. */
  stepAside?(): void;
}
