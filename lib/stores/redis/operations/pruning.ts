import type { Batcher } from '../scripts/batcher.js';
import { plainOperation, Request } from './request.js';

export const PRUNE = plainOperation<[removed: number, ...keysToVisit: string[]]>('prune');
export const VISIT = plainOperation<unknown>('inspect');

/** Removes what crashed processes left in a slot, while it finds any. It never rejects. */
export async function prune(batcher: Batcher, slot: number | undefined): Promise<void> {
  try {
    while (slot !== undefined) {
      const [removed, ...keys] = await batcher.add(new Request(PRUNE, slot));
      // A script may touch only the keys that it was given, and an inspection tidies its key.
      await Promise.all(keys.map((key) => batcher.add(new Request(VISIT, key))));
      if (removed + keys.length === 0) return;
    }
  } catch {
    // The next heartbeat tries again.
  }
}
