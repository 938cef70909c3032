import type { Client } from './client.js';
import { readData, toNumber, type NodeData } from './layout.js';
import { unlessTurnedDown } from './zookeeper-errors.js';

/** How long one reading of the leader's clock is used. */
const CLOCK_AGE = 1000;

/** A twin as it was read. */
export interface Twin extends Partial<NodeData> {
  readonly version: number;
  /** Milliseconds until it ends. It is 0 if it was written again while it was being removed. */
  readonly timeLeft: number;
}

/** ZooKeeper never ends a persistent node, so whoever reads a twin whose time is up removes it. */
export class Twins {
  private clock: { readonly askedAt: number; readonly offset: Promise<number> } | undefined;

  constructor(private readonly root: string) {}

  /** Gives `undefined` if the twin has ended. */
  async read(client: Client, path: string): Promise<Twin | undefined> {
    const [node, offset] = await Promise.all([client.data(path), this.clockOffset(client)]);
    if (!node) return undefined;
    const { version, mtime } = node.stat;
    const data = readData(node.data);
    const endsAt = toNumber(mtime) + (data.life ?? 0);
    const timeLeft = Math.max(endsAt - (performance.now() + offset), 0);
    if (timeLeft === 0) {
      // The removal also fails if another reader has got there first.
      const isGone = (await client.remove(path, version)) || !(await client.stat(path));
      if (isGone) return undefined;
    }
    return { ...data, version, timeLeft };
  }

  /** No client's clock is trusted. A write to the root comes back stamped with the leader's. */
  private clockOffset(client: Client): Promise<number> {
    const askedAt = performance.now();
    if (this.clock && askedAt - this.clock.askedAt < CLOCK_AGE) return this.clock.offset;
    const offset = client
      .commit((transaction) => transaction.setData(this.root, Buffer.alloc(0)))
      .then(
        ([result]) => toNumber(result!.stat!.mtime) - performance.now(),
        (error: unknown) => {
          this.clock = undefined;
          // To a user who may only read, no twin ever ends.
          return unlessTurnedDown(error) ?? -Infinity;
        },
      );
    this.clock = { askedAt, offset };
    return offset;
  }
}
