import type { Granted, StoreContext, Ticket, Waiting } from '../../contract/index.js';
import type { Entry, Place, Snapshot } from './entry.js';
import { QueueView, type QueueSource } from './queue-view.js';

/** A ticket, from its first claim to its release. */
interface Seat<E extends Entry, P extends Place> {
  readonly view: QueueView<E, P>;
  entry?: E;
  claiming?: Promise<E | Waiting>;
  /** The end of its last call. */
  idle?: Promise<unknown>;
  staying: boolean;
  calls: number;
}

/**
 * Claims, renewals and releases for a server that keeps one record per ticket and orders them by
 * creation. The server runs no logic, so each application applies the admission rule itself.
 */
export abstract class OrderedConnection<E extends Entry, P extends Place> implements QueueSource<
  E,
  P
> {
  protected readonly views = new Map<string, QueueView<E, P>>();
  private readonly seats = new Map<string, Seat<E, P>>();

  constructor(readonly context: StoreContext) {}

  abstract read(entry: E): Promise<Snapshot<P>>;
  abstract watch(view: QueueView<E, P>): void;
  /** The application has no more tickets for the view's key. */
  protected unwatch?(view: QueueView<E, P>): void;
  /** Writes the record. `seemsFree` says that it pays to find out at once whether it is alone. */
  protected abstract join(ticket: Ticket, seemsFree: boolean): Promise<E>;
  /** Extends the record if it is still there. `granting` starts the hold and its `holdAtLeast`. */
  protected abstract keep(entry: E, granting: boolean): Promise<boolean>;
  /** Ends the record, now or in `keepFor` milliseconds, and answers whether it was there. */
  protected abstract leave(entry: E, keepFor: number): Promise<boolean>;
  /** Removes whatever the ticket has left, such as a record whose reply was lost. */
  protected abstract erase(ticket: Ticket): Promise<unknown>;
  /** The `about` of a place in the entry's queue. */
  protected abstract describe(place: P, entry: E): Promise<string | undefined>;

  async claim(ticket: Ticket, mayQueue: boolean): Promise<Granted | Waiting> {
    const calledAt = performance.now();
    // The core asks again when an answer is late. More requests would make a backlog feed itself.
    const { staying, claiming } = this.seats.get(ticket.owner) ?? {};
    const ask = (seat: Seat<E, P>): Promise<E | Waiting> =>
      (seat.claiming = this.advance(seat, ticket, mayQueue).finally(
        () => (seat.claiming = undefined),
      ));
    const answer = await (staying && claiming ? claiming : this.inTurn(ticket, true, ask));
    if ('held' in answer) return answer;
    const validFor = answer.validFor - Math.max(calledAt - answer.sentAt, 0);
    return { held: true, validFor, fencingToken: answer.fencingToken };
  }

  async renew(ticket: Ticket): Promise<number | false> {
    if (!this.seats.get(ticket.owner)?.staying) return false;
    return this.inTurn(ticket, true, async ({ entry }) =>
      entry?.granted && (await this.keep(entry, false)) ? entry.validFor : false,
    );
  }

  release(ticket: Ticket, keepFor: number): Promise<boolean> {
    return this.inTurn(ticket, false, async (seat) => {
      const { entry, view } = seat;
      if (entry) return this.vacate(seat, entry.granted ? keepFor : 0);
      if (keepFor > 0) return false;
      await this.erase(ticket);
      view.recheck();
      return false;
    });
  }

  /** Gives the entry if it holds. */
  private async advance(seat: Seat<E, P>, ticket: Ticket, mayQueue: boolean): Promise<E | Waiting> {
    const { view } = seat;
    const { entry, admitted } = (await this.keepPlace(seat)) ?? (await this.enter(seat, ticket));
    if (admitted) {
      entry.granted = true;
      view.stopWaiting(entry.id);
      return entry;
    }
    const { head } = view;
    const [blocker] = await Promise.all([
      head && this.describe(head, entry),
      mayQueue ? view.wait(entry) : this.vacate(seat, 0),
    ]);
    if (!mayQueue) this.setStaying(seat, false);
    const retryIn = Math.min(entry.validFor / 3, view.changesAt - performance.now());
    return { held: false, retryIn: Math.max(retryIn, 1), blocker };
  }

  /** `admitted` is as it stood before the record was written, which is what starts a hold. */
  private async keepPlace(seat: Seat<E, P>): Promise<{ entry: E; admitted: boolean } | undefined> {
    const { entry, view } = seat;
    if (!entry) return undefined;
    const admitted = await view.admits(entry);
    if (await this.keep(entry, admitted)) return { entry, admitted };
    await this.vacate(seat, 0);
    return undefined;
  }

  private async enter(seat: Seat<E, P>, ticket: Ticket): Promise<{ entry: E; admitted: boolean }> {
    const { view } = seat;
    const entry = (seat.entry = await this.join(ticket, view.staying === 1 && !view.contended));
    const admitted = await view.admits(entry);
    const stands = admitted
      ? ticket.holdAtLeast === 0 || (await this.keep(entry, true))
      : view.has(entry.id);
    if (!stands) throw new Error('the ticket left the queue as soon as it had joined');
    return { entry, admitted };
  }

  private async vacate(seat: Seat<E, P>, keepFor: number): Promise<boolean> {
    const { view } = seat;
    const entry = seat.entry!;
    seat.entry = undefined;
    view.stopWaiting(entry.id);
    const wasThere = await this.leave(entry, keepFor);
    if (keepFor > 0) view.recheck();
    else view.remove(entry.id);
    return wasThere && entry.granted === true;
  }

  /** Runs a ticket's calls one after the other, and forgets the ticket once it has left. */
  private inTurn<T>(
    { key, owner }: Ticket,
    staying: boolean,
    call: (seat: Seat<E, P>) => Promise<T>,
  ): Promise<T> {
    const view = this.views.get(key) ?? new QueueView(key, this);
    const seat = this.seats.get(owner) ?? { view, staying: false, calls: 0 };
    if (!seat.idle) {
      if (view.tickets++ === 0) this.views.set(key, view);
      this.seats.set(owner, seat);
    }
    this.setStaying(seat, staying);
    const ended = (): void => {
      if (--seat.calls > 0 || seat.staying) return;
      this.seats.delete(owner);
      if (--view.tickets > 0) return;
      this.views.delete(key);
      this.unwatch?.(view);
    };
    const answer = seat.calls++ === 0 ? call(seat) : seat.idle!.then(() => call(seat));
    seat.idle = answer.then(ended, ended);
    return answer;
  }

  private setStaying(seat: Seat<E, P>, staying: boolean): void {
    seat.view.staying += Number(staying) - Number(seat.staying);
    seat.staying = staying;
  }
}
