// Finds circles in who waits for whom. It does no I/O, and every instance computes the same.
import { admits, type HolderRecord, type KeyRecord } from '../../contract/index.js';

/** A reader's limit. JSON has no `Infinity`. */
export const UNLIMITED = 9_999_999;

/** A call that waits for a key while it, its callers or its transactions hold others. */
export interface Wait {
  /** The waits of a circle are ordered by this. It starts with the time at which the call began. */
  readonly id: string;
  /** Without the prefix. */
  readonly key: string;
  readonly limit: number;
  /** The tickets that stay held while it waits: each owner, with its limit. */
  readonly holds: Readonly<Record<string, number>>;
  /** A list that waits by itself is never chosen, because the next in its line would take over. */
  readonly mayGiveUp: boolean;
}

/** One step of a circle: a wait, and the holder of its key that the next wait keeps from leaving. */
export interface Link {
  readonly wait: Wait;
  readonly holder: HolderRecord;
}

/** What has been read of the waits, and of the keys that they wait for. */
export class WaitGraph {
  readonly records = new Map<string, KeyRecord | null>();
  private readonly waits: Wait[] = [];
  private readonly waitsByOwner = new Map<string, Wait[]>();
  /** The waits that cannot end before one of them gives up. */
  private stuck: Set<Wait> | undefined;

  add(wait: Wait): void {
    this.waits.push(wait);
    for (const owner of Object.keys(wait.holds)) {
      const known = this.waitsByOwner.get(owner);
      if (known) known.push(wait);
      else this.waitsByOwner.set(owner, [wait]);
    }
  }

  holdersOf(key: string): readonly HolderRecord[] {
    return this.records.get(key)?.holders ?? [];
  }

  waitsKeeping(owner: string): readonly Wait[] {
    return this.waitsByOwner.get(owner) ?? [];
  }

  /** A circle that this wait has to break, because it is the youngest in it that may give up. */
  circleOf(first: Wait): Link[] | undefined {
    const stuck = (this.stuck ??= this.findStuck());
    if (!first.mayGiveUp || !stuck.has(first)) return undefined;
    // Breadth first, so that the circle is a shortest one.
    const reachedBy = new Map<Wait, Link | undefined>([[first, undefined]]);
    for (const wait of reachedBy.keys()) {
      for (const holder of this.holdersOf(wait.key)) {
        for (const next of this.waitsKeeping(holder.owner)) {
          if (next === first) return pathTo({ wait, holder }, reachedBy);
          const yields = next.mayGiveUp && next.id > first.id;
          if (stuck.has(next) && !yields && !reachedBy.has(next))
            reachedBy.set(next, { wait, holder });
        }
      }
    }
    return undefined;
  }

  /** Strikes out each wait that can end by itself, until none of those left can. */
  private findStuck(): Set<Wait> {
    const stuck = new Set(this.waits);
    for (let size = -1; size !== stuck.size;) {
      size = stuck.size;
      for (const wait of stuck) if (!this.isKeptOut(wait, stuck)) stuck.delete(wait);
    }
    return stuck;
  }

  private isKeptOut({ key, limit }: Wait, stuck: Set<Wait>): boolean {
    const stuckLimits = this.holdersOf(key).flatMap(
      ({ owner }) => this.waitsKeeping(owner).find((wait) => stuck.has(wait))?.holds[owner] ?? [],
    );
    if (stuckLimits.length === 0) return false;
    const smallestLimit = Math.min(limit, ...stuckLimits);
    if (!admits(stuckLimits.length, smallestLimit)) return true;
    // What keeps a reader from readers is a writer ahead of it, who waits for all of them.
    return smallestLimit === UNLIMITED && this.records.get(key)!.waiting > 1;
  }
}

function pathTo(last: Link, reachedBy: Map<Wait, Link | undefined>): Link[] {
  const path: Link[] = [];
  for (let link: Link | undefined = last; link; link = reachedBy.get(link.wait)) path.push(link);
  return path.reverse();
}
