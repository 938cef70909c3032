import type { QueueView } from '../ordered/queue-view.js';
import type { OwnRecord } from '../ordered/records.js';
import { isTwin, KEPT, type ZooKeeperTicket } from './layout.js';
import type { Client } from './client.js';

/** One of this application's tickets, as a node under its key's node. */
export interface ZooKeeperRecord extends OwnRecord {
  /** The path of its key's node. */
  readonly parent: string;
  /** A connection to a server that has seen the node. */
  client(): Promise<Client>;
}

export type View = QueueView<ZooKeeperRecord, ZooKeeperTicket>;

/** Asking after one node costs about as much as reading this many names. */
const NAMES_PER_REQUEST = 20;

/**
 * The fewest tickets of which one must go before the waiter can hold: the one with the smallest
 * limit, and that many directly ahead. For a mutex that is the one before it, so there is no herd.
 */
export function blockersOf<P extends { limit: number }>(ahead: readonly P[], limit: number): P[] {
  let strictest: P | undefined;
  for (const ticket of ahead) {
    if (ticket.limit < limit && ticket.limit <= (strictest?.limit ?? limit)) strictest = ticket;
  }
  return strictest ? [strictest, ...ahead.slice(-strictest.limit)] : ahead.slice(-limit);
}

/** Watches for the departures that matter to the view's first waiter. */
export async function watchQueue(view: View, views: ReadonlyMap<string, View>): Promise<void> {
  const waiter = view.firstWaiter()?.waiter;
  if (!waiter) return;
  const client = await waiter.client();
  const { ahead = [] } = view.firstWaiter() ?? {};
  for (const ticket of blockersOf(ahead, waiter.ticket.limit)) {
    client.watchDeletion(`${waiter.parent}/${ticket.node}`, () => {
      // A watch cannot be taken back, so it may outlive its view and serve the next.
      const current = views.get(view.key);
      if (current?.has(ticket.id)) catchUp(current, client).catch(() => current.recheck());
    });
  }
}

/** Others may have left unwatched. In a long queue it is cheaper to ask after just those ahead. */
async function catchUp(view: View, client: Client): Promise<void> {
  const { waiter, ahead = [] } = view.firstWaiter() ?? {};
  if (!waiter || ahead.length * NAMES_PER_REQUEST > view.size) return view.recheck();
  await Promise.all(
    ahead.map(async (ticket) => {
      const path = `${waiter.parent}/${ticket.id}`;
      const [node, twin] = await Promise.all([client.stat(path), client.stat(path + KEPT)]);
      if (!node && !twin) view.remove(ticket.id);
      else if (!node && !isTwin(ticket)) view.recheck();
    }),
  );
  // The watch also ends when its node moves to another session.
  view.reviewSoon();
}
