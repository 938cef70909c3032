import { StoreRefusedError } from '../../contract/index.js';
import type { Answer, Granted, Ticket as TicketData, Waiting } from '../../contract/index.js';
import type { Linked } from '../../structures/linked-list.js';
import type { Alarm } from '../../timing/alarm-clock.js';
import type { Bid, Bidder, Holder, Miss } from './bid.js';
import type { Gateway } from './gateway.js';
import type { Loss, OnConfirmed } from './loss.js';
import { retryDelay } from './owed-releases.js';
import { randomId } from './random-id.js';
import type { Asker, Budget, Request } from './request.js';

const GONE = 'it expired, or was broken, evicted or forgotten in the store';

/** The last tenth of a lease is left for clock drift and for a timer that fires late. */
const USABLE_SHARE = 0.9;

export type Terms = Pick<TicketData, 'limit' | 'ttl' | 'holdAtLeast'>;

type TicketState =
  /** A claim awaits its answer. */
  | 'asking'
  /** As `asking`, but that answer may have been written before the lock came free. */
  | 'nudged'
  /** The store said no, or failed. A nudge or an alarm makes it ask again. */
  | 'resting'
  /** The watchdog renews it. */
  | 'held'
  /** It was lost or given up on. It goes back when the work or the lease ends. */
  | 'abandoned'
  /** The release, or the hand-over to a detached hold, awaits the store's answer. */
  | 'leaving'
  | 'left';

/** One place in one key's queue, from its first claim to its release. The store gets this object. */
export class Ticket implements TicketData, Bid, Asker, Alarm, Linked<Ticket> {
  readonly key: string;
  readonly owner: string;
  readonly limit: number;
  readonly ttl: number;
  readonly holdAtLeast: number;
  about = '';
  group: object | undefined = undefined;
  storeState: unknown = undefined;
  previous: Ticket | undefined = undefined;
  next: Ticket | undefined = undefined;
  heapIndex = -1;
  state: TicketState = 'asking';
  bidder: Bidder | undefined = undefined;
  holder: Holder | undefined = undefined;
  /** The last miss, or while it holds, the last renewal that failed. */
  miss: Miss | undefined = undefined;
  /** The present holder's fencing token. */
  token = NaN;
  /** When `holdAtLeast` is over, or 0. */
  keepUntil = 0;
  /** The holder must have stopped by then, unless a renewal moves it. That needs no reply. */
  private deadline = -Infinity;
  private renewAt = Infinity;
  private failures = 0;
  private mayQueue = false;
  private wasSent = false;
  private isWatched = false;
  /** Its latest claim. */
  request: Request | undefined = undefined;
  /** Set once the store itself has said that the ticket no longer holds. */
  private denial: Loss | undefined = undefined;
  /** Those who wait for the outcome while it is `leaving`. */
  private onLeft: OnConfirmed | undefined = undefined;

  constructor(
    private readonly gateway: Gateway,
    key: string,
    terms: Terms,
    readonly since: number,
  ) {
    this.key = gateway.prefix + key;
    this.owner = gateway.instanceId + randomId();
    this.limit = terms.limit;
    this.ttl = terms.ttl;
    this.holdAtLeast = terms.holdAtLeast;
  }

  /** The key without the prefix. */
  get name(): string {
    return this.key.slice(this.gateway.prefix.length);
  }

  get isOver(): boolean {
    return this.state === 'left';
  }

  /** Asks until it holds, or just once if it may not queue. */
  claim(bidder: Bidder, mayQueue: boolean, now?: number): void {
    this.bidder = bidder;
    this.mayQueue = mayQueue;
    this.gateway.unwatched.push(this);
    this.sendClaim(now);
  }

  /** Stops asking, or gives back a hold that no work has used, whatever `holdAtLeast` says. */
  cancel(): void {
    this.keepUntil = 0;
    if (!this.bidder) return this.release();
    this.stopAsking();
    this.gateway.scheduler.withdraw(this.request!);
    if (this.wasSent) this.gateway.release(this);
  }

  /** Holds what a detached hold has handed over. */
  takeOver(token: number, sentAt: number, validFor: number): void {
    this.state = 'held';
    this.token = token;
    this.watch();
    this.extend(sentAt, validFor);
  }

  /** The ticket has lived long enough to need an alarm, or someone looks for it by its owner. */
  watch(): void {
    const { gateway } = this;
    gateway.unwatched.remove(this);
    gateway.watched.set(this.owner, this);
    this.isWatched = true;
    if (this.state === 'held' && this.heapIndex < 0) gateway.clock.set(this, this.renewAt);
  }

  /** The store has hinted that something has changed. */
  nudge(): void {
    if (!this.bidder) return this.renew();
    if (this.state === 'resting') {
      this.miss = undefined;
      this.sendClaim();
      this.bidder.nudged?.();
    } else {
      this.state = 'nudged';
    }
    // The key would otherwise stand idle behind the routine claims of all other waiters.
    this.gateway.scheduler.hurry(this.request!);
  }

