import { TOKENS_PER_GRANT, type Ticket } from '../contract/index.js';
import type { Expiring } from './expiries.js';
import type { Lease, Loss, Verdict } from './lease.js';
import type { Line } from './line.js';
import { askAll, LockHandle, type Tenure } from './lock-handle.js';
import type { Call } from './waiter.js';

/** A lock is passed on locally only this soon after the grant, so other instances get theirs. */
const TURN_LENGTH = 10;
/** Time for the last holder of a turn to finish, whose release then confirms those before it. */
const OVERTIME = 5;

/** One grant from the store, which a few callers of a line may hold one after the other. */
export class Turn implements Tenure, Expiring {
  readonly expiresAt: number;
  nextToExpire: Expiring | undefined;
  private holder: LockHandle | undefined;
  private seated = 0;
  /** Callers who passed the lock on, and have yet to hear that it was still theirs. */
  private unconfirmed: Verdict[] | undefined;

  constructor(
    /** Set for as long as the line waits for this turn. */
    private line: Line | undefined,
    private readonly leases: readonly Lease[],
    grantedAt: number,
  ) {
    this.expiresAt = grantedAt + TURN_LENGTH + OVERTIME;
    for (const lease of leases) lease.listener = this;
    line!.lines.turns.add(this);
  }

  get over(): boolean {
    return !this.line && !this.unconfirmed;
  }

  seat(call: Call): LockHandle {
    return (this.holder = new LockHandle(call, this, this.seated++, this.line!.lines.holders));
  }

  /** The holder outstays the turn, so those before it cannot wait for the release. */
  expire(): void {
    if (this.unconfirmed) this.confirm(this.withUnconfirmed(() => {}));
    // A lock that is held for long need not keep an empty line in memory.
    if (this.line?.waiters.size === 0) this.end();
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
    this.seated = TOKENS_PER_GRANT;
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
      (this.unconfirmed ??= []).push(verdict);
      this.line!.seatFirst(this);
    } else {
      askAll(this.leases, (lease, reply) => lease.release(reply), this.withUnconfirmed(verdict));
      this.end();
    }
  }

  private mayPassOn(): boolean {
    // The ticket names its holder, so it passes only to the same method.
    if (this.line?.waiters.first?.call.plan.about !== this.ticketAt(0).about) return false;
    return this.seated < TOKENS_PER_GRANT && performance.now() < this.expiresAt - OVERTIME;
  }

  private withUnconfirmed(last: Verdict): Verdict {
    const verdicts = this.unconfirmed;
    if (!verdicts) return last;
    this.unconfirmed = undefined;
    return (loss) => {
      for (const verdict of verdicts) verdict(loss);
      last(loss);
    };
  }

  private end(): void {
    const { line } = this;
    this.line = undefined;
    line?.turnEnded();
  }
}
