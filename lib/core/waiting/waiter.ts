import type { Linked } from '../../structures/linked-list.js';
import type { Alarm } from '../../timing/alarm-clock.js';
import { onAbort } from '../../timing/on-abort.js';
import type { Call } from '../calls/call.js';
import type { Bid, Bidder, Miss } from '../tickets/bid.js';
import type { Timed } from '../tickets/request.js';
import { Ticket } from '../tickets/ticket.js';
import { KeyList } from './key-list.js';
import type { Line } from './line.js';

/** After this many milliseconds, a wait may be a deadlock, or worth a line in the log. */
const LONG_WAIT = 50;

export const ABORTED = new Error('the caller has given up');
const OVERLOADED = new Error('this instance has more calls than the store can serve');
const NOT_SERVED = new Error(`the store is silent, or ${OVERLOADED.message}`);

type WaiterState =
  /** Its first claim is under way, which has a time-out of its own. So it needs no alarm yet. */
  | 'claiming'
  | 'waiting'
  /** It has waited for `LONG_WAIT`. */
  | 'waiting long'
  /** Its wait is over, but it is not refused before something is known to be in its way. */
  | 'overdue'
  | 'over';

/** A call's wait. It ends with nothing if the call may go on, and otherwise with a miss. */
export class Waiter implements Bidder, Alarm, Linked<Waiter> {
  previous: Waiter | undefined = undefined;
  next: Waiter | undefined = undefined;
  heapIndex = -1;
  state: WaiterState = 'claiming';
  /** Its place in the store. It has none at the back of a line, or if its own side has the key. */
  bid: Bid | undefined = undefined;
  line: Line | undefined = undefined;
  readonly about: string;
  private readonly stopListening: (() => void) | undefined;
  private overtime: Timed | undefined = undefined;

  constructor(
    readonly call: Call,
    private readonly resolve: (miss: Miss | undefined) => void,
  ) {
    this.about = call.settings.about;
    call.waiter = this;
    this.stopListening = call.signal && onAbort(call.signal, () => this.fail(ABORTED));
  }

  /** What keeps it out, unless the store has yet to say. */
  get miss(): Miss | undefined {
    return (this.bid ?? this.line ?? this.call).miss;
  }

  /** Asks the store for the call's keys. */
  claim(now: number, isInDemand: boolean): void {
    const { keys, settings, locker } = this.call;
    if (keys.length === 1) {
      const ticket = (this.bid = new Ticket(locker.gateway, keys[0]!, settings, now));
      ticket.claim(this, settings.wait > 0, now);
      if (ticket.request!.state === 'sent') return;
    } else {
      const list = (this.bid = new KeyList(locker.gateway, keys, settings, now, this));
      list.start(settings.lineName !== undefined && !settings.isFair && !isInDemand);
    }
    this.startWaiting();
  }

  startWaiting(): void {
    if (this.state !== 'claiming') return;
    const { startedAt, settings, locker } = this.call;
    this.state = 'waiting';
    locker.clock.set(this, startedAt + Math.min(settings.wait, LONG_WAIT));
  }

  granted(bid: Bid, tickets: readonly Ticket[], now: number): void {
    this.bid = undefined;
    if (this.line) return this.line.granted(this, bid, tickets, now);
    this.call.hold(tickets, now);
    this.end(undefined);
  }

  missed(bid: Bid, miss: Miss): void {
    const { call } = this;
    call.miss = miss;
    this.line?.missed(miss, bid.isOver);
    if (bid.isOver || call.locker.clock.now() >= call.waitEndsAt) this.refuse(miss);
    else this.startWaiting();
  }

  ring(): void {
    const { call, miss, bid } = this;
    const { clock, gateway, longWaits } = call.locker;
    if (this.state === 'waiting' && call.settings.wait > LONG_WAIT) {
      this.state = 'waiting long';
      clock.set(this, call.waitEndsAt);
      return longWaits.add(this);
    }
    if (miss) return this.refuse(miss);
    const hasHadItsChance = call.settings.wait >= gateway.scheduler.timeout;
    const isUnsent = bid instanceof Ticket ? bid.request?.state === 'backlog' : !bid && !this.line;
    if (hasHadItsChance && isUnsent) return this.fail(OVERLOADED);
    this.state = 'overdue';
    this.line?.overdue.push(this);
    const timeOut = (): void => this.fail(NOT_SERVED);
    this.overtime = { previous: undefined, next: undefined, startStep: 0, timeOut };
    gateway.scheduler.startTimeout(this.overtime);
  }

  fail(error: Error): void {
    this.refuse({ key: this.call.keys[0]!, error });
  }

  refuse(miss: Miss): void {
    if (this.state === 'over') return;
    this.end(miss);
    if (this.line) this.line.leave(this);
    else if (this.bid) this.bid.cancel();
    else this.call.locker.overflow.remove(this);
  }

  end(miss: Miss | undefined): void {
    const { call, state } = this;
    this.state = 'over';
    call.waiter = undefined;
    if (miss && call.lineId !== undefined) call.stepAside();
    this.stopListening?.();
    this.resolve(miss);
    if (state === 'claiming') return;
    const { clock, gateway, longWaits } = call.locker;
    clock.clear(this);
    if (state !== 'waiting') longWaits.delete(this);
    if (this.overtime) gateway.scheduler.stopTimeout(this.overtime);
  }
}

/** Waits for something in this process, which then ends `call.waiter`. The store is not asked. */
export function waitLocally(call: Call, miss: Miss): Promise<Miss | undefined> {
  if (call.signal?.aborted) return Promise.resolve({ key: miss.key, error: ABORTED });
  call.miss = miss;
  return new Promise((resolve) => new Waiter(call, resolve).startWaiting());
}
