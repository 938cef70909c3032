import { Subject, type Observable } from 'rxjs';
import type { HolderIdentity } from '../../contract/index.js';
import { ShieldedObservable } from '../../structures/shielded-observable.js';
import type { AlarmClock } from '../../timing/alarm-clock.js';
import type { Call } from '../calls/call.js';
import { readAbout } from '../calls/holder-info.js';
import type { Miss } from '../tickets/bid.js';
import type { LockLog } from './lock-log.js';

interface LockEventBase {
  /** The call's key, or the first of its keys. */
  readonly key: string;
  /** All of the call's keys. */
  readonly keys: readonly string[];
  /** Of low cardinality: the decorator's template, or the `label` of a service call. */
  readonly label: string;
}

/** A wait for a lock has ended. */
export interface LockWaitEvent extends LockEventBase {
  /** How it ended. */
  readonly type: 'acquired' | 'busy' | 'unavailable';
  /** Milliseconds since the call began. */
  readonly waitMs: number;
  /** The key that was last in the way, or `null` if the call did not wait. */
  readonly waitedFor: string | null;
  /** Who had that key, or `null` if that is unknown. */
  readonly holder: HolderIdentity | null;
}

/** A hold has ended. Exactly one follows each `acquired`. */
export interface LockHoldEvent extends LockEventBase {
  /** How it ended. */
  readonly type: 'released' | 'lost';
  /** Milliseconds since the lock was acquired. */
  readonly holdMs: number;
}

/** What `events$` emits. */
export type LockEvent = LockWaitEvent | LockHoldEvent;

/** Callers look at `subject.observed` first, so that no event is built while nobody listens. */
export class LockEvents {
  readonly subject = new Subject<LockEvent>();
  readonly stream: Observable<LockEvent>;

  constructor(
    log: LockLog,
    private readonly clock: AlarmClock,
  ) {
    this.stream = new ShieldedObservable(this.subject.asObservable(), (error) =>
      log.warnOnce(`A subscriber of events$ threw ${String(error)}`),
    );
  }

  waitEnded(type: LockWaitEvent['type'], call: Call, miss: Miss | undefined): void {
    this.subject.next({
      type,
      ...describe(call),
      waitMs: this.clock.now() - call.startedAt,
      waitedFor: miss?.key ?? null,
      holder: readAbout(miss?.blocker),
    });
  }

  holdEnded(call: Call): void {
    const type = call.loss ? 'lost' : 'released';
    const holdMs = this.clock.now() - call.grantedAt;
    // The store's answer may have come in another caller's context.
    this.clock.outsideCallers(() => this.subject.next({ type, ...describe(call), holdMs }));
  }
}

function describe({ keys, settings }: Call): LockEventBase {
  return { key: keys[0]!, keys, label: settings.label };
}
