import { printable } from '../../../../contract/index.js';
import type { Absentee, HoldOff } from './hold-off.js';

/** Those who answer within this many milliseconds were not worth a line. */
const LATE = 700;
const MOST_NAMED = 5;

const UNKNOWN_HOLDERS = 'holders that cannot be asked, because Redis refuses pub/sub';

function nameAwaited(awaited: readonly Absentee[]): string {
  if (awaited.some(({ instanceId }) => instanceId === '')) return UNKNOWN_HOLDERS;
  const names = awaited
    .slice(0, MOST_NAMED)
    .map(({ instanceId, about }) => printable(`instance ${instanceId} (${about})`));
  const more = awaited.length - names.length;
  return names.join(', ') + (more > 0 ? ` and ${more} more` : '');
}

/** Whom a lock with this `ttl` waits for, and until when. */
export function describeWait(holdOff: HoldOff, ttl: number, now: number): string {
  const end = new Date(Date.now() + holdOff.endsAt(ttl) - now).toISOString();
  return `waits for ${nameAwaited(holdOff.awaited(ttl, now))}, until ${end} at the latest`;
}

/** Says when a recovery starts, whom it waits for, and when it ends. */
export class RecoveryLog {
  private startedAt: number | undefined;
  private hasNamed = false;

  constructor(
    private readonly serverName: () => string,
    private readonly log: (message: string) => void,
  ) {}

  started(now: number): void {
    this.startedAt = now;
    this.hasNamed = false;
    this.write('has started: it was restarted, replaced or flushed, and may have forgotten locks');
  }

  /** A first start on an empty server is no recovery, unless it turns out to have holders. */
  waiting(holdOff: HoldOff, ttl: number, now: number): void {
    if (this.hasNamed || now < Math.max(holdOff.openedAt + LATE, holdOff.settlesAt)) return;
    if (this.startedAt === undefined) this.started(now);
    this.hasNamed = true;
    this.write(describeWait(holdOff, ttl, now));
  }

  ended(now: number): void {
    if (this.startedAt === undefined) return;
    this.write(
      `has ended after ${Math.round(now - this.startedAt)} ms, and locks are granted again`,
    );
    this.startedAt = undefined;
    this.hasNamed = false;
  }

  private write(text: string): void {
    this.log(`Recovery on Redis at ${this.serverName()} ${text}`);
  }
}
