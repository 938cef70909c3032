import type { Link } from './link.js';
import type { Tree } from './tree.js';
import { unlessTurnedDown } from './zookeeper-errors.js';

/** An ephemeral node that this application has, or may have, created. */
export interface OwnNode {
  readonly parent: string;
  readonly stem: string;
  /** Its whole name, or empty until that is known. */
  readonly id: string;
  /** When it counts as abandoned, unless it is kept before then. */
  lapsesAt: number;
}

/** What the node adds to the transaction that ends its session. */
const weigh = ({ parent, stem }: OwnNode): number => parent.length + stem.length + 15;

/** A session's nodes. The session would keep them all, so those that are not wanted are removed. */
export class OwnNodes {
  pathBytes = 0;
  readonly wanted = new Set<OwnNode>();
  readonly litter = new Set<OwnNode>();

  constructor(private readonly tree: Tree) {}

  adopt(node: OwnNode): void {
    this.wanted.add(node);
    this.pathBytes += weigh(node);
  }

  /** The node is gone, or was never asked for. */
  forget(node: OwnNode): void {
    if (this.wanted.delete(node) || this.litter.delete(node)) this.pathBytes -= weigh(node);
  }

  /** The node may be there still. It is removed before anything else on the next connection. */
  abandon(node: OwnNode): void {
    if (this.wanted.delete(node)) this.litter.add(node);
  }

  async clearLitter(link: Link): Promise<void> {
    const remove = async ({ id, parent, stem }: OwnNode): Promise<void> => {
      const names = id ? [id] : ((await link.children(parent)) ?? []);
      await this.tree.remove(
        link,
        parent,
        names.filter((name) => name.startsWith(stem)),
      );
    };
    await Promise.all(
      [...this.litter].map(async (node) => {
        await remove(node).catch(unlessTurnedDown);
        this.forget(node);
      }),
    );
  }
}
