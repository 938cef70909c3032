import type { Lines } from './lines.js';
import type { LockEvents } from './lock-events.js';
import type { LockHandle } from './lock-handle.js';
import type { Call } from './waiter.js';

export const SHUTTING_DOWN = 'the application is shutting down';

/** Work that the library itself started, such as a tick or an election. */
export interface Task {
  readonly done: Promise<unknown>;
  stop?(): void;
}

/** Shutdown in two steps that share one grace period, because requests finish between them. */
export class Shutdown {
  private readonly tasks = new Set<Task>();
  private graceOver?: Promise<void>;
  private draining?: Promise<void>;
  private closing?: Promise<void>;
  private refusing = false;

  constructor(
    private readonly lines: Lines,
    private readonly events: LockEvents,
    private readonly grace: number,
  ) {}

  get begun(): boolean {
    return this.graceOver !== undefined;
  }

  /** To the end, a running holder may take the further locks that its work needs. */
  refuses(call: Call): boolean {
    return this.refusing && !call.caller?.held;
  }

  track(task: Task): void {
    const forget = (): boolean => this.tasks.delete(task);
    this.tasks.add(task);
    task.done.then(forget, forget);
  }

  /** Lets running work finish while the rest of the application, its database too, is still up. */
  drain(): Promise<void> {
    if (this.draining) return this.draining;
    const { clock } = this.lines.gateway;
    clock.keepAlive(1);
    this.graceOver = new Promise((resolve) => {
      clock.after(this.grace, () => {
        this.evictAll();
        resolve();
      });
    });
    const tasks = [...this.tasks];
    for (const task of tasks) task.stop?.();
    const running = this.lines.holders.all.toArray().filter((handle) => handle.scoped);
    const finished = Promise.allSettled([
      this.removalOf(running),
      ...tasks.map(({ done }) => done),
    ]);
    return (this.draining = Promise.race([finished, this.graceOver]).then(() => {}));
  }

  close(): Promise<void> {
    return (this.closing ??= this.closeOnce());
  }

  private async closeOnce(): Promise<void> {
    const { gateway, holders } = this.lines;
    await this.drain();
    this.refusing = true;
    this.turnAway((call) => this.refuses(call));
    // Requests may have taken locks after the grace ended.
    void this.graceOver!.then(() => this.evictAll());
    while (holders.all.size > 0) await this.removalOf(holders.all.toArray());
    this.turnAway(() => true);
    try {
      await gateway.close();
    } finally {
      gateway.clock.stop();
      this.events.complete();
    }
  }

  private removalOf(handles: readonly LockHandle[]): Promise<void> {
    const remaining = new Set(handles);
    return new Promise((resolve) => {
      if (remaining.size === 0) resolve();
      this.lines.holders.onRemoved = (handle) => {
        if (remaining.delete(handle) && remaining.size === 0) resolve();
      };
    });
  }

  private evictAll(): void {
    this.turnAway(() => true);
    const reason = `it was still held at the end of shutdownGrace (${this.grace} ms)`;
    for (const handle of this.lines.holders.all.toArray()) {
      if (handle.users > 0) handle.tenure.lost({ key: handle.keys[0]!, reason });
    }
  }

  private turnAway(isRefused: (call: Call) => boolean): void {
    const answer = new Error(SHUTTING_DOWN);
    for (const line of this.lines.all.toArray()) {
      for (const waiter of line.waiters.toArray().reverse()) {
        if (isRefused(waiter.call)) line.leave(waiter, { key: line.keys[0]!, answer });
      }
    }
  }
}
