import { StoreRefusedError, type Granted, type Ticket, type Waiting } from '../contract/index.js';
import type { Alarm } from './alarm-clock.js';
import type { Keeper } from './keepers.js';
import { deadlineOf } from './lease.js';
import { retryDelay } from './retries.js';
import type { StoreGateway } from './store-gateway.js';

export interface ClaimListener {
  granted(claim: Claim, grant: Granted, sentAt: number, now: number): void;
  /** If the claim is no longer `active`, this was its last word. */
  missed(claim: Claim): void;
  /** The store has hinted that it is the claim's turn, and is being asked. */
  calledUp(claim: Claim): void;
}

/** The one waiting loop: asks for a ticket until it holds, or just once if it may not queue. */
export class Claim implements Keeper {
  previous: Keeper | undefined;
  next: Keeper | undefined;
  active = true;
  /** Why it does not hold, as far as is known. */
  miss: Waiting | Error | undefined;
  private asking = false;
  private nudged = false;
  private failures = 0;
  private retry: Alarm | undefined;

  constructor(
    private readonly gateway: StoreGateway,
    private readonly listener: ClaimListener,
    readonly ticket: Ticket,
    readonly keyIndex: number,
    readonly queues: boolean,
  ) {
    gateway.keepers.add(this);
    this.ask();
  }

  nudge(): void {
    // The answer on its way may have been written before the lock came free.
    if (this.asking) return void (this.nudged = true);
    this.ask();
    this.listener.calledUp(this);
  }

  cancel(): void {
    if (!this.active) return;
    this.stop();
    this.gateway.release(this.ticket);
  }

  private ask(): void {
    this.gateway.clock.clear(this.retry);
    this.asking = true;
    this.nudged = false;
    this.gateway.claim(this, (answer, sentAt) => this.answered(answer, sentAt));
  }

  private answered(answer: Granted | Waiting | Error, sentAt: number): void {
    this.asking = false;
    if (!this.active) return;
    if (answer instanceof Error) return this.failed(answer);
    if (!answer.held) {
      this.failures = 0;
      if (this.queues) this.askAgain(answer.retryIn);
      else this.stop();
      return this.missed(answer);
    }
    const now = performance.now();
    if (now >= deadlineOf(sentAt, answer.validFor)) {
      return this.failed(new Error(`the answer took longer than the ttl of ${this.ticket.ttl} ms`));
    }
    this.miss = undefined;
    this.stop();
    this.listener.granted(this, answer, sentAt, now);
  }

  private failed(error: Error): void {
    if (!this.queues || error instanceof StoreRefusedError) this.cancel();
    else this.askAgain(retryDelay(this.failures++, this.ticket.ttl));
    this.missed(error);
  }

  private missed(miss: Waiting | Error): void {
    this.miss = miss;
    this.listener.missed(this);
  }

  private askAgain(delay: number): void {
    if (this.nudged) this.ask();
    else this.retry = this.gateway.clock.after(delay, () => this.ask());
  }

  private stop(): void {
    this.active = false;
    this.gateway.clock.clear(this.retry);
    this.gateway.keepers.remove(this);
  }
}
