import { printable, StoreRefusedError } from '../../contract/index.js';
import type { Alarm, AlarmClock } from '../../timing/alarm-clock.js';

/** A store that answers some requests and fails others is still in one outage. */
const CALM_BEFORE_RECOVERY = 1000;
const MOST_REMEMBERED_WARNINGS = 100;

export interface LogSink {
  log(message: string): void;
  warn(message: string): void;
  error(message: string): void;
}

/** Says what an operator must know, without a line for every call. */
export class LockLog {
  private readonly warned = new Set<string>();
  isStoreDown = false;
  private recovery?: Alarm;

  constructor(
    private readonly sink: LogSink,
    private readonly clock: AlarmClock,
    private readonly storeName: string,
  ) {}

  error(message: string): void {
    this.write('error', message);
  }

  note(message: string): void {
    this.write('log', printable(message));
  }

  warn(message: string): void {
    this.write('warn', printable(message));
  }

  warnOnce(message: string): void {
    if (this.warned.has(message)) return;
    if (this.warned.size === MOST_REMEMBERED_WARNINGS) this.warned.clear();
    this.warned.add(message);
    this.warn(message);
  }

  storeFailed(error: Error): void {
    if (error instanceof StoreRefusedError) return this.warnOnce(error.message);
    this.clock.clear(this.recovery);
    this.recovery = undefined;
    if (!this.isStoreDown)
      this.error(`${this.storeName} is unavailable: ${printable(error.message)}`);
    this.isStoreDown = true;
  }

  /** A closed application has no more use for the news that the store is back. */
  storeClosed(): void {
    this.clock.clear(this.recovery);
  }

  storeAnswered(): void {
    this.recovery ??= this.clock.after(CALM_BEFORE_RECOVERY, () => {
      this.isStoreDown = false;
      this.write('log', `${this.storeName} is available again`);
    });
  }

  private write(level: keyof LogSink, message: string): void {
    try {
      this.sink[level](message);
    } catch {
      // A broken logger must not interrupt a renewal or a release, and there is nobody left to tell.
    }
  }
}
