/**
 * How many fencing tokens one grant reserves. The core hands them to the callers that share the
 * grant, so the next exclusive grant's token must be greater by at least this much.
 */
export const TOKENS_PER_GRANT = 16;

/** One place in one key's queue. A holder and a waiter are the same record. */
export interface Ticket {
  /** The key with the module's prefix: any well-formed text, to be compared byte for byte. */
  readonly key: string;
  /** Unique to this ticket and never reused: `instanceId`, then random base64url characters. */
  readonly owner: string;
  /** How many may hold at once: 1 if exclusive, N for a semaphore, `Infinity` if shared. */
  readonly limit: number;
  /** The lease, in whole milliseconds. */
  readonly ttl: number;
  /** If longer than `ttl`, the length of the first lease. Renewal must not shorten it. */
  readonly holdAtLeast: number;
  /**
   * Opaque text that says who asks. Hand it back in `blocker` and `HolderRecord`. It changes when
   * another caller inherits a waiting ticket, so a claim that is granted must store it afresh.
   */
  readonly about: string;
  /**
   * Tickets with the same group are claimed together, without queueing, and are of use only if all
   * are granted. While one of their keys is taken, a store may refuse the others with no `blocker`.
   */
  readonly group?: object;
  /**
   * The store's own notes on this ticket, which the core never reads. Every call for a ticket gets
   * this same object, so a store need not look it up by its owner. It starts as `undefined`.
   */
  storeState?: unknown;
}

/** The ticket holds the lock. */
export interface Granted {
  readonly held: true;
  /** Milliseconds, from when `claim` was called, before which nobody else can be let in. */
  readonly validFor: number;
  /** The first of `TOKENS_PER_GRANT` safe integers that belong to this grant. */
  readonly fencingToken: number;
}

/** The ticket does not hold the lock yet. */
export interface Waiting {
  readonly held: false;
  /** Ask again within this many milliseconds, to keep the place and to notice a dead holder. */
  readonly retryIn: number;
  /** The `about` of a ticket that is in the way, if known. */
  readonly blocker?: string;
  /** Why the store grants nothing for now, if it is not because the key is taken. */
  readonly distrust?: string;
}

/** A holder as the store knows it. Times are epoch milliseconds; what is unknown is left out. */
export interface HolderRecord {
  readonly owner: string;
  readonly about?: string;
  readonly acquiredAt?: number;
  readonly expiresAt?: number;
  readonly fencingToken?: number;
}

/** A key that has at least one holder. */
export interface KeyRecord {
  /** With the prefix. */
  readonly key: string;
  readonly holders: readonly HolderRecord[];
  /** How many tickets wait. */
  readonly waiting: number;
}

/** What the core gives a store when an application starts. */
export interface StoreContext {
  /** Every key starts with it, and so must whatever else the store keeps or publishes. */
  readonly prefix: string;
  /** Twelve base64url characters that start each of this application's owners. */
  readonly instanceId: string;
  /** The module's default lease, in milliseconds. */
  readonly ttl: number;
  /** The core stops waiting for an answer after this many milliseconds of silence. */
  readonly timeout: number;
  /**
   * Has a waiter claim again, or a holder renew, now. Without an owner it nudges every ticket,
   * as after a reconnect. Nudges may be lost, late or needless.
   */
  nudge(owner?: string): void;
  /** Logs a warning, once for each distinct text. */
  warn(message: string): void;
  /** Logs an event that an operator wants to see each time, such as the start of a recovery. */
  log(message: string): void;
}

/** One protection that depends on how the server is set up. The `doctor` command prints it. */
export interface Safeguard {
  /** A word or two, such as `'replica confirmation'`. */
  readonly name: string;
  readonly on: boolean;
  /** A sentence: what was found if it is on, and the remedy if it is off. */
  readonly detail: string;
}

/** A promise, or anything cheaper that calls one of the two back later. `then` is called once. */
export interface Answer<T> {
  then(resolve: (answer: T) => void, reject: (error: Error) => void): unknown;
}

/**
 * One application's use of a store. No method waits for a lock. A rejection means "unknown", and
 * the core asks again unless it is a `StoreRefusedError`. Calls for one ticket may overlap.
 */
export interface StoreConnection {
  /**
   * Joins the key's queue or keeps the ticket's place. A ticket that already holds is granted
   * again, with a fresh lease. With `queue` false, a ticket that cannot hold leaves nothing behind.
   */
  claim(ticket: Ticket, queue: boolean): Answer<Granted | Waiting>;
  /** Extends a hold and answers as `validFor` does, or `false` if it is gone. Never revives it. */
  renew(ticket: Ticket): Answer<number | false>;
  /**
   * Leaves from any state, nudges whoever may enter now, and answers whether the ticket held.
   * With `keepFor` above 0, a hold instead ends that many milliseconds from now, with no renewal.
   */
  release(ticket: Ticket, keepFor: number): Answer<boolean>;
  /**
   * Hands an exclusive hold to the owner `keeper`, whom nobody renews, and answers whether the
   * ticket held. The hold then ends in `keepFor` milliseconds, whatever becomes of this connection.
   * The key is never free in between. A repeat answers `true` while `keeper` holds.
   */
  detach?(ticket: Ticket, keeper: string, keepFor: number): Answer<boolean>;
  /**
   * Hands `keeper`'s hold to a new ticket, with a lease of its `ttl`, and answers as `renew` does.
   * Of several tickets at once, one wins. A repeat by the winner succeeds. A store that has
   * `detach` has this too.
   */
  resume?(keeper: string, ticket: Ticket): Answer<number | false>;
  /** The key's holders, or `null` if it has none. */
  inspect(key: string): Promise<KeyRecord | null>;
  /** Each held key that starts with `keyPrefix`, once, in pages of bounded size (even empty). */
  list(keyPrefix: string): AsyncIterable<readonly KeyRecord[]>;
  /** Ends one holder's hold, nudges it and whoever may enter, and answers whether it held. */
  forceRelease(key: string, owner: string): Promise<boolean>;
  /** Resolves if locks can be asked for. */
  ping(): Promise<void>;
  /** What protects locks on this very server, for stores where that depends on its set-up. */
  safeguards?(): Promise<readonly Safeguard[]>;
  /** Drops every connection and timer that `open` made, promptly even if the server is silent. */
  close(): Promise<void>;
}

/** Something that not every store can give: an option of a call, or `detach` with `resume`. */
export type LockFeature = 'shared' | 'permits' | 'fair' | 'holdAtLeast' | 'detach';

/** Where locks are kept. One object may serve several applications, together or in turn. */
export interface LockStore {
  /** For messages, such as `'Redis'`. */
  readonly name: string;
  /** What this store cannot give, each with the reason. The core refuses such calls. */
  readonly unsupported?: Readonly<Partial<Record<LockFeature, string>>>;
  /**
   * Whether it clears a hold that was released with `keepFor` away by itself. Otherwise the core
   * remembers the ticket, and releases it again once that time is over.
   */
  readonly clearsKeptHolds?: boolean;
  /** Starts connecting and returns at once. It must not fail because the server is down. */
  open(context: StoreContext): StoreConnection;
}

/**
 * A store rejects with this when asking again cannot help, as with a wrong password or a missing
 * privilege. The call then fails at once with a `LockUnavailableError`.
 */
export class StoreRefusedError extends Error {
  override readonly name = 'StoreRefusedError';
}

/**
 * A store rejects with this when it is well but cannot touch one ticket for now, as while a
 * transaction guards it. The core asks again, and logs no outage.
 */
export class TicketBusyError extends Error {
  override readonly name = 'TicketBusyError';
}
