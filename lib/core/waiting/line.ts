import { LinkedList } from '../../structures/linked-list.js';
import type { Alarm } from '../../timing/alarm-clock.js';
import type { Call } from '../calls/call.js';
import type { Locker } from '../locker.js';
import type { Bid, Miss } from '../tickets/bid.js';
import type { Ticket } from '../tickets/ticket.js';
import { Turn, TURN_LENGTH } from './turn.js';
import type { Waiter } from './waiter.js';

// Together these keep a call from being overtaken by one that came a second later.
/** A call that has waited for this many milliseconds gets a place of its own in the store. */
const OWN_PLACE_AFTER = 400;
/** A place serves only calls that came at most this many milliseconds after it was taken. */
const PLACE_SERVES_FOR = 200;

/** Every place must be refreshed. More of them would keep the store from serving any. */
const MOST_PLACES = { usual: 1000, fair: 10_000 };
const PLACING_PAUSE = 50;

// No key contains a lone surrogate, so different lists of keys cannot join to the same text.
const BETWEEN_KEYS = '\ud800';
const BEFORE_NAME = '\ud801';

/** What calls that may stand in one line have in common. For the usual call it is just its key. */
export function lineIdOf({ keys, settings: { lineName } }: Call): string | undefined {
  if (lineName === undefined) return undefined;
  return keys.join(BETWEEN_KEYS) + (lineName && BEFORE_NAME + lineName);
}

/**
 * This instance's calls for the same keys, in order of arrival. At first the store sees only as
 * many of them as could hold at once. A line exists only while a second call wants the keys.
 */
export class Line implements Alarm {
  heapIndex = -1;
  /** What keeps out those who have no place, unless the store has yet to say. */
  miss: Miss | undefined = undefined;
  /** Those whose wait ended while that was unknown. */
  readonly overdue: Waiter[] = [];
  /** The front of the line, who have a place in the store, and the rest. */
  private readonly placed = new LinkedList<Waiter>();
  private readonly unplaced = new LinkedList<Waiter>();
  private readonly locker: Locker;
  private readonly id: string;
  private readonly limit: number;
  /** A fair call takes its place at once, and shares it with nobody. */
  private readonly isFair: boolean;
  private turns = 0;

  /** The line for a newcomer, or none if it is too late for a lone holder to pass its lock on. */
  static behind(ahead: Call | Line, now: number): Line | undefined {
    if (ahead instanceof Line) return ahead;
    const mayPassOn = !ahead.settings.isFair && now < ahead.grantedAt + TURN_LENGTH;
    if (ahead.waiter || mayPassOn) return new Line(ahead);
    ahead.stepAside();
    return undefined;
  }

  private constructor(first: Call) {
    const { locker, settings, waiter } = first;
    this.locker = locker;
    this.id = first.lineId!;
    this.limit = settings.limit;
    this.isFair = settings.isFair;
    first.lineId = undefined;
    locker.lines.set(this.id, this);
    if (waiter) {
      waiter.line = this;
      this.placed.push(waiter);
      this.miss = waiter.miss;
    } else {
      first.turn = this.startTurn(first.tickets, first.startedAt, first.grantedAt);
      this.miss = { key: first.keys[0]!, blocker: settings.about };
    }
  }

  /** The next waiter, if a place that was taken at that time may serve it. */
  nextFor(since: number): Waiter | undefined {
    const first = this.placed.first ?? this.unplaced.first;
    return first && mayUse(first, since) ? first : undefined;
  }

  join(waiter: Waiter): void {
    const { call } = waiter;
    waiter.line = this;
    this.unplaced.push(waiter);
    this.fill();
    if (!waiter.bid && waiter.state === 'overdue') this.overdue.push(waiter);
    if (!waiter.bid) call.miss = this.miss ?? { key: call.keys[0]! };
    waiter.startWaiting();
  }

