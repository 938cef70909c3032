import { defer, type Observable } from 'rxjs';
import type { LockKeys } from '../core/keys.js';
import type { LockOptions } from '../core/options.js';
import { LOCK_NAMES, readOptions } from '../contract/read-options.js';
import { interceptorFor } from './interceptor-lookup.js';
import { describeMethod, installWrapper, methodName } from './locked-method.js';

/** The options of `@WithLock`. Bad ones throw a `TypeError` when the class is defined. */
export interface WithLockOptions extends LockOptions {
  /**
   * `'skip'` resolves `undefined`, or completes empty, in place of `LockBusyError` once `wait` is
   * over. The method does not run.
   * @default 'throw'
   */
  onBusy?: 'throw' | 'skip';
}

/** A method whose end can be awaited. */
export type LockableMethod = (...args: never[]) => PromiseLike<unknown> | Observable<unknown>;

/**
 * Runs a method that returns a Promise or an Observable under a distributed lock.
 *
 * @param keys A template such as `'coupon:<userId>'`, a list of templates, or a function of the
 * method's arguments. Placeholders are `<name>`, `<name.path>`, `<0>` and `<this.name>`.
 * @throws TypeError when the class is defined, for a bad template or option. A call rejects with
 * `LockBusyError`, `LockUnavailableError`, `LockLostError` or `LockKeyError`.
 */
export function WithLock<This extends object, Method extends LockableMethod>(
  keys: LockKeys | ((this: NoInfer<This>, ...args: Parameters<NoInfer<Method>>) => LockKeys),
  options?: WithLockOptions,
): <Actual extends Method>(
  target: This,
  key: string | symbol,
  descriptor: TypedPropertyDescriptor<Actual> & { value?: Method },
) => void {
  return (target, key, descriptor) => {
    const clean = readOptions(options, [...LOCK_NAMES, 'onBusy'], methodName(target, key));
    const method = describeMethod(target, key, descriptor, keys, clean);
    const returnType = Reflect.getMetadata('design:returntype', target, key) as
      { prototype?: Partial<Observable<unknown>> } | undefined;

    function lockedObservable(this: object, ...args: unknown[]): Observable<unknown> {
      return defer(() => interceptorFor(this, method.name).interceptObservable(method, this, args));
    }

    // Not an async function, which would cost every call three more promises.
    function lockedPromise(this: object, ...args: unknown[]): Promise<unknown> {
      try {
        return interceptorFor(this, method.name).interceptPromise(method, this, args);
      } catch (error) {
        return Promise.reject(error);
      }
    }

    const isObservable = typeof returnType?.prototype?.subscribe === 'function';
    installWrapper(target, descriptor, isObservable ? lockedObservable : lockedPromise);
  };
}
