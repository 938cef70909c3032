import type { Ticket } from '../../contract/index.js';
import type { Alarm, AlarmClock } from '../../timing/alarm-clock.js';
import { backOff } from '../../timing/back-off.js';

/** How long to leave a failing store alone. A store that reconnects cuts it short with a nudge. */
export function retryDelay(failures: number, ttl: number): number {
  return backOff(failures, 10, Math.min(500, ttl / 10));
}

/** A release that the store has not confirmed. */
export interface OwedRelease {
  readonly ticket: Ticket;
  /** After this the ticket must have expired. */
  readonly giveUpAt: number;
  /** Calls back with whether the store answered. */
  send(done: (answered: boolean) => void): void;
}

/**
 * Every call that fails in an outage owes the store a release. Only one of them is tried again and
 * again, and the others follow when it gets through.
 */
export class OwedReleases {
  private owed: OwedRelease[] = [];
  private failures = 0;
  private nextTry: Alarm | undefined;

  constructor(private readonly clock: AlarmClock) {}

  add(release: OwedRelease): void {
    this.owed.push(release);
    this.nextTry ??= this.clock.after(retryDelay(this.failures++, release.ticket.ttl), () =>
      this.tryOne(),
    );
  }

  /** Leaves the tickets to expire. */
  forget(): void {
    this.owed = [];
    this.clock.clear(this.nextTry);
    this.nextTry = undefined;
  }

  private tryOne(): void {
    const now = this.clock.now();
    this.nextTry = undefined;
    this.owed = this.owed.filter(({ giveUpAt }) => giveUpAt > now);
    const first = this.owed.shift();
    if (!first) this.failures = 0;
    first?.send((answered) => {
      if (answered) this.sendAll();
      else this.add(first);
    });
  }

  private sendAll(): void {
    this.failures = 0;
    for (const release of this.owed.splice(0)) {
      release.send((answered) => {
        if (!answered) this.add(release);
      });
    }
  }
}
