import { countHolders, type HolderRecord, type KeyRecord } from '../../contract/index.js';
import type { Snapshot } from '../ordered/entry.js';
import { KEPT, nameOf, readData, readPlaces, startOfNames } from './layout.js';
import { tokenOf, toNumber, type ZooKeeperPlace } from './layout.js';
import type { Link } from './link.js';
import { codeOf, NO_NODE, unlessTurnedDown } from './zookeeper-errors.js';

const PAGE_SIZE = 200;
const SWEEP_EVERY = 60_000;
const SWEEP_SIZE = 500;
/** How long one reading of the server's clock is used. */
const CLOCK_AGE = 1000;

/** Reads the nodes of one prefix, and tidies up what dead applications have left in them. */
export class Tree {
  private readonly root: string;
  private clock: { readonly askedAt: number; readonly offset: Promise<number> } | undefined;
  private sweptAt = -Infinity;

  constructor(
    chroot: string,
    private readonly prefix: string,
  ) {
    this.root = `${chroot}/${nameOf(`${prefix}queues`)}`;
  }

  parentOf(key: string): string {
    return `${this.root}/${nameOf(key.slice(this.prefix.length))}`;
  }

  /** Also creates the root. */
  async reachLeader(link: Link): Promise<void> {
    try {
      await link.commit((transaction) => transaction.check(this.root));
    } catch (error) {
      if (codeOf(error) !== NO_NODE) throw error;
      await link.createWithParents(this.root);
    }
  }

  /** Removes children in order, then the parent if it is empty. Answers whether any was there. */
  async remove(link: Link, parent: string, children: readonly string[]): Promise<boolean> {
    const paths = [...children.map((name) => `${parent}/${name}`), parent];
    const removed = await Promise.all(paths.map((path) => link.remove(path)));
    return removed.slice(0, -1).includes(true);
  }

  /** The ephemeral node goes first, because a twin can be created for as long as it is there. */
  removePlaces(link: Link, parent: string, places: readonly ZooKeeperPlace[]): Promise<boolean> {
    return this.remove(
      link,
      parent,
      places.flatMap(({ id }) => [id, id + KEPT]),
    );
  }

  async read(link: Link, parent: string): Promise<Required<Snapshot<ZooKeeperPlace>>> {
    const children = await link.children(parent);
    const found = readPlaces(children ?? []);
    const ended = new Set<ZooKeeperPlace>();
    let changesIn = Infinity;
    const twins = found.filter(({ id, node }) => node !== id);
    await Promise.all(
      twins.map(async (twin) => {
        const left = await this.timeLeft(link, `${parent}/${twin.node}`);
        if (left === undefined) ended.add(twin);
        else changesIn = Math.min(changesIn, left);
      }),
    );
    const places = found.filter((place) => !ended.has(place));
    // A user who may only read does without tidying.
    if (children && places.length === 0) await link.remove(parent).catch(unlessTurnedDown);
    return { places, changesIn };
  }

  async inspect(link: Link, parent: string): Promise<KeyRecord | null> {
    const { places } = await this.read(link, parent);
    const front = places.slice(0, countHolders(places));
    const nodes = await Promise.all(front.map(({ node }) => link.data(`${parent}/${node}`)));
    let key: string | undefined;
    const holders = front.flatMap(({ owner }, index): HolderRecord[] => {
      if (!nodes[index]) return [];
      const { data, stat } = nodes[index];
      const { about, life, fencingToken = tokenOf(stat.czxid), ...rest } = readData(data);
      key ??= rest.key;
      const acquiredAt = toNumber(life ? stat.ctime : stat.mtime);
      const expiresAt = life && toNumber(stat.mtime) + life;
      return [{ owner, about, fencingToken, acquiredAt, expiresAt }];
    });
    if (key !== undefined) return { key, holders, waiting: places.length - front.length };
    // The holders left between the two reads, but the key may have passed to a waiter.
    return holders.length === 0 && places.length > front.length ? this.inspect(link, parent) : null;
  }

  /** ZooKeeper gives all of a node's children at once, so only what is in them comes in pages. */
  async *list(connect: () => Promise<Link>, keyPrefix: string): AsyncGenerator<KeyRecord[]> {
    const start = startOfNames(keyPrefix.slice(this.prefix.length));
    const all = (await (await connect()).children(this.root)) ?? [];
    const names = all.filter((name) => name.startsWith(start)).sort();
    for (let from = 0; from < names.length; from += PAGE_SIZE) {
      const link = await connect();
      const page = names.slice(from, from + PAGE_SIZE);
      const records = await Promise.all(
        page.map((name) => this.inspect(link, `${this.root}/${name}`)),
      );
      yield records.flatMap((record) => (record?.key.startsWith(keyPrefix) ? record : []));
    }
  }

  /** Now and then reads some queues, since a key that is never asked for again is never read. */
  async sweep(link: Link): Promise<void> {
    if (performance.now() - this.sweptAt < SWEEP_EVERY) return;
    this.sweptAt = performance.now();
    const names = (await link.children(this.root)) ?? [];
    const from = Math.floor(Math.random() * names.length);
    for (let count = 0; count < Math.min(names.length, SWEEP_SIZE); count++) {
      const name = names[(from + count) % names.length]!;
      await this.read(link, `${this.root}/${name}`).catch(unlessTurnedDown);
    }
  }

  /** Gives `undefined` if the twin has gone, and removes it if its time is up. */
  private async timeLeft(link: Link, path: string): Promise<number | undefined> {
    const [twin, offset] = await Promise.all([link.data(path), this.clockOffset(link)]);
    if (!twin) return undefined;
    const endsAt = toNumber(twin.stat.mtime) + (readData(twin.data).life ?? 0);
    const left = endsAt - (performance.now() + offset);
    if (left > 0) return left;
    return (await link.remove(path, twin.stat.version)) ? undefined : 0;
  }

  /** No client's clock is trusted. A write is stamped with the leader's. */
  private clockOffset(link: Link): Promise<number> {
    const askedAt = performance.now();
    if (this.clock && askedAt - this.clock.askedAt < CLOCK_AGE) return this.clock.offset;
    const offset = link
      .commit((transaction) => transaction.setData(this.root, Buffer.alloc(0)))
      .then(
        ([result]) => toNumber(result!.stat!.mtime) - performance.now(),
        (error: unknown) => {
          this.clock = undefined;
          return unlessTurnedDown(error) ?? -Infinity;
        },
      );
    this.clock = { askedAt, offset };
    return offset;
  }
}
