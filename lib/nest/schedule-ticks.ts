import type { Tick } from '../core/once-per-tick.js';

/** Timers may fire this much before their time by the wall clock. */
const EARLY_FIRING = 20;

interface CronMetadata {
  cronTime: string | Date | { toJSDate(): Date };
  timeZone?: string;
  utcOffset?: number;
}

/** Works out which tick is firing from what `@Cron` or `@Interval` recorded on the method. */
export class ScheduleTicks {
  private lastIntervalTick: number | undefined;

  constructor(private readonly methodName: string) {}

  async tickAt(now: number, scheduled: object): Promise<Tick> {
    const cron = Reflect.getMetadata('SCHEDULE_CRON_OPTIONS', scheduled) as
      CronMetadata | undefined;
    if (cron) return cronTick(now + EARLY_FIRING, cron);
    const interval = Reflect.getMetadata('SCHEDULE_INTERVAL_OPTIONS', scheduled) as
      { timeout: number } | undefined;
    if (interval) return this.intervalTick(now, Math.max(Number(interval.timeout), 1));
    throw new TypeError(
      `${this.methodName}: @OncePerTick needs @Cron or @Interval on the same method`,
    );
  }

  private intervalTick(now: number, period: number): Tick {
    let id = Math.floor(now / period);
    // A timer that fires on the edge of two ticks must not land in the same one twice.
    const isEarly = (id + 1) * period - now <= Math.min(EARLY_FIRING, period / 4);
    if (id === this.lastIntervalTick && isEarly) id++;
    this.lastIntervalTick = id;
    return { id: id * period, remaining: (id + 1) * period - now };
  }
}

/** The last scheduled time up to `now`, by the library that @nestjs/schedule itself fires with. */
async function cronTick(
  now: number,
  { cronTime, timeZone, utcOffset }: CronMetadata,
): Promise<Tick> {
  if (typeof cronTime !== 'string') {
    return { id: Number('toJSDate' in cronTime ? cronTime.toJSDate() : cronTime), remaining: 0 };
  }
  const { CronTime } = await import('cron');
  const schedule = new CronTime(cronTime);
  // cron reads a zone of 0 as none.
  const zone = timeZone ?? (utcOffset === 0 ? 'UTC' : utcOffset);
  const after = (time: number): number =>
    schedule.getNextDateFrom(new Date(time), zone as string | undefined).toMillis();
  let lookBack = 1000;
  while (after(now - lookBack) > now) lookBack *= 2;
  let id = after(now - lookBack);
  let next = after(id);
  while (next <= now) [id, next] = [next, after(next)];
  return { id, remaining: next - now };
}
