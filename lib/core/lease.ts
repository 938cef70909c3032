import type { Granted, Ticket } from '../contract/index.js';
import type { Alarm } from './alarm-clock.js';
import type { Keeper } from './keepers.js';
import { retryDelay } from './retries.js';
import type { StoreGateway } from './store-gateway.js';

/** Why a lock is no longer held. */
export interface Loss {
  readonly key: string;
  readonly reason: string;
  readonly cause?: unknown;
}

/** Hears whether the lock was held all along. No loss also stands for "the store did not say". */
export type Verdict = (loss?: Loss) => void;

/** The last tenth of a lease is left for clock drift and for a timer that fires late. */
export const deadlineOf = (sentAt: number, validFor: number): number => sentAt + validFor * 0.9;

/** A granted ticket and its watchdog. The deadline passes without needing any reply. */
export class Lease implements Alarm, Keeper {
  previous: Keeper | undefined;
  next: Keeper | undefined;
  heapIndex = -1;
  readonly fencingToken: number;
  private state: 'held' | 'lost' | 'released' = 'held';
  private deadline = 0;
  private keepUntil: number;
  private failures = 0;
  private lastError: Error | undefined;
  /** Set if the store itself said that the ticket no longer holds. */
  private denial: Loss | undefined;
  /** While the release is under way, those who wait for its answer. */
  private awaitingRelease: Verdict[] | undefined;

  constructor(
    private readonly gateway: StoreGateway,
    public listener: { lost(loss: Loss): void },
    readonly ticket: Ticket,
    grant: Granted,
    sentAt: number,
  ) {
    this.fencingToken = grant.fencingToken;
    this.keepUntil = ticket.holdAtLeast && performance.now() + ticket.holdAtLeast;
    gateway.keepers.add(this);
    this.extend(sentAt, grant.validFor);
  }

  /** Reports the loss if the deadline has passed, even if no timer has had a chance to fire. */
  check(now: number): void {
    if (this.state !== 'held' || now < this.deadline) return;
    const why = this.lastError?.message ?? 'the store was silent or the process was paused';
    this.lose(this.loss(`its lease ran out before it could be renewed (${why})`, this.lastError));
  }

  ring(): void {
    const now = performance.now();
    if (this.state === 'held') {
      this.check(now);
      this.nudge();
    } else if (now < this.keepUntil) {
      this.gateway.clock.set(this, this.keepUntil);
    } else {
      // Some stores would keep a ticket that nobody renews, or the record of one that has expired.
      this.release();
    }
  }

  nudge(): void {
    if (this.state === 'held') this.confirm();
  }

  /** Renews now. An answer of "held" also proves that nobody broke the lock before this call. */
  confirm(verdict?: Verdict): void {
    if (this.state !== 'held') return this.judge(verdict);
    this.gateway.clock.set(this, this.deadline);
    this.gateway.renew(this.ticket, (answer, sentAt) => {
      this.check(performance.now());
      if (this.state === 'held') this.renewed(answer, sentAt);
      else if (answer === false && this.state === 'lost') this.deny();
      // After a release, "gone" may only mean that the release got there first.
      if (answer === false) this.judge(verdict);
      else verdict?.();
    });
  }

  /** Stops renewing. The ticket is returned when the work or the lease ends. */
  abandon(): void {
    if (this.state !== 'held') return;
    this.state = 'lost';
    this.gateway.clock.set(this, this.ticket.ttl / 10 + this.deadline);
  }

  /** Lets the release free the key even though `holdAtLeast` has not passed. */
  waiveHoldAtLeast(): void {
    this.keepUntil = 0;
  }

  release(verdict?: Verdict): void {
    const { gateway, ticket } = this;
    const first = this.state !== 'released';
    if (!first && (verdict || this.keepUntil === 0)) return this.judge(verdict);
    this.state = 'released';
    if (this.keepUntil && performance.now() < this.keepUntil) {
      gateway.clock.set(this, this.keepUntil);
    } else {
      this.keepUntil = 0;
      gateway.clock.clear(this);
      gateway.keepers.remove(this);
    }
    if (!first) return gateway.release(ticket);
    const verdicts = (this.awaitingRelease = verdict ? [verdict] : []);
    gateway.release(ticket, this.keepUntil, (answer) => {
      if (answer === false) this.deny();
      this.awaitingRelease = undefined;
      for (const waiting of verdicts) waiting(this.denial);
    });
  }

  private judge(verdict?: Verdict): void {
    if (verdict && this.awaitingRelease) this.awaitingRelease.push(verdict);
    else verdict?.(this.denial);
  }

  private renewed(answer: number | false | Error, sentAt: number): void {
    if (answer === false) return this.lose(this.deny());
    if (!(answer instanceof Error)) return this.extend(sentAt, answer);
    this.lastError = answer;
    const retryAt = performance.now() + retryDelay(this.failures++, this.ticket.ttl);
    this.gateway.clock.set(this, Math.min(retryAt, this.deadline));
  }

  private extend(sentAt: number, validFor: number): void {
    this.failures = 0;
    this.lastError = undefined;
    this.deadline = Math.max(this.deadline, deadlineOf(sentAt, validFor));
    // Renewals are moved forward onto a grid, so that many leases share one batch.
    const period = Math.min(validFor, this.ticket.ttl) / 3;
    const due = sentAt + period;
    this.gateway.clock.set(this, due - (due % (period / 16)));
  }

  private deny(): Loss {
    return (this.denial ??= this.loss(
      'it expired, or was broken, evicted or forgotten in the store',
    ));
  }

  private lose(loss: Loss): void {
    this.abandon();
    this.listener.lost(loss);
  }

  private loss(reason: string, cause?: unknown): Loss {
    return { key: this.ticket.key.slice(this.gateway.prefix.length), reason, cause };
  }
}
