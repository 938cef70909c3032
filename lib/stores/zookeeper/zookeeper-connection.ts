import { countHolders } from '../../contract/index.js';
import type { KeyRecord, Safeguard, StoreContext, Ticket } from '../../contract/index.js';
import type { Addresses } from '../ordered/addresses.js';
import type { Backend } from '../ordered/local-ticket.js';
import { OrderedConnection } from '../ordered/ordered-connection.js';
import type { Snapshot } from '../ordered/records.js';
import { isTwin, KEPT, readData, readTickets, type ZooKeeperTicket } from './layout.js';
import { ResumedTwin } from './resumed-twin.js';
import { Sessions, timeoutFor } from './sessions.js';
import { TicketNode } from './ticket-node.js';
import { Tree } from './tree.js';
import { watchQueue, type View, type ZooKeeperRecord } from './watch-queue.js';

/** Keeps each ticket as an ephemeral sequential node under a node for its key. */
export class ZooKeeperConnection extends OrderedConnection<ZooKeeperRecord, ZooKeeperTicket> {
  protected readonly backend: Backend<ZooKeeperRecord, ZooKeeperTicket> = this;
  private readonly tree: Tree;
  private readonly sessions: Sessions;
  /** For each key, the last blocker that was read. Its waiters ask after it again and again. */
  private readonly blockers = new Map<
    string,
    { owner: string; about: Promise<string | undefined> }
  >();

  constructor(target: Addresses, context: StoreContext) {
    super(context);
    this.tree = new Tree(target.path, context.prefix);
    this.sessions = new Sessions(target, this.tree, context);
  }

  async join(
    ticket: Ticket,
    { seemsFree }: { seemsFree: boolean },
    onUnsent: () => void,
  ): Promise<TicketNode> {
    const node = new TicketNode(ticket, this.sessions, onUnsent);
    await node.create(seemsFree);
    this.tree.sweepSometimes(() => node.client());
    return node;
  }

  async read(record: ZooKeeperRecord): Promise<Snapshot<ZooKeeperTicket>> {
    return this.tree.read(await record.client(), record.parent);
  }

  watch(view: View): void {
    watchQueue(view, this.views).catch(() => view.recheck());
  }

  unwatch(view: View): void {
    this.blockers.delete(view.key);
  }

  describe({ owner, node }: ZooKeeperTicket, waiter: ZooKeeperRecord): Promise<string | undefined> {
    const { key } = waiter.ticket;
    const known = this.blockers.get(key);
    if (known?.owner === owner) return known.about;
    const about = waiter
      .client()
      .then((client) => client.data(`${waiter.parent}/${node}`))
      .then(
        (found) => readData(found?.data).about,
        () => void this.blockers.delete(key),
      );
    this.blockers.set(key, { owner, about });
    return about;
  }

  async findDetached(keeper: string, ticket: Ticket): Promise<ResumedTwin | undefined> {
    const client = await this.sessions.anyClient();
    const parent = this.tree.parentOf(ticket.key);
    // The hold may have been detached a moment ago, through another server.
    await this.tree.reachLeader(client);
    const [head] = readTickets((await client.children(parent)) ?? []);
    if (!head || !isTwin(head)) return undefined;
    const twin = await this.tree.twins.read(client, `${parent}/${head.node}`);
    if (twin?.owner !== keeper) return undefined;
    return new ResumedTwin(ticket, head.id, twin, this.sessions);
  }

  async removeOwned(key: string, owner: string, holdersOnly: boolean): Promise<boolean> {
    const client = await this.sessions.anyClient();
    const parent = this.tree.parentOf(key);
    const { tickets } = await this.tree.read(client, parent);
    // A ticket that joined again after a lost reply may have two nodes.
    const isOwned = (ticket: ZooKeeperTicket): boolean => ticket.owner === owner;
    const holding = tickets.slice(0, countHolders(tickets)).filter(isOwned);
    const owned = holdersOnly ? holding : tickets.filter(isOwned);
    if (owned.length === 0) return false;
    // The ephemeral node goes first, because a twin can be created for as long as it is there.
    const nodes = owned.flatMap(({ id }) => [id, id + KEPT]);
    return (await this.tree.remove(client, parent, nodes)) && holding.length > 0;
  }

  async inspect(key: string): Promise<KeyRecord | null> {
    return this.tree.inspect(await this.sessions.anyClient(), this.tree.parentOf(key));
  }

  list(keyPrefix: string): AsyncIterable<KeyRecord[]> {
    return this.tree.list(() => this.sessions.anyClient(), keyPrefix);
  }

  async ping(): Promise<void> {
    await this.tree.reachLeader(await this.sessions.anyClient());
  }

  /** The server's bounds on sessions overrule `ttl`, and it tells them only by what it grants. */
  async safeguards(): Promise<Safeguard[]> {
    const asked = timeoutFor(this.context.ttl);
    const session = this.sessions.lasting(asked);
    await session.client();
    const on = session.timeout === asked;
    const found = `Asked for a session of ${asked} ms for the module's ttl, ZooKeeper grants`;
    const detail = on
      ? `${found} it.`
      : `${found} ${session.timeout} ms, and locks get that lease instead. ` +
        'Set minSessionTimeout and maxSessionTimeout so that every ttl in use lies between them.';
    return [{ name: 'lease length', on, detail }];
  }

  async close(): Promise<void> {
    this.sessions.close();
  }
}
