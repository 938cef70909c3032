import { AsyncLocalStorage } from 'node:async_hooks';
import { LONGEST_DELAY } from '../contract/read-options.js';

/** Something that wants to be called at a time on the monotonic clock. */
export interface Alarm {
  /** -1 while it is not set. */
  heapIndex: number;
  ring(): void;
}

/** Every deadline of one application, in a heap. The one timer moves only for an earlier one. */
export class AlarmClock {
  private readonly heap: Alarm[] = [];
  /** When each alarm of the heap rings. Side by side, they are compared without cache misses. */
  private readonly times: number[] = [];
  /** Runs what belongs to no caller. A timer, for one, would keep a caller's context and ring in it. */
  readonly outsideCallers = AsyncLocalStorage.snapshot();
  private timer?: NodeJS.Timeout;
  private timerAt = Infinity;
  private keepers = 0;
  private stopped = false;

  set(alarm: Alarm, time: number): void {
    this.clear(alarm);
    if (time === Infinity || this.stopped) return;
    this.times.push(time);
    this.place(alarm, time, this.heap.push(alarm) - 1);
    if (time < this.timerAt) this.startTimer(time);
  }

  clear(alarm: Alarm | undefined): void {
    if (!alarm || alarm.heapIndex < 0) return;
    const index = alarm.heapIndex;
    alarm.heapIndex = -1;
    const last = this.heap.pop()!;
    const time = this.times.pop()!;
    if (last !== alarm) this.place(last, time, index);
  }

  after(delay: number, ring: () => void): Alarm {
    const alarm = { heapIndex: -1, ring };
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
    while (this.heap.length > 0) this.clear(this.heap.at(-1));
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
    for (let alarm = this.heap[0]; alarm && this.times[0]! <= now; alarm = this.heap[0]) {
      this.clear(alarm);
      alarm.ring();
    }
    this.timerAt = Infinity;
    if (this.heap[0]) this.startTimer(this.times[0]!);
  }

  /** Sifts an alarm up or down from a vacant position. */
  private place(alarm: Alarm, time: number, vacant: number): void {
    const { heap, times } = this;
    for (;;) {
      let other = (vacant - 1) >> 1;
      if (vacant === 0 || times[other]! <= time) {
        other = 2 * vacant + 1;
        if (other + 1 < times.length && times[other + 1]! < times[other]!) other++;
        if (other >= times.length || times[other]! >= time) break;
      }
      (heap[vacant] = heap[other]!).heapIndex = vacant;
      times[vacant] = times[other]!;
      vacant = other;
    }
    (heap[vacant] = alarm).heapIndex = vacant;
    times[vacant] = time;
  }
}
