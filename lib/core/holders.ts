import type { AlarmClock } from './alarm-clock.js';
import { Chain } from './chain.js';
import type { LockEvents } from './lock-events.js';
import type { LockHandle } from './lock-handle.js';
import type { LockLog } from './lock-log.js';

/** The locks that one application holds, from the grant until the release or the loss. */
export class Holders {
  readonly all = new Chain<LockHandle>();
  /** Set during shutdown. */
  onRemoved?: (handle: LockHandle) => void;

  constructor(
    readonly clock: AlarmClock,
    private readonly events: LockEvents,
    private readonly log: LockLog,
  ) {}

  add(handle: LockHandle): void {
    this.all.push(handle);
    this.clock.keepAlive(1);
    const { maxHold } = handle.plan;
    if (maxHold < Infinity)
      handle.maxHoldAlarm = this.clock.after(maxHold, () => handle.outstayed());
  }

  remove(handle: LockHandle): void {
    if (!this.all.remove(handle)) return;
    this.clock.keepAlive(-1);
    this.clock.clear(handle.maxHoldAlarm);
    if (handle.announcedAt !== undefined) {
      if (handle.loss) this.log.error(handle.loss.message);
      this.events.holdEnded(handle);
    }
    this.onRemoved?.(handle);
  }
}
