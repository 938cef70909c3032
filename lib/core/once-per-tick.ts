import { LONGEST_DELAY } from '../contract/read-options.js';
import type { Locker } from './locker.js';
import type { Plan } from './plan.js';

/** How far apart the instances' clocks may be. A tick's mark outlasts the tick by this much. */
const SKEW_TOLERANCE = 60_000;

/** One occurrence of a schedule. */
export interface Tick {
  /** The same on every instance. */
  readonly id: number;
  /** Milliseconds until the next one. */
  readonly remaining: number;
}

/**
 * Runs work unless the tick has been run or the last run goes on. Two locks do it: a mark for the
 * tick, which stays, and the job's own, which lasts for the run.
 */
export function runOncePerTick<T>(
  locker: Locker,
  key: string,
  plan: Plan,
  findTick: () => Promise<Tick>,
  work: () => T | PromiseLike<T>,
): Promise<T | undefined> {
  const run = async (): Promise<T | undefined> => {
    // An instance that is going must not mark a tick that it may be unable to run.
    if (locker.shutdown.begun) return undefined;
    const tick = await findTick();
    const holdAtLeast = Math.min(Math.ceil(tick.remaining) + SKEW_TOLERANCE, LONGEST_DELAY);
    const mark = await locker.acquire(`${key}@${tick.id}`, { ...plan, holdAtLeast });
    if (!mark) return undefined;
    try {
      return await locker.run(key, plan, () => {
        void mark.end();
        return work();
      });
    } finally {
      // An instance that comes later in this tick may find that the last run has ended.
      if (!mark.ended) mark.tenure.waiveHoldAtLeast?.();
      await mark.end();
    }
  };
  const done = run();
  locker.shutdown.track({ done });
  return done;
}