  ring(): void {
    const { gateway, state } = this;
    const now = gateway.clock.now();
    if (state === 'resting') {
      this.sendClaim();
    } else if (state === 'held') {
      this.check(now);
      this.renew();
    } else if (state === 'leaving') {
      // A second release could overtake the first, which would then report a loss.
      this.reportOutcome(() => this.ring());
    } else if (now < this.keepUntil) {
      gateway.clock.set(this, this.keepUntil);
    } else if (gateway.connection) {
      // Some stores would keep a ticket that nobody renews, or the record of an expired one.
      if (state === 'abandoned') this.release();
      else gateway.release(this);
    }
  }

  /** Reports the loss if the deadline has passed, even if no timer has had a chance to fire. */
  check(now: number): void {
    if (this.state !== 'held' || now < this.deadline) return;
    const cause = this.miss?.error;
    const why = cause?.message ?? 'the store was silent or the process was paused';
    this.lose({
      key: this.name,
      reason: `its lease ran out before it could be renewed (${why})`,
      cause,
    });
  }

  /** Renews now. An answer of "held" also proves that nobody broke the lock before this call. */
  renew(done?: OnConfirmed): void {
    if (this.state !== 'held') return this.reportOutcome(done);
    const { gateway } = this;
    gateway.clock.set(this, this.deadline);
    gateway.scheduler.submit<number | false>(gateway.scheduler.renewals, {
      ask: () => gateway.opened().renew(this),
      hear: (answer, sentAt) => {
        this.check(gateway.clock.now());
        if (this.state === 'held') this.renewed(answer, sentAt);
        else if (answer === false && this.state === 'abandoned') this.deny();
        // After a release, "gone" may only mean that the release got there first.
        if (answer === false) this.reportOutcome(done);
        else done?.();
      },
    });
  }

  /** Stops renewing, and tells the holder. */
  lose(loss: Loss): void {
    this.abandon();
    this.holder?.lose(loss);
  }

  abandon(): void {
    if (this.state !== 'held') return;
    this.state = 'abandoned';
    // The store's own lease ends a tenth of the ttl after the deadline.
    this.gateway.clock.set(this, this.deadline + this.ttl * (1 - USABLE_SHARE));
  }

  release(done?: OnConfirmed, now?: number): void {
    if (this.state === 'leaving' || this.state === 'left') return this.reportOutcome(done);
    const { gateway } = this;
    this.startLeaving(done);
    // Work may end after its application has closed, and its key should not stay taken.
    if (!gateway.connection) gateway.connect();
    gateway.scheduler.submit(gateway.scheduler.releases, this, now);
  }

  /** Hands the hold to `keeper`. Resolves an `Error` if the store has not said whether it did. */
  async detach(keeper: string, keepFor: number, giveUpAt: number): Promise<Loss | Error | void> {
    const { gateway } = this;
    this.startLeaving(undefined);
    const { answer } = await gateway.insist(this, Math.min(giveUpAt, this.deadline), (store) =>
      store.detach!(this, keeper, keepFor),
    );
    if (answer !== true) gateway.release(this);
    this.left(answer === false);
    return answer instanceof Error ? answer : this.denial;
  }

  /** What the contract promises of a ticket, with nothing of the core behind it. */
  toJSON(): TicketData {
    const { key, owner, limit, ttl, holdAtLeast, about } = this;
    return { key, owner, limit, ttl, holdAtLeast, about };
  }

  /** The scheduler has room for its claim or its release. */
  ask(budget: Budget): Answer<unknown> {
    const { gateway, keepUntil } = this;
    if (budget === gateway.scheduler.claims) {
      this.wasSent = true;
      return (gateway.connection ?? gateway.connect()).claim(this, this.mayQueue);
    }
    const keepFor = keepUntil && Math.max(Math.ceil(keepUntil - gateway.clock.now()), 0);
    return (gateway.connection ?? gateway.opened()).release(this, keepFor);
  }

  hear(answer: unknown, sentAt: number, budget: Budget): void {
    const { gateway } = this;
    if (budget === gateway.scheduler.claims)
      return this.claimed(answer as Granted | Waiting | Error, sentAt);
    // A release that waited its turn until the lease was over cannot tell what happened before.
    this.left(answer === false && sentAt < this.deadline);
    if (answer instanceof Error) gateway.oweRelease(this, answer, () => this.ask(budget));
  }

  /** The ticket's release may have overtaken a claim, which then left the ticket in the store. */
  hearLate(budget: Budget): void {
    const { gateway, state } = this;
    if (state === 'leaving') return this.reportOutcome(() => this.hearLate(budget));
    const isUnwanted = state === 'left' && gateway.clock.now() >= this.keepUntil;
    if (isUnwanted && budget === gateway.scheduler.claims && gateway.connection)
      gateway.release(this);
  }

