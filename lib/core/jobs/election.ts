import { printable, quote, type Lock } from '../../contract/index.js';
import type { Settings } from '../calls/settings.js';
import type { Call } from '../calls/call.js';
import { runningCall } from '../calls/context.js';
import type { Locker } from '../locker.js';
import type { Task } from '../shutdown.js';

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
  private term: Call | undefined;

  constructor(
    private readonly locker: Locker,
    private readonly name: string,
    private readonly settings: Settings,
    private readonly work: (lock: Lock) => unknown,
  ) {
    if (locker.shutdown.state !== 'running') this.stop();
    // A term belongs to no request or transaction, whichever one has started the election.
    this.done = locker.clock.outsideCallers(() => this.stand());
    locker.shutdown.track(this);
  }

  get isLeader(): boolean {
    return !this.withdrawal.signal.aborted && this.term?.held === true;
  }

  async resign(): Promise<void> {
    this.stop();
    let caller = runningCall();
    while (caller && caller !== this.term) caller = caller.runningCaller();
    if (!caller) await this.done;
  }

  stop(): void {
    this.withdrawal.abort();
    this.term?.interrupt('the leader resigned');
  }

  private async stand(): Promise<void> {
    const { signal } = this.withdrawal;
    let pause = SHORTEST_PAUSE;
    while (!signal.aborted) {
      const failed = await this.serveTerm();
      const termLength = this.locker.clock.now() - (this.term?.grantedAt ?? Infinity);
      if (!failed || termLength > LONGEST_PAUSE) pause = SHORTEST_PAUSE;
      await this.rest(pause);
      pause = Math.min(pause * 2, LONGEST_PAUSE);
    }
  }

  /** Answers whether the term ended in an error other than a loss, which is logged elsewhere. */
  private async serveTerm(): Promise<boolean> {
    const { signal } = this.withdrawal;
    const lead = (call: Call): unknown => {
      this.term = call;
      return this.work(call.lock);
    };
    this.term = undefined;
    try {
      await this.locker.run(this.locker.newCall(this.name, this.settings, signal), lead);
      return false;
    } catch (error) {
      if (signal.aborted || this.wasLost) return false;
      this.locker.log.error(`Leading ${quote(this.name)} failed: ${printable(String(error))}`);
      return true;
    }
  }

  private get wasLost(): boolean {
    return this.term?.loss !== undefined;
  }

  private rest(delay: number): Promise<void> {
    const { clock } = this.locker;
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
