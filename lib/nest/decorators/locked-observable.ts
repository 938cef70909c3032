import { Observable } from 'rxjs';
import type { Call } from '../../core/calls/call.js';
import { PublicLock } from '../../core/calls/public-lock.js';
import { LightSignal } from '../../timing/on-abort.js';
import type { RunLocked } from './locked-method.js';

/** Takes the lock on subscription, and releases it before the stream ends. */
export function lockedObservable(
  runLocked: RunLocked,
  createSource: () => Observable<unknown>,
): Observable<unknown> {
  return new Observable((subscriber) => {
    const unsubscribed = new LightSignal();

    const relay = (call: Call): Promise<void> =>
      new Promise((resolve, reject) => {
        unsubscribed.listen(() => call.interrupt('its subscriber unsubscribed'));
        const subscription = createSource().subscribe({
          next: (value) => call.held && subscriber.next(value),
          error: reject,
          complete: resolve,
        });
        PublicLock.whenAborted(call.lock, (reason) => {
          try {
            subscription.unsubscribe();
            // A stream that was cut short must not look complete to a subscriber who is still there.
            if (reason && !unsubscribed.aborted) reject(reason);
            else resolve();
          } catch (error) {
            reject(error);
          }
        });
      });

    // Ending the stream tears it down too, which is no reason to abort the lock's signal.
    runLocked(relay, unsubscribed).then(
      () => {
        unsubscribed.listen(undefined);
        subscriber.complete();
      },
      (error) => {
        unsubscribed.listen(undefined);
        subscriber.error(error);
      },
    );
    return () => unsubscribed.abort();
  });
}
