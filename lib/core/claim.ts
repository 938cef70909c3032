import { StoreRefusedError, type Granted, type Ticket, type Waiting } from '../contract/index.js';
import type { Alarm } from './alarm-clock.js';
import { deadlineOf } from './lease.js';
import { retryDelay } from './retries.js';
import type { StoreGateway, TicketKeeper } from './store-gateway.js';

export interface ClaimListener {
  granted(claim: Claim, grant: Granted, sentAt: number): void;
  /** If the claim is no longer `active`, this was its last word. */
  missed(claim: Claim, answer: Waiting | Error): void;
}

/** The one waiting loop: asks for a ticket until it holds, or just once if it may not queue. */
export class Claim implements TicketKeeper {
  active = true;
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
    gateway.keepers.set(ticket.owner, this);
    this.ask();
  }

  nudge(): void {
    // The answer on its way may have been written before the lock came free.
    if (this.asking) this.nudged = true;
    else this.ask();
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
    this.gateway.claim(this.ticket, this.queues, (answer, sentAt) => this.answered(answer, sentAt));
  }

  private answered(answer: Granted | Waiting | Error, sentAt: number): void {
    this.asking = false;
    if (!this.active) return;
    if (answer instanceof Error) return this.failed(answer);
    if (!answer.held) {
      this.failures = 0;
      if (this.queues) this.askAgain(answer.retryIn);
      else this.stop();
      this.listener.missed(this, answer);
    } else if (performance.now() < deadlineOf(sentAt, answer.validFor)) {
      this.active = false;
      this.listener.granted(this, answer, sentAt);
    } else {
      this.failed(new Error(`the answer took longer than the ttl of ${this.ticket.ttl} ms`));
    }
  }

  private failed(error: Error): void {
    if (!this.queues || error instanceof StoreRefusedError) this.cancel();
    else this.askAgain(retryDelay(this.failures++, this.ticket.ttl));
    this.listener.missed(this, error);
  }

  private askAgain(delay: number): void {
    if (this.nudged) this.ask();
    else this.retry = this.gateway.clock.after(delay, () => this.ask());
  }

  private stop(): void {
    this.active = false;
    this.gateway.clock.clear(this.retry);
    this.gateway.keepers.delete(this.ticket.owner);
  }
}
