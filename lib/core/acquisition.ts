import { StoreRefusedError, type Granted, type Waiting } from '../contract/index.js';
import type { Link } from './chain.js';
import { Claim, type ClaimListener } from './claim.js';
import { Lease, type Loss } from './lease.js';
import type { Line } from './line.js';
import type { Plan } from './plan.js';

/** After a wait, rounds grow by this factor, which keeps the work linear if many keys are taken. */
const GROWTH = 8;

/** What keeps a caller out. */
export interface Obstacle {
  readonly key: string;
  readonly answer: Waiting | Error;
}

/**
 * Takes all of a line's keys, in rounds. A round queues for the lowest key that is lacking and only
 * tries those above it. None above a missed one is kept, so acquisitions cannot wait in a circle.
 */
export class Acquisition implements ClaimListener, Link<Acquisition> {
  previous: Acquisition | undefined;
  next: Acquisition | undefined;
  /** By key index. Between rounds it has no gaps. */
  private readonly leases: Lease[] = [];
  private round!: [Claim, ...Claim[]];
  private unansweredTries = 0;

  constructor(
    private readonly line: Line,
    readonly plan: Plan,
  ) {
    this.startRound(line.keys.length);
  }

  cancel(): void {
    for (const claim of this.round) claim.cancel();
    this.releaseFrom(0);
  }

  granted(claim: Claim, grant: Granted, sentAt: number, now: number): void {
    const { line, leases } = this;
    leases[claim.keyIndex] = new Lease(line.gateway, this, claim.ticket, grant, sentAt);
    if (!this.endsRound(claim) || this.backOff()) return;
    if (leases.length < line.keys.length) this.startRound(this.round.length * GROWTH);
    // A copy has no spare room, which matters when many locks are held.
    else line.acquired(this, leases.slice(), now);
  }

  missed(claim: Claim): void {
    if (this.endsRound(claim)) this.backOff();
  }

  /** Whoever has let go of this key has often let go of the next ones too. */
  calledUp(claim: Claim): void {
    if (this.round.length > 1) return;
    claim.miss = undefined;
    this.widenRound(GROWTH);
  }

  /** A key was lost before the others were won. */
  lost(loss: Loss): void {
    this.cancel();
    this.stumble({ key: loss.key, answer: new Error(loss.reason) }, this.line.keys.length);
  }

  private startRound(width: number): void {
    this.unansweredTries = 0;
    this.round = [this.claim(this.leases.length, this.plan.wait > 0)];
    this.widenRound(width);
  }

  private widenRound(width: number): void {
    const from = this.round[0].keyIndex;
    for (let index = from + 1; index < Math.min(from + width, this.line.keys.length); index++) {
      this.round.push(this.claim(index, false));
      this.unansweredTries++;
    }
  }

  private claim(index: number, queues: boolean): Claim {
    const { gateway, keys } = this.line;
    return new Claim(gateway, this, gateway.newTicket(keys[index]!, this.plan), index, queues);
  }

  private endsRound(answered: Claim): boolean {
    const lowest = this.round[0];
    if (answered !== lowest) this.unansweredTries--;
    return this.unansweredTries === 0 && (!lowest.active || lowest.miss !== undefined);
  }

  /** Falls back to waiting for the lowest key that the round missed, if there is one. */
  private backOff(): boolean {
    const claim = this.round.find(({ miss }) => miss);
    if (!claim) return false;
    const obstacle = { key: this.line.keys[claim.keyIndex]!, answer: claim.miss! };
    this.releaseFrom(claim.keyIndex);
    this.round = [claim];
    if (claim.active) this.line.obstructed(obstacle);
    else this.stumble(obstacle, 1);
    return true;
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
