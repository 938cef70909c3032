import type { Granted, StoreContext, Ticket, Waiting } from '../../contract/index.js';
import { LocalTicket, type Backend } from './local-ticket.js';
import { QueueView } from './queue-view.js';
import type { OwnRecord, QueuedTicket } from './records.js';

/**
 * The calls about one ticket, for a server that keeps one record for each ticket and orders them by
 * creation. The server runs no logic, so each application applies the admission rule itself.
 */
export abstract class OrderedConnection<Own extends OwnRecord, Queued extends QueuedTicket> {
  protected abstract readonly backend: Backend<Own, Queued>;
  /** A key has a view for as long as this application has a ticket for it. */
  protected readonly views = new Map<string, QueueView<Own, Queued>>();

  constructor(readonly context: StoreContext) {}

  claim(ticket: Ticket, mayQueue: boolean): Promise<Granted | Waiting> {
    return this.localOf(ticket).claim(mayQueue);
  }

  renew(ticket: Ticket): Promise<number | false> {
    return this.localOf(ticket).renew();
  }

  release(ticket: Ticket, keepFor: number): Promise<boolean> {
    return this.localOf(ticket).release(keepFor);
  }

  detach(ticket: Ticket, keeper: string, keepFor: number): Promise<boolean> {
    // To both stores, a life of 0 would mean a record with no end.
    return this.localOf(ticket).detach(keeper, Math.max(keepFor, 1));
  }

  resume(keeper: string, ticket: Ticket): Promise<number | false> {
    return this.localOf(ticket).resume(keeper);
  }

  async forceRelease(key: string, owner: string): Promise<boolean> {
    const held = await this.backend.removeOwned(key, owner, true);
    this.context.nudge(owner);
    return held;
  }

  /** A ticket that has left, or that comes from another connection, starts afresh. */
  private localOf(ticket: Ticket): LocalTicket<Own, Queued> {
    const { key, storeState: known } = ticket;
    if (known instanceof LocalTicket && known.ticket === ticket && known.backend === this.backend) {
      return known as LocalTicket<Own, Queued>;
    }
    const view = this.views.get(key) ?? new QueueView(key, this.backend);
    if (view.users++ === 0) this.views.set(key, view);
    const local = new LocalTicket(ticket, view, this.backend, () => {
      ticket.storeState = undefined;
      if (--view.users > 0) return;
      this.views.delete(key);
      this.backend.unwatch(view);
    });
    return (ticket.storeState = local);
  }
}
