import { LONGEST_DELAY, type CleanOptions } from '../../contract/read-options.js';
import type { Settings } from '../calls/settings.js';
import type { Call } from '../calls/call.js';
import type { Locker } from '../locker.js';
import { cronTick, intervalTick, type CleanSchedule, type Tick } from './ticks.js';

/** How far apart the instances' clocks may be. A tick's mark outlasts the tick by this much. */
const SKEW_TOLERANCE = 60_000;

/** What every job's lock has, whatever the module's defaults are. */
export const TICK_OPTIONS: CleanOptions = {
  wait: 0,
  onBusy: 'skip',
  reentrant: false,
  transactional: false,
};

/**
 * Runs a job unless its tick has been run or its last run goes on. Two locks do it: a mark for the
 * tick, which stays, and the job's own, which lasts for the run.
 */
export class TickRunner {
  /** By job, for as long as the next firing could fall into the same tick. */
  private readonly lastIntervalTicks = new Map<string, number>();

  constructor(private readonly locker: Locker) {}

  run<T>(
    key: string,
    schedule: CleanSchedule,
    settings: Settings,
    work: (call: Call) => T | PromiseLike<T>,
  ): Promise<T | undefined> {
    const done = this.runOnce(key, schedule, settings, work);
    this.locker.shutdown.track({ done });
    return done;
  }

  private async runOnce<T>(
    key: string,
    schedule: CleanSchedule,
    settings: Settings,
    work: (call: Call) => T | PromiseLike<T>,
  ): Promise<T | undefined> {
    const { locker } = this;
    // An instance that is going must not mark a tick that it may be unable to run.
    if (locker.shutdown.state !== 'running') return undefined;
    const tick = await this.currentTick(key, schedule);
    const holdAtLeast = Math.min(Math.ceil(tick.remaining) + SKEW_TOLERANCE, LONGEST_DELAY);
    const mark = locker.newCall(`${key}@${tick.id}`, { ...settings, holdAtLeast });
    if (!(await locker.acquire(mark))) return undefined;
    try {
      return await locker.run(locker.newCall(key, settings), (call) => {
        void mark.end();
        return work(call);
      });
    } finally {
      // If the work never started, an instance that comes later in this tick may still run it.
      await mark.cancel();
    }
  }

  private async currentTick(key: string, schedule: CleanSchedule): Promise<Tick> {
    if (typeof schedule !== 'number') return cronTick(Date.now(), schedule);
    const { lastIntervalTicks } = this;
    const tick = intervalTick(Date.now(), schedule, lastIntervalTicks.get(key));
    lastIntervalTicks.set(key, tick.id);
    this.locker.clock.after(tick.remaining + schedule, () => {
      if (lastIntervalTicks.get(key) === tick.id) lastIntervalTicks.delete(key);
    });
    return tick;
  }
}
