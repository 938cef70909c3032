import type { Ticket } from '../../contract/index.js';

/** Anyone's ticket in a queue that the server orders. */
export interface Place {
  /** Never used again, not even if the same ticket rejoins. */
  readonly id: string;
  readonly owner: string;
  readonly limit: number;
}

/** A whole queue as it once stood. */
export interface Snapshot<P extends Place> {
  readonly places: readonly P[];
  /** Milliseconds until a place ends without any notice from the server. */
  readonly changesIn?: number;
}

/** The server's record of one of this application's tickets. */
export interface Entry {
  readonly ticket: Ticket;
  /** The `id` of its place. */
  readonly id: string;
  readonly fencingToken: number;
  /** When its last write was sent, by `performance.now()`. */
  sentAt: number;
  /** How long after that the place is sure. */
  readonly validFor: number;
  /** The admission rule lets it in. A departure never changes that. */
  admitted: boolean;
  /** The core has been told so. */
  granted?: boolean;
}
