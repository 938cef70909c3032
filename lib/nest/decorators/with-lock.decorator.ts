import { isAsyncFunction, isGeneratorFunction } from 'node:util/types';
import type { Observable } from 'rxjs';
import type { LockKeys } from '../../core/calls/keys.js';
import type { LockOptions } from '../../core/calls/options.js';
import { LOCK_NAMES, readOptions } from '../../contract/read-options.js';
import { interceptorFor } from './interceptor-lookup.js';
import { installWrapper } from './install-wrapper.js';
import { lockedGenerator } from './locked-generator.js';
import { describeMethod, methodName, type LockedMethod, type RunLocked } from './locked-method.js';
import { lockedObservable } from './locked-observable.js';

/** Other decorators, such as MikroORM's `@Transactional`, take only a method that looks `async`. */
const ASYNC_FUNCTION = Object.getPrototypeOf(async () => {}) as object;

const OPTION_NAMES = [...LOCK_NAMES, 'onBusy'] as const;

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
export type LockableMethod = (
  ...args: never[]
) => PromiseLike<unknown> | Observable<unknown> | AsyncIterable<unknown>;

type FromCall<This, Method extends LockableMethod, Result> = (
  this: NoInfer<This>,
  ...args: Parameters<NoInfer<Method>>
) => Result;

/**
 * Runs a method under a distributed lock. It must return a Promise or an Observable, or be an async
 * generator.
 *
 * @param keys A template such as `'coupon:<userId>'`, a list of templates, or a function of the
 * method's arguments. Placeholders are `<name>`, `<name.path>`, `<0>` and `<this.name>`.
 * @param options The options, or a function of `this` and the arguments that gives them for a call.
 * @throws TypeError when the class is defined, for a bad template or option. A call rejects with
 * `LockBusyError`, `LockUnavailableError`, `LockLostError` or `LockKeyError`.
 */
export function WithLock<This extends object, Method extends LockableMethod>(
  keys: LockKeys | FromCall<This, Method, LockKeys>,
  options?: WithLockOptions | FromCall<This, Method, WithLockOptions | undefined>,
): <Actual extends Method>(
  target: This,
  key: string | symbol,
  descriptor: TypedPropertyDescriptor<Actual> & { value?: Method },
) => void {
  return (target, key, descriptor) => {
    const name = methodName(target, key);
    const method = describeMethod(target, key, descriptor, keys, readGiven(options, name));
    const { body } = method;

    function runner(instance: object, args: unknown[]): RunLocked {
      return (work, signal) =>
        interceptorFor(instance, name).intercept(method, instance, args, work, signal);
    }

    // Not an async function, which would cost every call three more promises.
    function asPromise(this: object, ...args: unknown[]): Promise<unknown> {
      try {
        return interceptorFor(this, name).intercept(method, this, args, () =>
          body.apply(this, args),
        );
      } catch (error) {
        return Promise.reject(error);
      }
    }

    function asObservable(this: object, ...args: unknown[]): Observable<unknown> {
      return lockedObservable(
        runner(this, args),
        () => body.apply(this, args) as Observable<unknown>,
      );
    }

    function asGenerator(this: object, ...args: unknown[]): AsyncGenerator {
      return lockedGenerator(runner(this, args), () => body.apply(this, args) as AsyncGenerator);
    }

    if (isAsyncGenerator(target, key)) installWrapper(target, descriptor, asGenerator);
    else if (returnsObservable(target, key)) installWrapper(target, descriptor, asObservable);
    else
      installWrapper(
        target,
        descriptor,
        Object.setPrototypeOf(asPromise, ASYNC_FUNCTION) as typeof asPromise,
      );
  };
}

function readGiven(options: object | undefined, name: string): LockedMethod['options'] {
  if (typeof options !== 'function') return readOptions(options, OPTION_NAMES, name);
  return (instance, args) => readOptions(options.apply(instance, args), OPTION_NAMES, name);
}

/** While decorators run, the prototype still has the method as it was written. */
function isAsyncGenerator(target: object, key: string | symbol): boolean {
  const written: unknown = Object.getOwnPropertyDescriptor(target, key)?.value;
  return isAsyncFunction(written) && isGeneratorFunction(written);
}

function returnsObservable(target: object, key: string | symbol): boolean {
  const returnType = Reflect.getMetadata('design:returntype', target, key) as
    { prototype?: Partial<Observable<unknown>> } | undefined;
  return typeof returnType?.prototype?.subscribe === 'function';
}
