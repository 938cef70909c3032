import { Observable, Subject, type Observer, type Operator, type Subscription } from 'rxjs';
import type { AlarmClock } from './alarm-clock.js';
import type { LockHandle } from './lock-handle.js';
import type { LockLog } from './lock-log.js';
import type { Call } from './waiter.js';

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

type Listener<T> = Partial<Observer<T>> | ((value: T) => void) | null;

/** RxJS rethrows a subscriber's error from a timer, which would end the process and its locks. */
class ShieldedObservable<T> extends Observable<T> {
  constructor(
    private readonly inner: Observable<T>,
    private readonly report: (error: unknown) => void,
  ) {
    super();
  }

  override lift<R>(operator?: Operator<T, R>): Observable<R> {
    return new ShieldedObservable(this.inner.lift(operator), this.report);
  }

  override subscribe(
    listener?: Listener<T>,
    error?: ((error: unknown) => void) | null,
    complete?: (() => void) | null,
  ): Subscription {
    if (listener && 'closed' in listener) return this.inner.subscribe(listener);
    const observer: Partial<Observer<T>> =
      listener && typeof listener === 'object'
        ? listener
        : {
            next: listener ?? undefined,
            error: error ?? undefined,
            complete: complete ?? undefined,
          };
    const shield = (deliver: () => unknown): void => {
      (async () => deliver())().catch(this.report);
    };
    return this.inner.subscribe({
      next: (value) => shield(() => observer.next?.(value)),
      error: (thrown) =>
        shield(() => (observer.error ? observer.error(thrown) : this.report(thrown))),
      complete: () => shield(() => observer.complete?.()),
    });
  }
}

/** Builds an event only if someone listens. */
export class LockEvents {
  private readonly subject = new Subject<LockEvent>();
  readonly stream: Observable<LockEvent>;

  constructor(
    log: LockLog,
    private readonly clock: AlarmClock,
  ) {
    this.stream = new ShieldedObservable(this.subject.asObservable(), (error) =>
      log.warnOnce(`A subscriber of events$ threw ${String(error)}`),
    );
  }

  waitEnded(type: LockWaitEvent['type'], { keys, plan, startedAt }: Call): void {
    if (!this.subject.observed) return;
    const waitMs = performance.now() - startedAt;
    this.subject.next({ type, key: keys[0]!, keys, label: plan.label, waitMs });
  }

  holdEnded({ keys, plan, announcedAt, loss }: LockHandle): void {
    if (!this.subject.observed) return;
    const holdMs = performance.now() - announcedAt!;
    const type = loss ? 'lost' : 'released';
    // The store's answer may have come in another caller's context.
    this.clock.outsideCallers(() =>
      this.subject.next({ type, key: keys[0]!, keys, label: plan.label, holdMs }),
    );
  }

  complete(): void {
    this.subject.complete();
  }
}
