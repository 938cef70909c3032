import { TOKENS_PER_GRANT } from '../../contract/index.js';
import type { Alarm, AlarmClock } from '../../timing/alarm-clock.js';
import { confirmAll, renewTicket, type OnConfirmed } from '../tickets/loss.js';
import type { Ticket } from '../tickets/ticket.js';
import type { Line } from './line.js';

/** A lock is passed on locally only this soon after the grant, so other instances get theirs. */
export const TURN_LENGTH = 10;
/** Time for the last holder of a turn to finish, whose release then confirms those before it. */
const OVERTIME = 5;

/**
 * A line's short time with a busy key, in which a few waiters hold the same tickets one after the
 * other. A caller who passes the lock on resolves only when the store confirms that it was held.
 */
export class Turn implements Alarm {
  heapIndex = -1;
  private isOver = false;
  /** Callers who have passed the lock on, and have yet to hear that it was still theirs. */
  private readonly unconfirmed: OnConfirmed[] = [];

  constructor(
    private readonly clock: AlarmClock,
    private readonly line: Line,
    private readonly tickets: readonly Ticket[],
    private readonly since: number,
    private readonly grantedAt: number,
  ) {
    clock.set(this, grantedAt + TURN_LENGTH + OVERTIME);
  }

  /** Gives the lock to the next waiter if it may have it. */
  passOn(done: OnConfirmed, now: number): boolean {
    const { line, tickets } = this;
    const isOpen = !this.isOver && this.unconfirmed.length + 1 < TOKENS_PER_GRANT;
    const next = isOpen && now < this.grantedAt + TURN_LENGTH && line.nextFor(this.since);
    // The ticket names its holder, so it passes only to the same method.
    if (!next || next.about !== tickets[0]!.about) return false;
    this.unconfirmed.push(done);
    for (const ticket of tickets) ticket.token++;
    line.leave(next);
    line.admit(next, tickets, this, now);
    return true;
  }

  /** The holder outstays the turn. The next waiter takes a place where other instances see it. */
  ring(): void {
    this.end();
  }

  /** A release that is under way confirms the earlier holders. Otherwise a renewal does. */
  end(): void {
    if (this.isOver) return;
    const { tickets, unconfirmed } = this;
    this.isOver = true;
    this.clock.clear(this);
    if (unconfirmed.length > 0) {
      confirmAll(tickets, renewTicket, (loss) =>
        unconfirmed.splice(0).forEach((done) => done(loss)),
      );
    }
    this.line.turnEnded();
  }
}
