import { countHolders, type StoreContext, type Ticket } from '../../contract/index.js';
import type { OwnRecord, QueuedTicket, Snapshot } from './records.js';

/** What a view needs from its store. */
export interface QueueSource<Own extends OwnRecord, Queued extends QueuedTicket> {
  readonly context: StoreContext;
  /** Reads the record's queue, from a server that has seen the record. */
  read(record: Own): Promise<Snapshot<Queued>>;
  /** Sees that the view hears of any departure that could let its first waiter in. */
  watch(view: QueueView<Own, Queued>): void;
  /** The application has no more tickets for the view's key. */
  unwatch(view: QueueView<Own, Queued>): void;
}

/** Guesses for the ticket that is about to join. */
export interface JoinHints<Own> {
  /** Nobody else is known to want the key. */
  readonly seemsFree: boolean;
  /** All of this application's tickets for the key are shared. */
  readonly onlyReaders: boolean;
  /** Its last exclusive holder, whose release may share a transaction with the join. */
  readonly lastToLeave: Own | undefined;
}

/**
 * What this application knows of one key's queue. Nobody can get ahead of a ticket that has joined,
 * so an old view errs only towards waiting, and a hand-over needs no new read of a long queue.
 */
export class QueueView<Own extends OwnRecord, Queued extends QueuedTicket> {
  /** How many of this application's tickets use the view. */
  users = 0;
  lastToLeave: Own | undefined;
  firstJoin: Promise<Own> | undefined;
  /** When a ticket in the queue ends without any notice from the server. */
  changesAt = Infinity;
  /** The queue in order, by id. It may lack waiters that joined behind another of `waiters`. */
  private tickets = new Map<string, Queued>();
  /** How many of this application's tickets hold the key or want it, and how many are shared. */
  private staying = 0;
  private readers = 0;
  private readAt = -Infinity;
  private hadOtherApplications = false;
  /** Worked out when it is needed, and dropped when the queue changes. */
  private holders: Set<string> | undefined;
  private readonly waiters = new Map<string, Own>();
  /** Departures that the read under way may have missed. */
  private departedDuringRead: string[] | undefined;
  private lastRead: Promise<unknown> | undefined;
  private nextRead: Promise<void> | undefined;
  private reviewIsDue = false;

  constructor(
    readonly key: string,
    private readonly source: QueueSource<Own, Queued>,
  ) {}

  get size(): number {
    return this.tickets.size;
  }

  get head(): Queued | undefined {
    return this.tickets.values().next().value;
  }

  get hints(): JoinHints<Own> {
    const { staying, readers, lastToLeave } = this;
    const seemsFree = staying === 1 && !this.hadOtherApplications;
    return { seemsFree, onlyReaders: readers === staying, lastToLeave };
  }

  countStaying({ limit }: Ticket, change: 1 | -1): void {
    this.staying += change;
    if (limit === Infinity) this.readers += change;
  }

  has(id: string): boolean {
    return this.tickets.has(id);
  }

  /**
   * Reads again if the view lacks the record, or is too old to be the reason for a wait. A record
   * that `mayWait` behind another waiter needs no read until that one has entered or left.
   */
  async admits(record: Own, mayWait: boolean): Promise<boolean> {
    if (this.admitIfHolding(record)) return true;
    const isPlaced = this.has(record.id) || (mayWait && this.hasWaiterInView());
    const staleAt = Math.min(this.changesAt, this.readAt + record.patience / 6);
    if (!isPlaced || performance.now() >= staleAt) await this.refresh(record);
    return this.admitIfHolding(record);
  }

  /** Nudges the record's ticket once it is admitted. */
  wait(record: Own): void {
    this.waiters.set(record.id, record);
    this.reviewSoon();
  }

  stopWaiting(id: string): void {
    if (this.waiters.delete(id)) this.reviewSoon();
  }

  /** The record with this id is known to have gone from the server. */
  remove(id: string): void {
    this.departedDuringRead?.push(id);
    this.wake(id);
    if (!this.tickets.delete(id)) return;
    this.holders = undefined;
    this.reviewSoon();
  }

  /** This application's first waiter, and the tickets ahead of it. */
  firstWaiter(): { waiter: Own; ahead: Queued[] } | undefined {
    const ahead: Queued[] = [];
    for (const queued of this.tickets.values()) {
      const waiter = this.waiters.get(queued.id);
      if (waiter) return { waiter, ahead };
      ahead.push(queued);
    }
    return undefined;
  }

  /** For when a departure may have gone unheard. */
  recheck(): void {
    this.readAt = -Infinity;
    const [waiter] = this.waiters.values();
    if (!waiter) return;
    // The nudge makes the core claim again. That claim tells it when a ticket ahead will end
    // silently. If the server is away, that claim fails too, and the core does the retrying.
    const nudge = (): void => this.source.context.nudge(waiter.ticket.owner);
    this.refresh(waiter).then(() => this.changesAt < Infinity && nudge(), nudge);
  }

  /** One read at a time, shared by all who asked before it began. */
  private refresh(record: Own): Promise<void> {
    return (this.nextRead ??= this.readAfterLast(record));
  }

  private async readAfterLast(record: Own): Promise<void> {
    await this.lastRead;
    this.lastRead = this.nextRead!.catch(() => {});
    this.nextRead = undefined;
    const departed: string[] = (this.departedDuringRead = []);
    const waiting = [...this.waiters.keys()];
    const { tickets, changesIn } = await this.source
      .read(record)
      .finally(() => (this.departedDuringRead = undefined));
    this.tickets = new Map(tickets.map((queued) => [queued.id, queued]));
    for (const id of departed) this.tickets.delete(id);
    // Their records have expired, so they must join again.
    for (const id of waiting) if (!this.has(id)) this.wake(id);
    this.holders = undefined;
    this.readAt = performance.now();
    this.changesAt = this.readAt + changesIn;
    const { instanceId } = this.source.context;
    this.hadOtherApplications = tickets.some(({ owner }) => !owner.startsWith(instanceId));
    this.reviewSoon();
  }

  private admitIfHolding(record: Own): boolean {
    return (record.isAdmitted ||= this.holderIds().has(record.id));
  }

  private hasWaiterInView(): boolean {
    for (const id of this.waiters.keys()) if (this.has(id)) return true;
    return false;
  }

  private wake(id: string): void {
    const waiter = this.waiters.get(id);
    if (!waiter) return;
    this.stopWaiting(id);
    this.source.context.nudge(waiter.ticket.owner);
  }

  private holderIds(): Set<string> {
    if (this.holders) return this.holders;
    const holders = (this.holders = new Set<string>());
    const count = countHolders(this.tickets.values());
    for (const id of this.tickets.keys()) if (holders.add(id).size === count) break;
    return holders;
  }

  /** One review serves all the changes of a tick. */
  reviewSoon(): void {
    if (this.reviewIsDue || this.waiters.size === 0) return;
    this.reviewIsDue = true;
    process.nextTick(() => this.review());
  }

  /** Nudges the waiters that may enter now, and has the queue watched for the others. */
  private review(): void {
    for (const id of this.holderIds()) {
      const waiter = this.waiters.get(id);
      if (waiter) waiter.isAdmitted = true;
      this.wake(id);
    }
    this.reviewIsDue = false;
    if (this.hasWaiterInView()) this.source.watch(this);
    else if (this.waiters.size > 0) this.recheck();
  }
}
