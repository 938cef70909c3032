import { LockLostError } from '../../contract/index.js';
import type { Linked } from '../../structures/linked-list.js';
import type { Alarm } from '../../timing/alarm-clock.js';
import type { Signal } from '../../timing/on-abort.js';
import type { Locker } from '../locker.js';
import type { Nesting } from '../nesting/nesting.js';
import type { Scope } from '../nesting/scope.js';
import type { Miss } from '../tickets/bid.js';
import { detachTickets, requireDetach } from '../tickets/detaching.js';
import { confirmAll, releaseTicket, renewTicket } from '../tickets/loss.js';
import type { Loss, OnConfirmed } from '../tickets/loss.js';
import type { Ticket } from '../tickets/ticket.js';
import type { Turn } from '../waiting/turn.js';
import type { Waiter } from '../waiting/waiter.js';
import type { CallSite } from './call-site.js';
import { PublicLock } from './public-lock.js';
import type { Settings } from './settings.js';

const NO_TICKETS: readonly Ticket[] = [];

/** One request for a lock by the user's code, from its start to its release. */
export class Call implements Linked<Call> {
  previous: Call | undefined = undefined;
  next: Call | undefined = undefined;
  /** A call that has `ended` may still turn out to have been lost. */
  state: 'waiting' | 'held' | 'lost' | 'ended' = 'waiting';
  /** One for each key, once it holds. A nested call has those of the calls that it stands on. */
  tickets = NO_TICKETS;
  grantedAt = -Infinity;
  loss: LockLostError | undefined = undefined;
  /** Whether the library runs the work, and so knows that a release will come. */
  runsWork = false;
  /** Whether it has had an `acquired` event. A nested call takes nothing, so it has none. */
  isAnnounced = false;
  // The rest is set only for calls that meet others, or whose work asks for it.
  waiter: Waiter | undefined = undefined;
  /** What was last in its way. */
  miss: Miss | undefined = undefined;
  /** Set while it is alone with its keys, and later calls find it by this. */
  lineId: string | undefined = undefined;
  turn: Turn | undefined = undefined;
  nesting: Nesting | undefined = undefined;
  /** The calls that stand on this one. They share its loss and its interruption. */
  nested: Set<Call> | undefined = undefined;
  site: CallSite | undefined = undefined;
  private publicLock: PublicLock | undefined = undefined;
  private interruption: string | undefined = undefined;
  private maxHoldAlarm: Alarm | undefined = undefined;
  private ending: Promise<void> | undefined = undefined;
  /** This call, and each nested call or scope that keeps its lock. The last to go releases it. */
  private users = 1;

  constructor(
    readonly locker: Locker,
    readonly keys: readonly string[],
    readonly settings: Settings,
    readonly signal: Signal | undefined,
    /** The running call that made this one. */
    public caller: Call | undefined,
    /** The transactions that it was made in, innermost first. */
    readonly scopes: readonly Scope[],
    readonly startedAt: number,
  ) {}

  get waitEndsAt(): number {
    return this.startedAt + this.settings.wait;
  }

  /** What users see of it. */
  get lock(): PublicLock {
    return (this.publicLock ??= new PublicLock(this));
  }

  get held(): boolean {
    return this.heldAt(this.locker.clock.now());
  }

  /** Notices a lease that has run out, even if no timer has had a chance to fire. */
  heldAt(now: number): boolean {
    if (this.users > 0) for (const ticket of this.tickets) ticket.check(now);
    return this.state === 'held';
  }

  /**
   * The nearest caller that has not ended. Those that have are cut out on the way, or a method that
   * schedules itself again would keep all of its past runs alive.
   */
  runningCaller(): Call | undefined {
    while (this.caller?.state === 'ended') this.caller = this.caller.caller;
    return this.caller;
  }

  /** The call has got its lock. */
  hold(tickets: readonly Ticket[], now: number): void {
    this.state = this.loss ? 'lost' : 'held';
    this.tickets = tickets;
    this.grantedAt = now;
    if (!this.nesting) for (const ticket of tickets) ticket.holder = this;
    const { maxHold } = this.settings;
    if (maxHold === Infinity) return;
    this.maxHoldAlarm = this.locker.clock.after(maxHold, () =>
      this.giveUp(`it was held for longer than maxHold (${maxHold} ms)`),
    );
  }

  /** The call is over. It never rejects; afterwards `loss` tells how it went. */
  end(): Promise<void> {
    if (this.state === 'ended') return this.ending ?? Promise.resolve();
    this.state = 'ended';
    return (this.ending = new Promise((resolve) => this.removeUser(resolve as OnConfirmed)));
  }

