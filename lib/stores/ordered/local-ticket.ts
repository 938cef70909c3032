import { TicketBusyError, type Granted, type Ticket, type Waiting } from '../../contract/index.js';
import type { JoinHints, QueueSource, QueueView } from './queue-view.js';
import type { OwnRecord, QueuedTicket } from './records.js';

/** What etcd and ZooKeeper each do in their own way. */
export interface Backend<Own extends OwnRecord, Queued extends QueuedTicket> extends QueueSource<
  Own,
  Queued
> {
  /**
   * Writes a record at the back of the key's queue. It can use the hints to save requests.
   * @param onUnsent May be called before a failure that has surely written nothing.
   */
  join(ticket: Ticket, hints: JoinHints<Own>, onUnsent: () => void): Promise<Own>;
  /** Finds the hold that was detached to `keeper`. Its `keep(true)` takes it over for `ticket`. */
  findDetached(keeper: string, ticket: Ticket): Promise<Own | undefined>;
  /**
   * Removes an owner's record without an `OwnRecord` for it, as when a reply was lost, and answers
   * whether it held. With `holdersOnly`, a waiter's record stays.
   */
  removeOwned(key: string, owner: string, holdersOnly: boolean): Promise<boolean>;
  /** The `about` of a ticket that stands in the same queue as `waiter`. */
  describe(queued: Queued, waiter: Own): Promise<string | undefined>;
}

/** `admitted` is as it stood before the record was last written, as that write starts a hold. */
interface Standing<Own> {
  readonly record: Own;
  readonly admitted: boolean;
}

/**
 * A ticket's `storeState`, from its first call until it has left. The core's calls may overlap, so
 * they run here one after another.
 */
export class LocalTicket<Own extends OwnRecord, Queued extends QueuedTicket> {
  private record: Own | undefined;
  /** A ticket is `leaving` when the core has no more use for it, though a call may be under way. */
  private state: 'staying' | 'leaving' = 'leaving';
  private claimUnderWay: Promise<Own | Waiting> | undefined;
  /** How many of its joins may have written a record. Unknown unless the ticket has claimed here. */
  private sentJoins: number | undefined;
  private unfinishedCalls = 0;
  private lastCall: Promise<unknown> | undefined;

  constructor(
    readonly ticket: Ticket,
    private readonly view: QueueView<Own, Queued>,
    readonly backend: Backend<Own, Queued>,
    private readonly onGone: () => void,
  ) {}

  async claim(mayQueue: boolean): Promise<Granted | Waiting> {
    const calledAt = performance.now();
    // The core asks again when an answer is late. More requests would make a backlog feed itself.
    const shared = this.state === 'staying' && this.claimUnderWay;
    const answer = await (shared || this.startClaim(mayQueue));
    if ('held' in answer) return answer;
    // The lease runs from the last write: after this call began, or before it for a shared answer.
    const validFor = answer.sentAt + answer.validFor - calledAt;
    return { held: true, validFor, fencingToken: answer.fencingToken };
  }

  renew(): Promise<number | false> {
    const isStaying = this.state === 'staying';
    return this.inOrder(async () => {
      const { record } = this;
      return isStaying && record?.isGranted && (await record.keep(false)) ? record.validFor : false;
    });
  }

  release(keepFor: number): Promise<boolean> {
    this.setState('leaving');
    return this.inOrder(async () => {
      const { record } = this;
      if (record) return this.leave(record, record.isGranted ? keepFor : 0);
      // After an outage, a search for each failed call's record would hold up new claims.
      if (keepFor > 0 || this.sentJoins === 0) return false;
      const held = await this.backend.removeOwned(this.ticket.key, this.ticket.owner, false);
      this.view.recheck();
      return held;
    });
  }

  detach(keeper: string, keepFor: number): Promise<boolean> {
    return this.inOrder(async () => {
      const { record } = this;
      const detached =
        (record?.isGranted && (await record.detach(keeper, keepFor))) ||
        // An earlier call may have done it, with its reply lost.
        (await this.backend.findDetached(keeper, this.ticket));
      if (!detached) return false;
      this.record = undefined;
      this.setState('leaving');
      this.view.recheck();
      return true;
    });
  }

