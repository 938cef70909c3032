import { countHolders, type HolderRecord, type KeyRecord } from '../../contract/index.js';
import type { Snapshot } from '../ordered/records.js';
import { isTwin, nameOf, readData, readTickets, startOfNames } from './layout.js';
import { tokenOf, toNumber, type ZooKeeperTicket } from './layout.js';
import type { Client } from './client.js';
import { Twins } from './twins.js';
import { codeOf, NO_NODE, unlessTurnedDown } from './zookeeper-errors.js';

const PAGE_SIZE = 200;
const SWEEP_EVERY = 60_000;
const SWEEP_SIZE = 500;

/** Reads the nodes of one prefix, and tidies up what dead applications have left in them. */
export class Tree {
  readonly twins: Twins;
  private readonly root: string;
  private sweptAt = -Infinity;

  constructor(
    chroot: string,
    private readonly prefix: string,
  ) {
    this.root = `${chroot}/${nameOf(`${prefix}queues`)}`;
    this.twins = new Twins(this.root);
  }

  parentOf(key: string): string {
    return `${this.root}/${nameOf(key.slice(this.prefix.length))}`;
  }

  /** Afterwards the client's server has seen every earlier write. It also creates the root. */
  async reachLeader(client: Client): Promise<void> {
    try {
      await client.commit((transaction) => transaction.check(this.root));
    } catch (error) {
      if (codeOf(error) !== NO_NODE) throw error;
      await client.createWithParents(this.root);
    }
  }

  /** Removes children in order, then the parent if it is empty. Answers whether any was there. */
  async remove(client: Client, parent: string, children: readonly string[]): Promise<boolean> {
    const paths = [...children.map((name) => `${parent}/${name}`), parent];
    const removed = await Promise.all(paths.map((path) => client.remove(path)));
    return removed.slice(0, -1).includes(true);
  }

  async read(client: Client, parent: string): Promise<Snapshot<ZooKeeperTicket>> {
    const children = await client.children(parent);
    const found = readTickets(children ?? []);
    let changesIn = Infinity;
    const withTwinRead = async (ticket: ZooKeeperTicket): Promise<ZooKeeperTicket[]> => {
      if (!isTwin(ticket)) return [ticket];
      const twin = await this.twins.read(client, `${parent}/${ticket.node}`);
      if (!twin) return [];
      changesIn = Math.min(changesIn, twin.timeLeft);
      return [{ ...ticket, owner: twin.owner ?? ticket.owner }];
    };
    const tickets = found.some(isTwin)
      ? (await Promise.all(found.map(withTwinRead))).flat()
      : found;
    // A user who may only read does without tidying.
    if (children && tickets.length === 0) await client.remove(parent).catch(unlessTurnedDown);
    return { tickets, changesIn };
  }

  async inspect(client: Client, parent: string): Promise<KeyRecord | null> {
    const { tickets } = await this.read(client, parent);
    const front = tickets.slice(0, countHolders(tickets));
    const nodes = await Promise.all(front.map(({ node }) => client.data(`${parent}/${node}`)));
    let key: string | undefined;
    const holders = front.flatMap(({ owner }, index): HolderRecord[] => {
      if (!nodes[index]) return [];
      const { data, stat } = nodes[index];
      const stored = readData(data);
      const { about, life, fencingToken = tokenOf(stat.czxid) } = stored;
      key ??= stored.key;
      const acquiredAt = toNumber(life ? stat.ctime : stat.mtime);
      const expiresAt = life && toNumber(stat.mtime) + life;
      return [{ owner, about, fencingToken, acquiredAt, expiresAt }];
    });
    if (key !== undefined) return { key, holders, waiting: tickets.length - front.length };
    // The holders left between the two reads, but the key may have passed to a waiter.
    return holders.length === 0 && tickets.length > front.length
      ? this.inspect(client, parent)
      : null;
  }

  /** ZooKeeper gives all of a node's children at once, so only what is in them comes in pages. */
  async *list(connect: () => Promise<Client>, keyPrefix: string): AsyncGenerator<KeyRecord[]> {
    const start = startOfNames(keyPrefix.slice(this.prefix.length));
    const all = (await (await connect()).children(this.root)) ?? [];
    const names = all.filter((name) => name.startsWith(start)).sort();
    for (let from = 0; from < names.length; from += PAGE_SIZE) {
      const client = await connect();
      const page = names.slice(from, from + PAGE_SIZE);
      const records = await Promise.all(
        page.map((name) => this.inspect(client, `${this.root}/${name}`)),
      );
      yield records.flatMap((record) => (record?.key.startsWith(keyPrefix) ? record : []));
    }
  }

  /** Now and then reads some queues, since a key that is never asked for again is never read. */
  sweepSometimes(connect: () => Promise<Client>): void {
    if (performance.now() - this.sweptAt < SWEEP_EVERY) return;
    this.sweptAt = performance.now();
    connect()
      .then((client) => this.sweep(client))
      .catch(() => {});
  }

  private async sweep(client: Client): Promise<void> {
    const names = (await client.children(this.root)) ?? [];
    const from = Math.floor(Math.random() * names.length);
    for (let count = 0; count < Math.min(names.length, SWEEP_SIZE); count++) {
      const name = names[(from + count) % names.length]!;
      await this.read(client, `${this.root}/${name}`).catch(unlessTurnedDown);
    }
  }
}
