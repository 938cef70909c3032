import { printable, quote, type Lock } from '../contract/index.js';
import { runningLock } from './lock-context.js';
import type { LockHandle } from './lock-handle.js';
import type { Locker } from './locker.js';
import type { Plan } from './plan.js';
import type { Task } from './shutdown.js';

const SHORTEST_PAUSE = 1000;
const LONGEST_PAUSE = 30_000;

/** This instance's candidacy in an election. */
export interface Leadership {
  /** Whether this instance leads right now. It reads the clock, as `Lock.held` does. */
  readonly isLeader: boolean;
  /**
   * Withdraws for good. Aborts the work's signal, and resolves once the work has ended and the
   * lock is released (at once, if the work itself calls it). Never rejects.
   */
  resign(): Promise<void>;
}

/** Stands for a lock again and again, and runs the work whenever it wins. */
export class Election implements Leadership, Task {
  readonly done: Promise<void>;
  private readonly withdrawal = new AbortController();
  private lock: LockHandle | undefined;

  constructor(
    private readonly locker: Locker,
    private readonly name: string,
    private readonly plan: Plan,
    private readonly work: (lock: Lock) => unknown,
  ) {
    if (locker.shutdown.begun) this.stop();
    this.done = this.stand();
    locker.shutdown.track(this);
  }

  get isLeader(): boolean {
    return !this.withdrawal.signal.aborted && this.lock?.held === true;
  }

  async resign(): Promise<void> {
    this.stop();
    let caller = runningLock();
    while (caller && caller !== this.lock) caller = caller.caller;
    if (!caller) await this.done;
  }

  stop(): void {
    this.withdrawal.abort();
    this.lock?.interrupt('the leader resigned');
  }

  private async stand(): Promise<void> {
    const { signal } = this.withdrawal;
    for (let pause = SHORTEST_PAUSE; !signal.aborted;) {
      this.lock = undefined;
      const failed = await this.serveTerm();
      const lasted =
        performance.now() - ((this.lock as LockHandle | undefined)?.announcedAt ?? Infinity);
      if (!failed || lasted > LONGEST_PAUSE) pause = SHORTEST_PAUSE;
      await this.rest(pause);
      pause = Math.min(pause * 2, LONGEST_PAUSE);
    }
  }

  /** Answers whether the term ended in an error other than a loss, which is logged elsewhere. */
  private async serveTerm(): Promise<boolean> {
    const { signal } = this.withdrawal;
    try {
      await this.locker.run(this.name, this.plan, (lock) => this.work((this.lock = lock)), signal);
      return false;
    } catch (error) {
      if (signal.aborted || this.lock?.loss) return false;
      this.locker.log.error(`Leading ${quote(this.name)} failed: ${printable(String(error))}`);
      return true;
    }
  }

  private rest(delay: number): Promise<void> {
    const { clock } = this.locker.gateway;
    const { signal } = this.withdrawal;
    return new Promise((resolve) => {
      if (signal.aborted) return resolve();
      const alarm = clock.after(delay, resolve);
      signal.onabort = () => {
        clock.clear(alarm);
        resolve();
      };
    });
  }
}
