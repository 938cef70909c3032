import { LONGEST_DELAY } from '../../../contract/read-options.js';
import type { Batcher } from '../scripts/batcher.js';
import { VISIT } from './pruning.js';
import { Request } from './request.js';

/** The hold ends on the server a little later than this instance can be sure that it lasts. */
const MARGIN = 100;

/** Removes the records of holds that `holdAtLeast` has kept, once they have ended. */
export class Leftovers {
  /** By the time of their visit. Keys that are due about together share a timer. */
  private readonly visits = new Map<number, { keys: string[]; timer: NodeJS.Timeout }>();

  constructor(private readonly batcher: Batcher) {}

  add(key: string, endsAt: number): void {
    const now = performance.now();
    const step = 2 ** Math.ceil(Math.log2(Math.max((endsAt - now) / 16, MARGIN)));
    const time = Math.ceil((endsAt + MARGIN) / step) * step;
    if (this.visits.get(time)?.keys.push(key)) return;
    const timer = setTimeout(() => this.visit(time), Math.min(time - now, LONGEST_DELAY)).unref();
    this.visits.set(time, { keys: [key], timer });
  }

  close(): void {
    for (const { timer } of this.visits.values()) clearTimeout(timer);
    this.visits.clear();
  }

  /** What a failed visit leaves is pruned like anything that a crashed process has left. */
  private visit(time: number): void {
    for (const key of this.visits.get(time)!.keys) this.batcher.add(new Request(VISIT, key));
    this.visits.delete(time);
  }
}
