import { Observable } from 'rxjs';
import { LockKeyError } from '../contract/index.js';
import { checkKey } from '../core/keys.js';
import type { LockHandle } from '../core/lock-handle.js';
import type { Locker } from '../core/locker.js';
import { LightSignal } from '../core/on-abort.js';
import { runOncePerTick, type Tick } from '../core/once-per-tick.js';
import type { Plan } from '../core/plan.js';
import type { LockedMethod } from './locked-method.js';

/**
 * Takes every decorated call of one application: builds the key, acquires, runs and releases.
 * It is not a request interceptor, since those never see a call from one provider to another.
 */
export class LockInterceptor {
  private readonly plans = new WeakMap<LockedMethod, Plan>();

  constructor(private readonly locker: Locker) {}

  interceptPromise(method: LockedMethod, instance: object, args: unknown[]): Promise<unknown> {
    const keys = this.keysOf(method, instance, args);
    return this.locker.run(keys, this.planOf(method), () => method.body.apply(instance, args));
  }

  interceptTick(
    method: LockedMethod,
    instance: object,
    args: unknown[],
    findTick: () => Promise<Tick>,
  ): Promise<unknown> {
    const key = checkKey(this.keysOf(method, instance, args));
    return runOncePerTick(this.locker, key, this.planOf(method), findTick, () =>
      method.body.apply(instance, args),
    );
  }

  interceptObservable(
    method: LockedMethod,
    instance: object,
    args: unknown[],
  ): Observable<unknown> {
    return new Observable((subscriber) => {
      const unsubscribed = new LightSignal();
      const relay = (lock: LockHandle): Promise<void> =>
        new Promise((resolve, reject) => {
          unsubscribed.listener = () => lock.interrupt('its subscriber unsubscribed');
          const source = method.body.apply(instance, args) as Observable<unknown>;
          const subscription = source.subscribe({
            next: (value) => lock.held && subscriber.next(value),
            error: reject,
            complete: resolve,
          });
          lock.whenAborted(() => {
            try {
              subscription.unsubscribe();
              resolve();
            } catch (error) {
              reject(error);
            }
          });
        });
      const keys = this.keysOf(method, instance, args);
      // Ending the stream tears it down too, which is no reason to abort the lock's signal.
      const ended = (): typeof subscriber => ((unsubscribed.listener = undefined), subscriber);
      this.locker.run(keys, this.planOf(method), relay, unsubscribed).then(
        () => ended().complete(),
        (error) => ended().error(error),
      );
      return () => unsubscribed.abort();
    });
  }

  private planOf(method: LockedMethod): Plan {
    let plan = this.plans.get(method);
    if (!plan)
      this.plans.set(method, (plan = this.locker.plan(method.options, method.label, method.name)));
    return plan;
  }

  private keysOf(method: LockedMethod, instance: object, args: unknown[]): unknown {
    try {
      return method.buildKeys(instance, args);
    } catch (error) {
      const reason = 'building it threw an error, which is the cause';
      throw this.locker.logged(
        error instanceof LockKeyError ? error : new LockKeyError(method.label, reason, error),
      );
    }
  }
}
