import { countHolders, type Ticket } from '../../contract/index.js';
import type { Row } from './database.js';

/** A ticket's row. Whether it holds is not stored: it follows from the rows ahead of it. */
export interface Place {
  readonly owner: string;
  readonly about: string;
  readonly limit: number;
  readonly fencingToken: number;
  /** The time of its last claim, which for a holder is the one that was granted. */
  readonly acquiredAt?: number;
  readonly expiresAt?: number;
  /** Milliseconds from its last claim to the end of its lease. */
  readonly lease: number;
  /** Milliseconds until its lease ends; negative once it has. */
  readonly remaining: number;
}

/** The start of a key's queue. A ticket stands in it until its row is deleted, even if expired. */
export interface Front {
  readonly holders: ReadonlyMap<string, Place>;
  readonly first: Place | undefined;
  /**
   * Milliseconds until the first lease ends whose ticket may be in someone's way. If it is negative,
   * deleting expired tickets could let someone in.
   */
  readonly nextExpiry: number;
}

/** Groups the rows of `Statements.queues` by key, in their order. */
export function readQueues(rows: readonly Row[]): Map<string, Place[]> {
  const queues = new Map<string, Place[]>();
  for (const [rawKey, owner, about, limit, token, claimedAt, expiresAt, remaining] of rows) {
    const key = String(rawKey);
    if (!queues.has(key)) queues.set(key, []);
    queues.get(key)!.push({
      owner: String(owner),
      about: String(about),
      limit: Number(limit),
      fencingToken: Number(token),
      acquiredAt: Number(claimedAt),
      expiresAt: Number(expiresAt),
      lease: Number(expiresAt) - Number(claimedAt),
      remaining: Number(remaining),
    });
  }
  return queues;
}

function frontOf(queue: readonly Place[]): Front {
  const count = countHolders(queue);
  return {
    holders: new Map(queue.slice(0, count).map((place) => [place.owner, place])),
    first: queue[0],
    nextExpiry: queue
      .slice(0, count + 1)
      .reduce((soonest, { remaining }) => Math.min(soonest, remaining), Infinity),
  };
}

/**
 * Finds the fronts of many queues without reading long ones to their end. `depths` has, by key,
 * the greatest limit among those who ask: no ticket of theirs can hold further back.
 */
export class FrontReader {
  readonly fronts = new Map<string, Front>();
  /** How many rows the next page may have. */
  pageSize: number;

  constructor(readonly depths: Map<string, number>) {
    const isOneMutex = depths.size === 1 && [...depths.values()][0] === 1;
    this.pageSize = isOneMutex ? 2 : 32 + 4 * depths.size;
  }

  /** Settles a key that was free until this ticket entered. */
  grant({ key, owner, about, limit, ttl }: Ticket, fencingToken: number): void {
    this.fronts.set(
      key,
      frontOf([{ owner, about, limit, fencingToken, lease: ttl, remaining: ttl }]),
    );
    this.depths.delete(key);
  }

  /** Takes a page of the keys in `depths`, and removes those that it settles. */
  read(rows: readonly Row[]): void {
    const queues = readQueues(rows);
    const cutAt = rows.length === this.pageSize ? (rows.at(-1)![0] as Buffer) : undefined;
    for (const [key, depth] of this.depths) {
      const queue = queues.get(key) ?? [];
      const isWhole = !cutAt || Buffer.compare(Buffer.from(key), cutAt) < 0;
      if (!isWhole && queue.length < depth && countHolders(queue) === queue.length) continue;
      this.fronts.set(key, frontOf(queue));
      this.depths.delete(key);
    }
    this.pageSize *= 8;
  }
}
