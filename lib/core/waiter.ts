import type { Obstacle } from './acquisition.js';
import type { Alarm } from './alarm-clock.js';
import type { Link } from './chain.js';
import type { Line } from './line.js';
import type { LockHandle } from './lock-handle.js';
import { onAbort, type Signal } from './on-abort.js';
import type { Plan } from './plan.js';

/** One call for a lock. */
export interface Call {
  readonly keys: readonly string[];
  readonly plan: Plan;
  readonly signal: Signal | undefined;
  /** The lock of the running call that made this one. */
  readonly caller: LockHandle | undefined;
  readonly startedAt: number;
}

/** A call that stands in a line until it is seated, times out or is aborted. */
export class Waiter implements Link<Waiter> {
  previous: Waiter | undefined;
  next: Waiter | undefined;
  private readonly stopListening: (() => void) | undefined;
  private timeout: Alarm | undefined;

  constructor(
    private readonly line: Line,
    readonly call: Call,
    private readonly resolve: (outcome: LockHandle | Obstacle) => void,
  ) {
    line.gateway.clock.keepAlive(1);
    this.stopListening =
      call.signal &&
      onAbort(call.signal, () =>
        line.leave(this, { key: call.keys[0]!, answer: new Error('aborted') }),
      );
  }

  /** However short its wait, a caller is not refused before something is known to be in its way. */
  startTimeout(): void {
    const left = this.call.startedAt + this.call.plan.wait - performance.now();
    if (left <= 0) this.line.timedOut(this);
    else this.timeout = this.line.gateway.clock.after(left, () => this.line.timedOut(this));
  }

  settle(outcome: LockHandle | Obstacle): void {
    const { clock } = this.line.gateway;
    clock.keepAlive(-1);
    clock.clear(this.timeout);
    this.stopListening?.();
    this.resolve(outcome);
  }
}
