import { StoreRefusedError, type Granted, type Waiting } from '../contract/index.js';
import type { Link } from './chain.js';
import { Claim, type ClaimListener } from './claim.js';
import { Lease, type Loss } from './lease.js';
import type { Line } from './line.js';
import type { Plan } from './plan.js';

/** What keeps a caller out. */
export interface Obstacle {
  readonly key: string;
  readonly answer: Waiting | Error;
}

/**
 * Takes all of a line's keys. It tries many at once, but waits only for the lowest one that it
 * lacks and holds none above that one meanwhile, so acquisitions cannot wait in a circle.
 */
export class Acquisition implements ClaimListener, Link<Acquisition> {
  previous: Acquisition | undefined;
  next: Acquisition | undefined;
  /** By key index. Between rounds it has no gaps. */
  private readonly leases: Lease[] = [];
  private claims: Claim[] = [];
  private unanswered = 0;
  private firstMiss: { index: number; answer: Waiting | Error } | undefined;

  constructor(
    private readonly line: Line,
    readonly plan: Plan,
  ) {
    this.startRound(line.keys.length);
  }

  cancel(): void {
    for (const claim of this.claims) claim.cancel();
    this.releaseFrom(0);
  }

  granted(claim: Claim, grant: Granted, sentAt: number): void {
    this.leases[claim.keyIndex] = new Lease(this.line.gateway, this, claim.ticket, grant, sentAt);
    if (--this.unanswered === 0) this.endRound();
  }

  missed({ active, keyIndex: index }: Claim, answer: Waiting | Error): void {
    if (active) return this.line.obstructed({ key: this.line.keys[index]!, answer });
    if (!this.firstMiss || index < this.firstMiss.index) this.firstMiss = { index, answer };
    if (--this.unanswered === 0) this.endRound();
  }

  /** A key was lost before the others were won. */
  lost(loss: Loss): void {
    this.cancel();
    this.stumble({ key: loss.key, answer: new Error(loss.reason) }, this.line.keys.length);
  }

  /** A round of one key queues for it. A round of several only tries them. */
  private startRound(width: number): void {
    const { gateway, keys } = this.line;
    const from = this.leases.length;
    const round = from === 0 && width >= keys.length ? keys : keys.slice(from, from + width);
    const queues = round.length === 1 && this.plan.wait > 0;
    this.firstMiss = undefined;
    this.unanswered = round.length;
    this.claims = round.map(
      (key, at) => new Claim(gateway, this, gateway.newTicket(key, this.plan), from + at, queues),
    );
  }

  private endRound(): void {
    const { firstMiss: miss, leases, line } = this;
    if (miss) {
      this.releaseFrom(miss.index);
      this.stumble({ key: line.keys[miss.index]!, answer: miss.answer }, 1);
    } else if (leases.length < line.keys.length) {
      // Growing by steps keeps the work linear when many of the keys are taken.
      this.startRound(this.claims.length * 8);
    } else {
      // A copy has no spare room, which matters when many locks are held.
      line.acquired(this, leases.slice());
    }
  }

  private stumble(obstacle: Obstacle, nextWidth: number): void {
    if (this.plan.wait === 0 || obstacle.answer instanceof StoreRefusedError) {
      this.line.turnAway(obstacle);
    } else {
      this.startRound(nextWidth);
      this.line.obstructed(obstacle);
    }
  }

  private releaseFrom(index: number): void {
    this.leases.splice(index).forEach((lease) => {
      lease.waiveHoldAtLeast();
      lease.release();
    });
  }
}
