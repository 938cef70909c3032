import type { OwnTickets } from '../../operations/own-tickets.js';
import type { KeptHolds } from './kept-holds.js';

/**
 * For how long an instance stays active after its last lock. Everyone hears of each change, so an
 * instance that was needed again soon after the last time stays for longer.
 */
const LINGER = { short: 7000, long: 30_000 };
/** A long `ttl` that is no longer in use is forgotten after one or two such periods. */
const LEASE_MEMORY = 30_000;
/** An instance that alone knows of a kept hold is waited for as if it had a lease this long. */
const LEASE_FOR_KEPT = 30_000;

/** Whether this instance takes locks, and for how long. It is the same on every primary. */
export class Activity {
  /** The longest lease that it may have. It is 0 while the instance is idle. */
  lease = 0;
  /** Each is called when `lease` has grown. */
  readonly listeners = new Set<() => void>();
  private serial = 0;
  private usedAt = -Infinity;
  private idleSince = -Infinity;
  private linger = LINGER.short;
  private longestOfPeriod = 0;
  private periodEndsAt = 0;

  constructor(
    private readonly tickets: OwnTickets,
    private readonly kept: KeptHolds,
  ) {}

  /** One count for all primaries, because a roster moves between them with its slot. */
  nextSerial(): number {
    return ++this.serial;
  }

  noteLease(ttl: number, now: number): void {
    if (this.lease === 0) {
      this.linger = now - this.idleSince < LINGER.long ? LINGER.long : LINGER.short;
      this.periodEndsAt = now + LEASE_MEMORY;
    }
    this.usedAt = now;
    this.longestOfPeriod = Math.max(this.longestOfPeriod, ttl);
    if (ttl <= this.lease) return;
    this.lease = ttl;
    for (const listener of this.listeners) listener();
  }

  /** Lets `lease` shrink to what is still needed. */
  review(now: number): void {
    if (this.kept.hasUnlisted(now)) this.noteLease(LEASE_FOR_KEPT, now);
    if (this.lease === 0) return;
    if (this.tickets.hasLive(now)) this.usedAt = now;
    if (now >= this.usedAt + this.linger) {
      this.lease = this.longestOfPeriod = 0;
      this.idleSince = now;
    } else if (now >= this.periodEndsAt) {
      this.endPeriod(now);
    }
  }

  private endPeriod(now: number): void {
    let needed = this.longestOfPeriod;
    for (const { expiresAt } of this.tickets.all()) needed = Math.max(needed, expiresAt - now);
    // A lease that is being renewed always has more than half of its ttl left.
    if (needed > 0 && needed < this.lease / 2) this.lease = Math.ceil(needed);
    this.longestOfPeriod = 0;
    this.periodEndsAt = now + LEASE_MEMORY;
  }
}
