import { Acquisition, type Obstacle } from './acquisition.js';
import { Chain, type Link } from './chain.js';
import type { Lease } from './lease.js';
import type { Lines } from './lines.js';
import type { StoreGateway } from './store-gateway.js';
import { Turn } from './turn.js';
import type { Waiter } from './waiter.js';

/**
 * This instance's callers for the same keys, in order. The store sees only as many tickets as
 * could hold at once, however long the line is.
 */
export class Line implements Link<Line> {
  previous: Line | undefined;
  next: Line | undefined;
  readonly waiters = new Chain<Waiter>();
  private readonly acquisitions = new Chain<Acquisition>();
  private turns = 0;
  /** Why the front of the line is not moving: a turn of its own, or what the store last said. */
  private obstacle: Obstacle | string | undefined;
  /** Set while `obstacle` may be out of date. Those whose time runs out await the store's answer. */
  private overdue: Waiter[] | undefined;

  constructor(
    readonly lines: Lines,
    readonly keys: readonly string[],
    readonly id: string,
    readonly shape: string | undefined,
  ) {}

  get gateway(): StoreGateway {
    return this.lines.gateway;
  }

  join(waiter: Waiter): void {
    this.waiters.push(waiter);
    this.balance();
    if (this.obstacle !== undefined) waiter.startTimeout();
  }

  leave(waiter: Waiter, outcome: Obstacle): void {
    if (!this.waiters.remove(waiter)) return;
    waiter.settle(outcome);
    this.balance();
  }

  timedOut(waiter: Waiter): void {
    if (this.overdue && this.acquisitions.size > 0) this.overdue.push(waiter);
    else this.leave(waiter, this.obstacleNow());
  }

  obstructed(obstacle: Obstacle | string): void {
    const isFirstAnswer = this.obstacle === undefined;
    this.obstacle = obstacle;
    const overdue = this.overdue?.splice(0);
    if (typeof obstacle !== 'string') this.overdue = undefined;
    if (overdue) for (const waiter of overdue) this.leave(waiter, this.obstacleNow());
    if (!isFirstAnswer || this.waiters.size === 0) return;
    for (const waiter of this.waiters.toArray()) waiter.startTimeout();
  }

  turnAway(obstacle: Obstacle): void {
    for (const waiter of this.waiters.toArray().reverse()) this.leave(waiter, obstacle);
  }

  acquired(acquisition: Acquisition, leases: Lease[], now: number): void {
    this.acquisitions.remove(acquisition);
    this.turns++;
    this.seatFirst(new Turn(this, leases, now));
  }

  seatFirst(turn: Turn): void {
    const waiter = this.waiters.first!;
    this.waiters.remove(waiter);
    waiter.settle(turn.seat(waiter.call));
    this.balance();
    this.obstructed(waiter.call.plan.about);
  }

  turnEnded(): void {
    this.turns--;
    this.balance();
  }

  private obstacleNow(): Obstacle {
    const obstacle = this.obstacle!;
    if (typeof obstacle !== 'string') return obstacle;
    return { key: this.keys[0]!, answer: { held: false, retryIn: 0, blocker: obstacle } };
  }

  private balance(): void {
    const { waiters, acquisitions } = this;
    while (acquisitions.size > waiters.size) {
      const spare = acquisitions.last!;
      acquisitions.remove(spare);
      spare.cancel();
    }
    const plan = waiters.first?.call.plan;
    while (plan && acquisitions.size < Math.min(waiters.size, plan.limit - this.turns)) {
      if (acquisitions.size === 0 && this.obstacle !== undefined) this.overdue ??= [];
      acquisitions.push(new Acquisition(this, plan));
    }
    if (!plan && this.turns === 0) this.lines.remove(this);
  }
}