  /** Places can be granted out of order. The first waiter then swaps its own for this one. */
  granted(owner: Waiter, bid: Bid, tickets: readonly Ticket[], now: number): void {
    const first = this.placed.first!;
    const winner = !this.isFair && first.about === owner.about ? first : owner;
    if (winner !== owner) moveBid(winner, owner);
    this.placed.remove(winner);
    this.admit(
      winner,
      tickets,
      this.isFair ? undefined : this.startTurn(tickets, bid.since, now),
      now,
    );
  }

  /** Gives a waiter that has left the line its lock. */
  admit(waiter: Waiter, tickets: readonly Ticket[], turn: Turn | undefined, now: number): void {
    const { call } = waiter;
    if (call.miss && this.miss) call.miss = this.miss;
    call.turn = turn;
    call.hold(tickets, now);
    waiter.end(undefined);
    this.fill();
    this.missed({ key: call.keys[0]!, blocker: waiter.about }, false);
  }

  /** @param isFinal Whether waiting cannot help anybody. */
  missed(miss: Miss, isFinal: boolean): void {
    this.miss = miss;
    if (!isFinal && this.overdue.length === 0) return;
    for (const waiter of isFinal ? this.unplaced.toArray() : this.overdue.splice(0)) {
      if (!waiter.bid) waiter.refuse(miss);
    }
  }

  /** The waiter's place goes to the first who has none, or back to the store. */
  leave(waiter: Waiter): void {
    const { bid } = waiter;
    (bid ? this.placed : this.unplaced).remove(waiter);
    const heir = this.unplaced.first;
    if (bid && heir && !this.isFair && !bid.isOver && mayUse(heir, bid.since)) {
      this.placed.push(this.unplaced.shift()!);
      moveBid(waiter, heir);
    } else {
      bid?.cancel();
    }
    this.fill();
  }

  turnEnded(): void {
    this.turns--;
    this.fill();
  }

  /** Gives places to those who have waited long. */
  ring(): void {
    const { placed, unplaced } = this;
    const { clock } = this.locker;
    const now = clock.now();
    while (unplaced.first) {
      const dueAt = unplaced.first.call.startedAt + OWN_PLACE_AFTER;
      if (dueAt > now || placed.size >= MOST_PLACES.usual) {
        return clock.set(this, Math.max(dueAt, now + PLACING_PAUSE));
      }
      this.placeNext();
    }
  }

  /** Keeps a place for each waiter that could hold now. */
  private fill(): void {
    const { placed, unplaced, locker } = this;
    const room = this.isFair ? MOST_PLACES.fair : this.limit - this.turns;
    while (unplaced.size > 0 && placed.size < room) locker.clock.outsideCallers(this.placeNext);
    if (unplaced.first) {
      // On a store that keeps no order, further places would only poll.
      const needsAlarm = !this.isFair && locker.gateway.store.unsupported?.fair === undefined;
      if (this.heapIndex >= 0 || !needsAlarm) return;
      locker.clock.set(this, unplaced.first.call.startedAt + OWN_PLACE_AFTER);
    } else if (placed.size === 0 && this.turns === 0) {
      locker.clock.clear(this);
      locker.lines.delete(this.id);
    }
  }

  private readonly placeNext = (): void => {
    const { placed, unplaced } = this;
    const waiter = unplaced.shift()!;
    if (waiter.call.miss && this.miss) waiter.call.miss = this.miss;
    if (placed.size === 0) this.miss = undefined;
    placed.push(waiter);
    waiter.claim(this.locker.clock.now(), placed.size + unplaced.size > 1);
  };

  private startTurn(tickets: readonly Ticket[], since: number, grantedAt: number): Turn {
    this.turns++;
    return new Turn(this.locker.clock, this, tickets, since, grantedAt);
  }
}

function mayUse({ call }: Waiter, since: number): boolean {
  return call.startedAt <= since + PLACE_SERVES_FOR;
}

function moveBid(from: Waiter, to: Waiter): void {
  to.bid = from.bid!;
  to.bid.bidder = to;
  from.bid = undefined;
}
