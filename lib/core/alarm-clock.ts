import { AsyncLocalStorage } from 'node:async_hooks';
import { LONGEST_DELAY } from '../contract/read-options.js';

/** Something that wants to be called at a time on the monotonic clock. */
export interface Alarm {
  ringsAt: number;
  /** -1 while it is not set. */
  heapIndex: number;
  ring(): void;
}

/** Every deadline of one application, in a heap. The one timer moves only for an earlier one. */
export class AlarmClock {
  private readonly heap: Alarm[] = [];
  /** Runs what belongs to no caller. A timer, for one, would keep a caller's context and ring in it. */
  readonly outsideCallers = AsyncLocalStorage.snapshot();
  private timer?: NodeJS.Timeout;
  private timerAt = Infinity;
  private keepers = 0;
  private stopped = false;

  set(alarm: Alarm, time: number): void {
    this.clear(alarm);
    if (time === Infinity || this.stopped) return;
    alarm.ringsAt = time;
    this.place(alarm, this.heap.push(alarm) - 1);
    if (time < this.timerAt) this.startTimer(time);
  }

  clear(alarm: Alarm | undefined): void {
    if (!alarm || alarm.heapIndex < 0) return;
    const index = alarm.heapIndex;
    alarm.heapIndex = -1;
    const last = this.heap.pop()!;
    if (last !== alarm) this.place(last, index);
  }

  after(delay: number, ring: () => void): Alarm {
    const alarm = { ringsAt: Infinity, heapIndex: -1, ring };
    this.set(alarm, performance.now() + delay);
    return alarm;
  }

  /** Alarms keep the process alive only while someone waits for, or holds, a lock. */
  keepAlive(change: 1 | -1): void {
    this.keepers += change;
    if (this.keepers === 0) this.timer?.unref();
    else this.timer?.ref();
  }

  stop(): void {
    this.stopped = true;
    clearTimeout(this.timer);
    for (const alarm of this.heap.splice(0)) alarm.heapIndex = -1;
  }

  private startTimer(time: number): void {
    clearTimeout(this.timer);
    this.timerAt = time;
    const delay = Math.min(Math.max(Math.ceil(time - performance.now()), 1), LONGEST_DELAY);
    this.timer = this.outsideCallers(() => setTimeout(() => this.ringDue(), delay));
    if (this.keepers === 0) this.timer.unref();
  }

  private ringDue(): void {
    const now = performance.now();
    for (let alarm = this.heap[0]; alarm && alarm.ringsAt <= now; alarm = this.heap[0]) {
      this.clear(alarm);
      alarm.ring();
    }
    this.timerAt = Infinity;
    if (this.heap[0]) this.startTimer(this.heap[0].ringsAt);
  }

  /** Sifts an alarm up or down from a vacant position. */
  private place(alarm: Alarm, vacant: number): void {
    const { heap } = this;
    for (;;) {
      let other = (vacant - 1) >> 1;
      if (vacant === 0 || heap[other]!.ringsAt <= alarm.ringsAt) {
        other = 2 * vacant + 1;
        if (other + 1 < heap.length && heap[other + 1]!.ringsAt < heap[other]!.ringsAt) other++;
        if (other >= heap.length || heap[other]!.ringsAt >= alarm.ringsAt) break;
      }
      (heap[vacant] = heap[other]!).heapIndex = vacant;
      vacant = other;
    }
    (heap[vacant] = alarm).heapIndex = vacant;
  }
}
