import type { StoreContext, Ticket } from '../../contract/index.js';
import { KEEP_WAITERS_EVERY, WAITER_LEASE } from '../common/waiter-lease.js';
import type { Lane } from './lane.js';
import { pauseBeforeLook } from './look-pace.js';
import type { Front } from './queues.js';
import { hashOf } from './stripes.js';
import { sweptFront } from './sweep.js';

/** How many waiters are kept alive at once. Hand-overs are sent in between. */
const KEPT_AT_ONCE = 250;

interface Watch {
  readonly key: string;
  /** By owner. */
  readonly tickets: Map<string, Ticket>;
  limit: number;
  /** The owners who held at the last look, and since when they have. */
  holders: string;
  stillSince: number;
  timer?: NodeJS.Timeout;
}

/** The `storeState` of a ticket that has asked, and so may have a row. */
export interface Asked {
  readonly at: number;
  /** It was seen among the holders. A departure never demotes one. */
  isAdmitted: boolean;
}

export const askedOf = (ticket: Ticket): Asked | undefined =>
  ticket.storeState as Asked | undefined;

/** Keeps this application's waiting tickets, and wakes them. One look at a key serves all. */
export class Waiters {
  private readonly watches = new Map<string, Watch>();
  /** A key that loses a collision is left to its timer. */
  private readonly keysByHash = new Map<number, string>();
  private keepTimer: NodeJS.Timeout | undefined;

  constructor(
    private readonly context: StoreContext,
    private readonly laneOf: (key: string) => Lane,
  ) {}

  get isEmpty(): boolean {
    return this.watches.size === 0;
  }

  anyFor(key: string): boolean {
    return this.watches.has(key);
  }

  has({ key, owner }: Ticket): boolean {
    return this.watches.get(key)?.tickets.has(owner) ?? false;
  }

  add(ticket: Ticket, front: Front): void {
    const { key, owner, limit } = ticket;
    let watch = this.watches.get(key);
    if (!watch) {
      const stillSince = performance.now();
      watch = { key, tickets: new Map(), limit, holders: holdersOf(front), stillSince };
      this.watches.set(key, watch);
      this.keysByHash.set(hashOf(key), key);
      this.lookLater(watch, front);
    }
    watch.tickets.set(owner, ticket);
    watch.limit = Math.max(watch.limit, limit);
    this.keepTimer ??= setTimeout(() => void this.keepAll(), KEEP_WAITERS_EVERY).unref();
  }

  /** Answers whether the ticket was waiting. */
  remove({ key, owner }: Ticket): boolean {
    const watch = this.watches.get(key);
    if (!watch?.tickets.delete(owner)) return false;
    if (watch.tickets.size === 0) {
      clearTimeout(watch.timer);
      this.watches.delete(key);
      this.keysByHash.delete(hashOf(key));
    }
    return true;
  }

  /** Looks now, if anyone waits for the key. */
  check(key: string): void {
    const watch = this.watches.get(key);
    if (watch) void this.look(watch);
  }

  /** Starts again with short pauses, because notifications may be missed. */
  hurry(): void {
    for (const watch of this.watches.values()) {
      watch.stillSince = performance.now();
      this.lookLater(watch);
    }
  }

  /** Every lane hears the hash of a key that was released, and only the key's own acts on it. */
  heard(hash: number, lane: Lane): void {
    const key = this.keysByHash.get(hash);
    if (key !== undefined && this.laneOf(key) === lane) this.check(key);
  }

  close(): void {
    clearTimeout(this.keepTimer);
    for (const { timer } of this.watches.values()) clearTimeout(timer);
    this.watches.clear();
  }

  private async keepAll(): Promise<void> {
    const nextAt = performance.now() + KEEP_WAITERS_EVERY;
    const all = [...this.watches.values()].flatMap(({ tickets }) => [...tickets.values()]);
    for (let from = 0; from < all.length; from += KEPT_AT_ONCE) {
      const some = all.slice(from, from + KEPT_AT_ONCE).filter((ticket) => this.has(ticket));
      // An outage is reported by the waiters' own claims.
      await Promise.allSettled(some.map((ticket) => this.keepAlive(ticket)));
    }
    const pause = Math.max(nextAt - performance.now(), 0);
    this.keepTimer = this.isEmpty
      ? undefined
      : setTimeout(() => void this.keepAll(), pause).unref();
  }

  /** A waiter that has not asked for a whole `ttl` is left to expire. */
  private async keepAlive(ticket: Ticket): Promise<void> {
    const { key, owner, ttl } = ticket;
    if (ttl <= WAITER_LEASE || performance.now() > askedOf(ticket)!.at + ttl) return;
    const change = { action: 'renew', owner, lease: WAITER_LEASE } as const;
    if (!(await this.laneOf(key).ask('change', change))) this.context.nudge(owner);
  }

  private async look(watch: Watch): Promise<void> {
    clearTimeout(watch.timer);
    const lane = this.laneOf(watch.key);
    const front = await sweptFront(lane, watch.key, () => lane.ask('look', watch)).catch(
      () => undefined,
    );
    if (this.watches.get(watch.key) !== watch) return;
    if (!front) return this.lookLater(watch);
    const holders = holdersOf(front);
    if (holders !== watch.holders) watch.stillSince = performance.now();
    watch.holders = holders;
    this.lookLater(watch, front);
    // An empty queue has lost its waiters' rows, so they must claim again.
    for (const owner of (front.first ? front.holders : watch.tickets).keys()) {
      const ticket = watch.tickets.get(owner);
      if (!ticket) continue;
      askedOf(ticket)!.isAdmitted = front.holders.has(owner);
      this.context.nudge(owner);
    }
  }

  private lookLater(watch: Watch, front?: Front): void {
    const pause = pauseBeforeLook({
      hears: this.laneOf(watch.key).keeper.hears,
      stillFor: performance.now() - watch.stillSince,
      nextExpiry: front?.nextExpiry ?? Infinity,
      keys: this.watches.size,
    });
    clearTimeout(watch.timer);
    watch.timer = setTimeout(() => void this.look(watch), pause).unref();
  }
}

const holdersOf = (front: Front): string => [...front.holders.keys()].join();