  resume(keeper: string): Promise<number | false> {
    this.setState('staying');
    return this.inOrder(async () => {
      // The record is noted before the write, so that a repeat or a release finds it again.
      const record = (this.record ??= await this.backend.findDetached(keeper, this.ticket));
      if (record && (await record.keep(true))) {
        record.isGranted = true;
        return record.validFor;
      }
      this.record = undefined;
      this.setState('leaving');
      return false;
    });
  }

  private startClaim(mayQueue: boolean): Promise<Own | Waiting> {
    this.setState('staying');
    return this.inOrder(() => {
      this.claimUnderWay = this.holdOrWait(mayQueue).finally(() => {
        this.claimUnderWay = undefined;
      });
      return this.claimUnderWay;
    });
  }

  /** Gives the record if it holds. */
  private async holdOrWait(mayQueue: boolean): Promise<Own | Waiting> {
    const { view } = this;
    const { record, admitted } = (await this.stayInQueue()) ?? (await this.joinQueue(mayQueue));
    if (admitted) {
      record.isAdmitted = record.isGranted = true;
      view.stopWaiting(record.id);
      return record;
    }
    const { head } = view;
    const [blocker] = await Promise.all([
      head && this.backend.describe(head, record),
      mayQueue ? view.wait(record) : this.leave(record, 0),
    ]);
    if (!mayQueue) this.setState('leaving');
    const retryIn = Math.min(record.patience / 3, view.changesAt - performance.now());
    return { held: false, retryIn: Math.max(retryIn, 1), blocker };
  }

  /** Extends the ticket's record. Gives `undefined` if it has none, or if that has expired. */
  private async stayInQueue(): Promise<Standing<Own> | undefined> {
    const { record } = this;
    if (!record) return undefined;
    // With no `await` before it, a woken waiter's write joins the batch that is about to leave.
    const admitted = record.isAdmitted || (await this.view.admits(record, true));
    if (await record.keep(admitted)) return { record, admitted };
    await this.leave(record, 0);
    return undefined;
  }

  private async joinQueue(mayQueue: boolean): Promise<Standing<Own>> {
    const { view, ticket } = this;
    const record = (this.record = await this.join());
    const admitted = await view.admits(record, mayQueue);
    const needsSecondWrite = !record.hasFullLease || ticket.holdAtLeast > 0;
    const isThere = admitted
      ? !needsSecondWrite || (await record.keep(true))
      : mayQueue || view.has(record.id);
    if (isThere) return { record, admitted };
    // An operator can break a hold that its ticket has not heard of yet.
    await this.leave(record, 0);
    if (this.state === 'leaving') throw new TicketBusyError('the ticket has been given up');
    return this.joinQueue(mayQueue);
  }

  /** A key's first join can take several requests, and later tickets must not overtake it. */
  private join(): Promise<Own> {
    const { view, ticket, backend } = this;
    this.sentJoins ??= 0;
    const join = (): Promise<Own> => {
      this.sentJoins!++;
      return backend.join(ticket, view.hints, () => this.sentJoins!--);
    };
    if (view.firstJoin) return view.firstJoin.then(join);
    return (view.firstJoin = join().finally(() => (view.firstJoin = undefined)));
  }

  /** Answers whether the ticket held. */
  private async leave(record: Own, keepFor: number): Promise<boolean> {
    const { view } = this;
    this.record = undefined;
    view.stopWaiting(record.id);
    if (record.isGranted && keepFor === 0 && this.ticket.limit === 1) view.lastToLeave = record;
    const wasThere = await record.leave(keepFor);
    // A record that was not there may have passed to another owner, who still stands in the queue.
    if (wasThere && keepFor === 0) view.remove(record.id);
    else view.recheck();
    return wasThere && record.isGranted;
  }

  private inOrder<T>(call: () => Promise<T>): Promise<T> {
    const finished = (): void => {
      if (--this.unfinishedCalls === 0 && this.state === 'leaving') this.onGone();
    };
    const answer = this.unfinishedCalls++ === 0 ? call() : this.lastCall!.then(call);
    this.lastCall = answer.then(finished, finished);
    return answer;
  }

  private setState(state: 'staying' | 'leaving'): void {
    if (state === this.state) return;
    this.state = state;
    this.view.countStaying(this.ticket, state === 'staying' ? 1 : -1);
  }
}
