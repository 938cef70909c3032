import type { KeyRecord, StoreConnection, StoreContext, Ticket } from '../../contract/index.js';
import { countHolders } from '../../contract/index.js';
import type { Addresses } from '../ordered/addresses.js';
import type { Snapshot } from '../ordered/entry.js';
import { OrderedConnection } from '../ordered/ordered-connection.js';
import { readData, type ZooKeeperPlace } from './layout.js';
import { Sessions } from './sessions.js';
import { TicketNode } from './ticket-node.js';
import { Tree } from './tree.js';
import { watchQueue, type View } from './watch-queue.js';

/** Keeps each ticket as an ephemeral sequential node under a node for its key. */
export class ZooKeeperConnection
  extends OrderedConnection<TicketNode, ZooKeeperPlace>
  implements StoreConnection
{
  private readonly tree: Tree;
  private readonly sessions: Sessions;
  private readonly creating = new Map<string, Promise<void>>();

  constructor(target: Addresses, context: StoreContext) {
    super(context);
    this.tree = new Tree(target.path, context.prefix);
    this.sessions = new Sessions(target, this.tree, context.timeout);
  }

  async inspect(key: string): Promise<KeyRecord | null> {
    return this.tree.inspect(await this.sessions.anyLink(), this.tree.parentOf(key));
  }

  list(keyPrefix: string): AsyncIterable<KeyRecord[]> {
    return this.tree.list(() => this.sessions.anyLink(), keyPrefix);
  }

  async forceRelease(key: string, owner: string): Promise<boolean> {
    const held = await this.removeOwned(key, owner, countHolders);
    this.context.nudge(owner);
    return held;
  }

  async ping(): Promise<void> {
    await this.tree.reachLeader(await this.sessions.anyLink());
  }

  async close(): Promise<void> {
    this.sessions.close();
  }

  async read({ session, parent }: TicketNode): Promise<Snapshot<ZooKeeperPlace>> {
    return this.tree.read(await session.link(), parent);
  }

  watch(view: View): void {
    watchQueue(view, (key) => this.views.get(key)).catch(() => view.recheck());
  }

  protected async join(ticket: Ticket, seemsFree: boolean): Promise<TicketNode> {
    const session = this.sessions.lasting(ticket.ttl);
    const node = new TicketNode(ticket, session, this.tree);
    const link = await session.link().catch((error: unknown) => {
      session.nodes.forget(node);
      throw error;
    });
    try {
      await this.create(node, seemsFree);
    } catch (error) {
      session.nodes.abandon(node);
      throw error;
    }
    session.touch(node);
    this.tree.sweep(link).catch(() => {});
    return node;
  }

  protected keep(node: TicketNode, granting: boolean): Promise<boolean> {
    return node.keep(granting);
  }

  protected leave(node: TicketNode, keepFor: number): Promise<boolean> {
    return node.leave(keepFor).finally(() => node.session.nodes.abandon(node));
  }

  protected erase({ key, owner }: Ticket): Promise<unknown> {
    return this.removeOwned(key, owner, (places) => places.length);
  }

  protected describe(place: ZooKeeperPlace, node: TicketNode): Promise<string | undefined> {
    return (place.about ??= node.session
      .link()
      .then((link) => link.data(`${node.parent}/${place.node}`))
      .then(
        (found) => readData(found?.data).about,
        () => undefined,
      ));
  }

  /**
   * A create that finds no parent is repeated, and could be overtaken meanwhile. So one ticket goes
   * first, and those that come while it does follow together once its node holds the parent open.
   */
  private create(node: TicketNode, seemsFree: boolean): Promise<void> {
    const { key } = node.ticket;
    const earlier = this.creating.get(key);
    if (earlier) return earlier.then(() => node.create(false));
    const first = node.create(seemsFree).finally(() => this.creating.delete(key));
    this.creating.set(key, first);
    return first;
  }

  /** Removes an owner's places among the first so many. */
  private async removeOwned(
    key: string,
    owner: string,
    count: (places: readonly ZooKeeperPlace[]) => number,
  ): Promise<boolean> {
    const link = await this.sessions.anyLink();
    const parent = this.tree.parentOf(key);
    const { places } = await this.tree.read(link, parent);
    const owned = places.slice(0, count(places)).filter((place) => place.owner === owner);
    return owned.length > 0 && this.tree.removePlaces(link, parent, owned);
  }
}