  /** Ends a call whose work never started, so `holdAtLeast` has nothing to protect. */
  cancel(): Promise<void> {
    if (this.state !== 'ended' && this.settings.holdAtLeast > 0)
      for (const ticket of this.tickets) ticket.keepUntil = 0;
    return this.end();
  }

  /** Keeps the lock beyond the call's own end, until `removeUser`. */
  addUser(): void {
    if (this.users === 0)
      throw this.lostError({ key: this.keys[0]!, reason: 'it has been released' });
    this.users++;
  }

  addNested(call: Call): void {
    (this.nested ??= new Set()).add(call);
    if (this.loss) call.lose({ key: this.loss.key, reason: 'its caller had lost it' });
    else if (this.interruption) call.interrupt(this.interruption);
  }

  /** Ends the call with no release, because its tickets go on for a nested call or a receipt. */
  leaveTickets(): void {
    this.state = 'ended';
    this.users--;
  }

  /** Calls back once the store has said whether the tickets that the user had were held until now. */
  removeUser(done: OnConfirmed, had = this.tickets): void {
    const { locker, tickets, turn } = this;
    const now = locker.clock.now();
    this.heldAt(now);
    const isLast = --this.users === 0;
    const conclude: OnConfirmed = (loss) => {
      if (loss) this.lose(loss);
      if (isLast) locker.forget(this);
      done(loss);
    };
    if (!isLast) return confirmAll(had, renewTicket, conclude);
    if (this.maxHoldAlarm) locker.clock.clear(this.maxHoldAlarm);
    if (this.nesting) return this.nesting.leave(conclude);
    if (turn?.passOn(conclude, now)) return;
    if (tickets.length === 1) tickets[0]!.release(conclude, now);
    else confirmAll(tickets, releaseTicket, conclude);
    this.stepAside();
  }

  async detach(keepFor: number): Promise<string> {
    const { locker, settings } = this;
    this.lock.assertHeld();
    if (settings.limit > 1 || settings.holdAtLeast > 0) {
      throw new TypeError('detach: only an exclusive lock without holdAtLeast can be detached');
    }
    if (this.nesting || this.users > 1) {
      throw new TypeError(
        'detach: a transaction or a re-entrant call also uses this lock; take it with acquire()',
      );
    }
    requireDetach(locker.gateway);
    this.leaveTickets();
    locker.clock.clear(this.maxHoldAlarm);
    const receipt = detachTickets(this, keepFor);
    confirmAll(this.tickets, renewTicket, (loss) => {
      if (loss) this.lose(loss);
      locker.forget(this);
    });
    this.stepAside();
    return receipt;
  }

  /** The next local caller must get the lock through the store, and not from this one. */
  stepAside(): void {
    if (this.lineId !== undefined) this.locker.lines.delete(this.lineId);
    this.lineId = undefined;
    this.turn?.end();
  }

  /** Asks the work to stop, while the lock stays held until it has. */
  interrupt(reason: string): void {
    if (this.interruption) return;
    this.interruption = reason;
    PublicLock.abort(this.lock, this.lostError({ key: this.keys[0]!, reason }));
    this.nested?.forEach((call) => call.interrupt(reason));
  }

  /** Stops renewing, so that this call and all others on the same tickets are lost. */
  giveUp(reason: string): void {
    const loss = { key: this.keys[0]!, reason };
    if (this.users === 0) return;
    // First, while the tickets can still be renewed, which confirms the earlier holders of a turn.
    for (const { holder } of this.tickets) holder?.stepAside?.();
    for (const ticket of this.tickets) ticket.lose(loss);
  }

  lose(loss: Loss): void {
    if (this.loss) return;
    const { locker, publicLock } = this;
    const error = (this.loss = this.lostError(loss));
    if (this.state === 'waiting') return;
    if (this.state === 'held') this.state = 'lost';
    locker.clock.clear(this.maxHoldAlarm);
    // First, because an abort listener may release, which must not pass a lost lock on.
    for (const ticket of this.tickets) if (ticket.holder === this) ticket.abandon();
    this.stepAside();
    this.nested?.forEach((call) => call.lose(loss));
    // The news may have come in a batch that another caller began, and so in that one's context.
    if (publicLock) locker.clock.outsideCallers(() => PublicLock.abort(publicLock, error));
    locker.forget(this);
  }

  private lostError({ key, reason, cause }: Loss): LockLostError {
    return new LockLostError(key, reason, cause, this.settings.name);
  }
}
