import { TOKENS_PER_GRANT, type Ticket } from '../contract/index.js';
import type { Alarm } from './alarm-clock.js';
import type { Lease, Loss, Verdict } from './lease.js';
import type { Line } from './line.js';
import { askAll, LockHandle, type Tenure } from './lock-handle.js';
import type { Call } from './waiter.js';

/** A lock is passed on locally only this soon after the grant, so other instances get theirs. */
const TURN_LENGTH = 10;

/** One grant from the store, which a few callers of a line may hold one after the other. */
export class Turn implements Tenure {
  private endsAt = performance.now() + TURN_LENGTH;
  private holder: LockHandle | undefined;
  private seated = 0;
  private over = false;
  /** Callers who passed the lock on, and have yet to hear that it was still theirs. */
  private unconfirmed: { verdicts: Verdict[]; alarm: Alarm } | undefined;

  constructor(
    private readonly line: Line,
    private readonly leases: readonly Lease[],
  ) {
    for (const lease of leases) lease.listener = this;
  }

  seat(call: Call): LockHandle {
    return (this.holder = new LockHandle(call, this, this.seated++, this.line.lines.holders));
  }

  ticketAt(keyIndex: number): Ticket {
    return this.leases[keyIndex]!.ticket;
  }

  tokenAt(keyIndex: number): number {
    return this.leases[keyIndex]!.fencingToken;
  }

  check(now: number): void {
    for (const lease of this.leases) lease.check(now);
  }

  lost(loss: Loss): void {
    // First, because an abort listener may release, which must not pass a lost lock on.
    this.endsAt = 0;
    for (const lease of this.leases) lease.abandon();
    this.holder?.lose(loss);
    this.end();
  }

  waiveHoldAtLeast(): void {
    for (const lease of this.leases) lease.waiveHoldAtLeast();
  }

  confirm(verdict: Verdict): void {
    askAll(this.leases, (lease, reply) => lease.confirm(reply), verdict);
  }

  leave(verdict: Verdict): void {
    this.holder = undefined;
    if (this.mayPassOn()) {
      this.confirmLater(verdict);
      this.line.seatFirst(this);
    } else {
      askAll(this.leases, (lease, reply) => lease.release(reply), this.withUnconfirmed(verdict));
      this.end();
    }
  }

  private mayPassOn(): boolean {
    // The ticket names its holder, so it passes only to the same method.
    if (this.line.waiters.first?.call.plan.about !== this.ticketAt(0).about) return false;
    return this.seated < TOKENS_PER_GRANT && performance.now() < this.endsAt;
  }

  /** The release confirms them all, unless a later holder outstays the turn. */
  private confirmLater(verdict: Verdict): void {
    this.unconfirmed ??= {
      verdicts: [],
      alarm: this.line.gateway.clock.after(this.endsAt - performance.now(), () =>
        this.confirm(this.withUnconfirmed(() => {})),
      ),
    };
    this.unconfirmed.verdicts.push(verdict);
  }

  private withUnconfirmed(last: Verdict): Verdict {
    if (!this.unconfirmed) return last;
    const { verdicts, alarm } = this.unconfirmed;
    this.unconfirmed = undefined;
    this.line.gateway.clock.clear(alarm);
    return (loss) => {
      for (const verdict of verdicts) verdict(loss);
      last(loss);
    };
  }

  private end(): void {
    if (this.over) return;
    this.over = true;
    this.line.turnEnded();
  }
}
