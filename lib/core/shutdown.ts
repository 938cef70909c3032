import type { Call } from './calls/call.js';
import type { Locker } from './locker.js';

/** How often, in milliseconds, shutdown looks for calls whose grace is over. */
const SWEEP_EVERY = 20;

/** Work that the library itself started, such as a tick or an election. */
export interface Task {
  readonly done: Promise<unknown>;
  stop?(): void;
}

type ShutdownState =
  | 'running'
  /** The rest of the application is still up, and may be waiting for locked work of its own. */
  | 'draining'
  /** Nothing else waits for locked work any more. The store is connected only while it is in use. */
  | 'closed';

/**
 * Ends an application's use of locks without failing work that would have finished otherwise. No
 * call is refused for coming late. Each gets `shutdownGrace`, from the start of the shutdown or
 * from its own start if that is later.
 */
export class Shutdown {
  state: ShutdownState = 'running';
  private readonly tasks = new Set<Task>();
  private startedAt = Infinity;
  private draining: Promise<void> | undefined;
  private closing: Promise<void> | undefined;
  private isSweepDue = false;
  private disconnecting: Promise<void> | undefined;
  private onIdle: (() => void) | undefined;
  private onForgotten: ((call: Call) => void) | undefined;

  constructor(
    private readonly locker: Locker,
    private readonly grace: number,
  ) {}

  /** Whether `drain` would have anything to wait for. */
  get hasRunningWork(): boolean {
    return this.tasks.size > 0 || this.runningWork().length > 0;
  }

  track(task: Task): void {
    const forget = (): boolean => this.tasks.delete(task);
    this.tasks.add(task);
    task.done.then(forget, forget);
  }

  /** Lets running work finish while the rest of the application, its database too, is still up. */
  drain(): Promise<void> {
    return (this.draining ??= this.drainOnce());
  }

  /** Waits for what is left, and disconnects. */
  close(): Promise<void> {
    return (this.closing ??= this.closeOnce());
  }

  /** Starts the grace. Other modules may wait for locked work in any hook, so this comes first. */
  begin(): void {
    if (this.state !== 'running') return;
    this.state = 'draining';
    this.startedAt = this.locker.clock.now();
    this.activityChanged();
    for (const task of this.tasks) task.stop?.();
  }

  /** @param forgotten A call that has just been released or lost. */
  activityChanged(forgotten?: Call): void {
    if (forgotten) this.onForgotten?.(forgotten);
    if (this.locker.activity > 0) {
      this.sweepSoon();
    } else if (this.state === 'closed') {
      this.onIdle?.();
      this.disconnectWhenIdle().catch(() => {});
    }
  }

  private runningWork(): Call[] {
    return this.locker.calls.toArray().filter((call) => call.runsWork && call.state !== 'waiting');
  }

  private async drainOnce(): Promise<void> {
    this.begin();
    const running = new Set(this.runningWork());
    const workEnded = new Promise<void>((resolve) => {
      if (running.size === 0) resolve();
      this.onForgotten = (call) => running.delete(call) && running.size === 0 && resolve();
    });
    const ended = [workEnded, ...[...this.tasks].map(({ done }) => done)];
    await this.locker.clock.waitAtMost(this.grace, Promise.allSettled(ended));
  }

  private async closeOnce(): Promise<void> {
    await this.drain();
    this.state = 'closed';
    const idle = new Promise<void>((resolve) => (this.onIdle = resolve));
    this.sweep();
    this.activityChanged();
    // Calls that keep coming must not hold the shutdown up for ever.
    await this.locker.clock.waitAtMost(this.grace, idle);
    this.sweep();
    try {
      await this.disconnectWhenIdle();
    } finally {
      this.locker.events.subject.complete();
    }
  }

  private sweepSoon(): void {
    if (this.isSweepDue) return;
    this.isSweepDue = true;
    this.locker.clock.after(SWEEP_EVERY, () => {
      this.isSweepDue = false;
      this.sweep();
      this.activityChanged();
    });
  }

  /** Deals with the calls whose grace is over. */
  private sweep(): void {
    const { calls, clock } = this.locker;
    const isClosed = this.state === 'closed';
    const now = clock.now();
    const isLate = (since: number): boolean => now >= Math.max(since, this.startedAt) + this.grace;
    const refusal = new Error('the application is shutting down');
    const reason = `it was still held at the end of shutdownGrace (${this.grace} ms)`;
    // From the last, so that no ticket is made for a waiter who is about to leave too.
    const lastFirst = calls.toArray().reverse();
    for (const { waiter, startedAt, settings } of lastFirst) {
      // While the application is up, a wait with an end of its own is left to reach it.
      if (isLate(startedAt) && (isClosed || settings.wait === Infinity)) waiter?.fail(refusal);
    }
    for (const call of lastFirst) {
      if (!call.isAnnounced || !isLate(call.grantedAt)) continue;
      if (isClosed) call.giveUp(reason);
      else call.interrupt(reason);
    }
  }

  private disconnectWhenIdle(): Promise<void> {
    return (this.disconnecting ??= this.disconnect());
  }

  /** Gives releases that are under way one `storeTimeout` to land. */
  private async disconnect(): Promise<void> {
    const { gateway } = this.locker;
    // Whatever has just ended may be about to send a release, or to take its next lock.
    await Promise.resolve();
    const landed = new Promise<void>((resolve) => gateway.scheduler.whenIdle(resolve));
    await gateway.clock.waitAtMost(gateway.scheduler.timeout, landed);
    this.disconnecting = undefined;
    if (this.locker.activity === 0) await gateway.disconnect(() => this.activityChanged());
  }
}