  private sendClaim(now?: number): void {
    const { clock, scheduler } = this.gateway;
    if (this.heapIndex >= 0) clock.clear(this);
    this.state = 'asking';
    this.about = this.bidder!.about;
    this.request = scheduler.submit(scheduler.claims, this, now);
  }

  private claimed(answer: Granted | Waiting | Error, sentAt: number): void {
    const { bidder } = this;
    if (!bidder) return this.hearLate(this.gateway.scheduler.claims);
    if (answer instanceof Error) return this.failed(bidder, answer);
    if (!answer.held) return this.mustWait(bidder, answer);
    // Another caller has inherited the ticket, which must name whoever wins with it.
    if (this.about !== bidder.about) return this.sendClaim();
    const now = this.gateway.clock.now();
    if (now >= sentAt + answer.validFor * USABLE_SHARE) {
      const lease = Math.round(answer.validFor);
      return this.failed(bidder, new Error(`the answer came too late for a lease of ${lease} ms`));
    }
    this.state = 'held';
    this.bidder = this.request = undefined;
    this.token = answer.fencingToken;
    this.keepUntil = this.holdAtLeast && now + this.holdAtLeast;
    this.extend(sentAt, answer.validFor);
    bidder.granted(this, [this], now);
  }

  private mustWait(bidder: Bidder, { retryIn, blocker, distrust }: Waiting): void {
    this.failures = 0;
    if (this.mayQueue) this.askAgain(retryIn);
    else this.stopAsking();
    bidder.missed(this, (this.miss = { key: this.name, blocker, distrust }));
  }

  private failed(bidder: Bidder, error: Error): void {
    if (!this.mayQueue || error instanceof StoreRefusedError) this.cancel();
    else this.askAgain(retryDelay(this.failures++, this.ttl));
    bidder.missed(this, (this.miss = { key: this.name, error }));
  }

  private askAgain(delay: number): void {
    if (this.state === 'nudged') return this.sendClaim();
    const { clock } = this.gateway;
    this.state = 'resting';
    if (!this.isWatched) this.watch();
    clock.set(this, clock.now() + delay);
  }

  private stopAsking(): void {
    this.state = 'left';
    this.bidder = undefined;
    this.unwatch();
  }

  private renewed(answer: number | false | Error, sentAt: number): void {
    if (answer === false) return this.lose(this.deny());
    if (!(answer instanceof Error)) return this.extend(sentAt, answer);
    const { clock } = this.gateway;
    this.miss = { key: this.name, error: answer };
    clock.set(this, Math.min(clock.now() + retryDelay(this.failures++, this.ttl), this.deadline));
  }

  private extend(sentAt: number, validFor: number): void {
    const { clock, scheduler } = this.gateway;
    this.failures = 0;
    this.miss = undefined;
    this.deadline = Math.max(this.deadline, sentAt + validFor * USABLE_SHARE);
    // Renewals are moved forward onto a grid, so that many leases share one batch.
    const period = Math.min(validFor, this.ttl) / 3;
    const gridWidth = period / 16;
    this.renewAt = Math.floor((sentAt + period) / gridWidth) * gridWidth;
    // Otherwise the scheduler's next step comes in time to set the alarm.
    const isUrgent = this.isWatched || this.heapIndex >= 0 || period < 2 * scheduler.stepLength;
    if (isUrgent) clock.set(this, this.renewAt);
  }

  private startLeaving(done: OnConfirmed | undefined): void {
    this.state = 'leaving';
    this.holder = undefined;
    this.onLeft = done;
    this.unwatch();
    if (this.keepUntil === 0) return;
    const { clock, store } = this.gateway;
    if (clock.now() >= this.keepUntil) this.keepUntil = 0;
    else if (!store.clearsKeptHolds) clock.set(this, this.keepUntil);
  }

  private unwatch(): void {
    const { gateway } = this;
    if (this.heapIndex >= 0) gateway.clock.clear(this);
    if (this.isWatched) gateway.watched.delete(this.owner);
    else gateway.unwatched.remove(this);
  }

  private left(wasGone: boolean): void {
    const { onLeft } = this;
    this.state = 'left';
    this.onLeft = undefined;
    if (wasGone) this.deny();
    onLeft?.(this.denial);
  }

  private reportOutcome(done: OnConfirmed | undefined): void {
    if (this.state !== 'leaving' || !done) return done?.(this.denial);
    const releaser = this.onLeft;
    this.onLeft = (loss) => {
      done(loss);
      releaser?.(loss);
    };
  }

  private deny(): Loss {
    return (this.denial ??= { key: this.name, reason: GONE });
  }
}
