import { StoreRefusedError } from '../../contract/index.js';
import type { Alarm } from '../../timing/alarm-clock.js';
import { backOff } from '../../timing/back-off.js';
import type { Settings } from '../calls/settings.js';
import type { Bid, Bidder, Miss } from '../tickets/bid.js';
import type { Gateway } from '../tickets/gateway.js';
import type { Loss } from '../tickets/loss.js';
import { Ticket } from '../tickets/ticket.js';

/** After a wait, rounds grow by this factor, which keeps the work linear if many keys are taken. */
const GROWTH = 8;

/** How often a short list of keys is tried before it queues, and the pauses in between. */
const QUICK_TRIES = { most: 16, mostKeys: 4, firstPause: 2, longestPause: 4 };

/**
 * Takes several keys, in rounds. A round queues for the lowest key that is lacking, and tries the
 * next ones without queueing. When a key is missed, the keys above it are given back. So a list
 * waits only for a key above all that it holds, and lists cannot wait for each other in a circle.
 *
 * A call that waits while it holds a key makes others wait for that key too. Among short lists that
 * overlap, soon everybody would. So such a list first tries a few times for all of its keys or none.
 */
export class KeyList implements Bid, Bidder {
  miss: Miss | undefined = undefined;
  isOver = false;
  /** By key index: first those that hold, then those of the round. Only its first may queue. */
  readonly tickets: Ticket[] = [];
  private roundStart = 0;
  private unansweredTries = 0;
  private quickTriesLeft = 0;
  private nextTry: Alarm | undefined = undefined;

  constructor(
    private readonly gateway: Gateway,
    private readonly keys: readonly string[],
    private readonly settings: Settings,
    readonly since: number,
    public bidder: Bidder,
  ) {}

  get about(): string {
    return this.bidder.about;
  }

  /** @param mayTry False if the call keeps strict order, or others want the very same keys. */
  start(mayTry: boolean): void {
    if (mayTry && this.keys.length <= QUICK_TRIES.mostKeys) this.quickTriesLeft = QUICK_TRIES.most;
    this.startRound(this.keys.length);
  }

  cancel(): void {
    this.gateway.clock.clear(this.nextTry);
    this.giveBackFrom(0);
  }

  granted(bid: Bid, [ticket]: readonly Ticket[], now: number): void {
    const { tickets, keys } = this;
    ticket!.holder = this;
    if (!this.endsRound(bid) || this.waitForLowestMiss()) return;
    if (tickets.length < keys.length) this.startRound((tickets.length - this.roundStart) * GROWTH);
    else this.bidder.granted(this, tickets, now);
  }

  missed(bid: Bid): void {
    if (this.endsRound(bid)) this.waitForLowestMiss();
  }

  /** Whoever has let go of this key has often let go of the next ones too. */
  nudged(): void {
    if (this.tickets.length === this.roundStart + 1) this.widenRound(GROWTH, undefined);
  }

  /** A key was lost before the others were won. */
  lose({ key, reason }: Loss): void {
    this.cancel();
    this.tryAgain({ key, error: new Error(reason) }, this.keys.length);
  }

  private startRound(width: number): void {
    const isQuickTry = this.quickTriesLeft > 0;
    const group = isQuickTry ? {} : undefined;
    this.unansweredTries = 0;
    this.roundStart = this.tickets.length;
    this.claimNextKey(!isQuickTry && this.settings.wait > 0, group);
    this.widenRound(width, group);
  }

  private widenRound(width: number, group: object | undefined): void {
    while (this.tickets.length < Math.min(this.roundStart + width, this.keys.length)) {
      this.claimNextKey(false, group);
      this.unansweredTries++;
    }
  }

  private claimNextKey(mayQueue: boolean, group: object | undefined): void {
    const { gateway, keys, tickets } = this;
    const ticket = new Ticket(gateway, keys[tickets.length]!, this.settings, this.since);
    ticket.group = group;
    tickets.push(ticket);
    ticket.claim(this, mayQueue);
  }

  private endsRound(answered: Bid): boolean {
    const first = this.tickets[this.roundStart]!;
    if (answered !== first) this.unansweredTries--;
    return this.unansweredTries === 0 && (first.state === 'held' || first.miss !== undefined);
  }

  /** Answers whether the round has missed a key. */
  private waitForLowestMiss(): boolean {
    const missed = this.tickets.slice(this.roundStart).filter(({ state }) => state !== 'held');
    const [lowest] = missed;
    if (!lowest) return false;
    // In a group, a free key may have been refused for the sake of a higher one that is taken.
    const { miss } = (lowest.group && missed.find(hasCause)) ?? lowest;
    this.roundStart = this.tickets.indexOf(lowest, this.roundStart);
    this.giveBackFrom(lowest.isOver ? this.roundStart : this.roundStart + 1);
    if (lowest.isOver) this.tryAgain(miss!, 1);
    else this.bidder.missed(this, (this.miss = miss!));
    return true;
  }

  private tryAgain(miss: Miss, width: number): void {
    if (this.settings.wait === 0 || miss.error instanceof StoreRefusedError) this.isOver = true;
    else if (this.quickTriesLeft > 0) this.tryAllLater();
    else this.startRound(width);
    this.bidder.missed(this, (this.miss = miss));
  }

  private tryAllLater(): void {
    const { most, firstPause, longestPause } = QUICK_TRIES;
    this.giveBackFrom(0);
    const pause = backOff(most - this.quickTriesLeft--, firstPause, longestPause);
    this.nextTry = this.gateway.clock.after(pause, () => this.startRound(this.keys.length));
  }

  private giveBackFrom(keyIndex: number): void {
    for (const ticket of this.tickets.splice(keyIndex)) ticket.cancel();
  }
}

const hasCause = ({ miss }: Ticket): boolean => (miss?.error ?? miss?.blocker) !== undefined;
