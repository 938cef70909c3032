import type { QueueView } from '../ordered/queue-view.js';
import { KEPT, type ZooKeeperPlace } from './layout.js';
import type { Link } from './link.js';
import type { TicketNode } from './ticket-node.js';

export type View = QueueView<TicketNode, ZooKeeperPlace>;

/** Asking after one node costs about as much as reading this many names. */
const NAMES_PER_REQUEST = 20;

/**
 * The fewest places of which one must go before the waiter can hold: the one with the smallest
 * limit, and that many directly ahead. For a mutex that is the one before it, so there is no herd.
 */
export function blockersOf<P extends { limit: number }>(ahead: readonly P[], limit: number): P[] {
  let strictest: P | undefined;
  for (const place of ahead) {
    if (place.limit < limit && place.limit <= (strictest?.limit ?? limit)) strictest = place;
  }
  return strictest ? [strictest, ...ahead.slice(-strictest.limit)] : ahead.slice(-limit);
}

/** Watches for the departures that matter to the view's first waiter. */
export async function watchQueue(
  view: View,
  viewOf: (key: string) => View | undefined,
): Promise<void> {
  const waiter = view.front()?.waiter;
  if (!waiter) return;
  const link = await waiter.session.link();
  const { ahead = [] } = view.front() ?? {};
  for (const place of blockersOf(ahead, waiter.ticket.limit)) {
    link.watchDeletion(`${waiter.parent}/${place.node}`, () => {
      // A watch cannot be taken back, so it may outlive its view and serve the next.
      const current = viewOf(view.key);
      if (current?.has(place.id)) catchUp(current, link, place).catch(() => current.recheck());
    });
  }
}

/** Others may have left unwatched. In a long queue it is cheaper to ask after just those ahead. */
async function catchUp(view: View, link: Link, trigger: ZooKeeperPlace): Promise<void> {
  const { waiter, ahead = [] } = view.front() ?? {};
  if (!waiter || ahead.length * NAMES_PER_REQUEST > view.size) return view.recheck();
  await Promise.all(
    ahead.map(async ({ id }) => {
      const path = `${waiter.parent}/${id}`;
      const nodes = await Promise.all([link.stat(path), link.stat(path + KEPT)]);
      if (!nodes.some(Boolean)) view.remove(id);
    }),
  );
  if (view.has(trigger.id)) view.recheck();
}
