import type { Ticket } from '../contract/index.js';
import type { AlarmClock } from './alarm-clock.js';

/** How long to leave a failing store alone. A store that reconnects cuts it short with a nudge. */
export function retryDelay(failures: number, ttl: number): number {
  return Math.min(10 * 2 ** failures, 500, ttl / 10);
}

/** A release that the store has not confirmed. */
export interface OwedRelease {
  readonly ticket: Ticket;
  /** After this the ticket must have expired. */
  readonly giveUpAt: number;
  /** Calls back with whether the store answered. */
  send(done: (answered: boolean) => void): void;
}

/** Every call that fails in an outage owes a release. One is retried until the store is back. */
export class OwedReleases {
  private owed: OwedRelease[] = [];
  private failures = 0;
  private armed = false;

  constructor(private readonly clock: AlarmClock) {}

  add(release: OwedRelease): void {
    this.owed.push(release);
    if (this.armed) return;
    this.armed = true;
    this.clock.after(retryDelay(this.failures++, release.ticket.ttl), () => this.probe());
  }

  private probe(): void {
    const now = performance.now();
    this.armed = false;
    this.owed = this.owed.filter(({ giveUpAt }) => giveUpAt > now);
    const first = this.owed.shift();
    if (!first) this.failures = 0;
    first?.send((answered) => {
      if (!answered) return this.add(first);
      this.failures = 0;
      for (const next of this.owed.splice(0)) next.send((ok) => ok || this.add(next));
    });
  }
}
