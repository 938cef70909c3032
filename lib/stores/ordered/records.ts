import type { Ticket } from '../../contract/index.js';
import { WAITER_LEASE } from '../common/waiter-lease.js';

const LONGEST_PATIENCE = 30_000;

/** Anyone's ticket, as it was read from a queue on the server. */
export interface QueuedTicket {
  /** Names the record. It is never used again, not even if the same ticket joins again. */
  readonly id: string;
  readonly owner: string;
  readonly limit: number;
}

/** A whole queue as it once stood. */
export interface Snapshot<Queued extends QueuedTicket> {
  readonly tickets: readonly Queued[];
  /** Milliseconds until one of the tickets ends without any notice from the server. */
  readonly changesIn: number;
}

/** The server's record of one of this application's tickets, and the writes that change it. */
export abstract class OwnRecord {
  /** The same as in the `QueuedTicket` that others read. */
  abstract readonly id: string;
  abstract readonly fencingToken: number;
  /** When its last write was sent, by `performance.now()`. */
  abstract readonly sentAt: number;
  /** For how many milliseconds after that the record is sure to stay. */
  abstract readonly validFor: number;
  /** False if it was created with a waiter's short lease, which only `keep(true)` lengthens. */
  hasFullLease = true;
  /** The admission rule lets it in. That lasts, because a departure never demotes a holder. */
  isAdmitted = false;
  /** The core has been told so. */
  isGranted = false;

  constructor(readonly ticket: Ticket) {}

  get waitsOnShortLease(): boolean {
    return this.ticket.ttl > WAITER_LEASE;
  }

  /** For how many milliseconds a waiter's record is kept alive after each of its claims. */
  get patience(): number {
    return Math.min(Math.max(this.ticket.ttl, this.validFor), LONGEST_PATIENCE);
  }

  /** Extends the record if it is still there. `granting` starts the hold, with its full lease. */
  abstract keep(granting: boolean): Promise<boolean>;
  /** Ends the record, now or in `keepFor` milliseconds, and answers whether it was there. */
  abstract leave(keepFor: number): Promise<boolean>;
  /** Makes `keeper` the record's owner for `keepFor` milliseconds, if it is still this ticket's. */
  abstract detach(keeper: string, keepFor: number): Promise<boolean>;
}
