import { AsyncLocalStorage } from 'node:async_hooks';
import type { Call } from '../../core/calls/call.js';
import { deferred } from '../../timing/deferred.js';
import type { RunLocked } from './locked-method.js';

type Step = IteratorResult<unknown, unknown>;

/** Runs a function in the async context of the locked work. */
type Inside = <T>(move: () => T) => T;

/** Holds the lock from the first `next()` until the generator ends, throws or is returned from. */
export async function* lockedGenerator(
  runLocked: RunLocked,
  createSource: () => AsyncGenerator,
): AsyncGenerator {
  const entered = deferred<[Call, Inside]>();
  const finished = deferred();
  let released = runLocked((call) => {
    entered.resolve([call, AsyncLocalStorage.snapshot()]);
    return finished.promise;
  });
  const [call, inside] = await Promise.race([entered.promise, released.then(() => [])]);
  if (!call || !inside) return undefined;
  try {
    return yield* readUnder(call, inside, inside(createSource));
  } catch (error) {
    // The method's own error wins over a loss.
    released = released.catch(() => {});
    throw error;
  } finally {
    finished.resolve();
    await released;
  }
}

/** Each step runs in the lock's context, and none starts or is passed on after a loss. */
function readUnder(
  call: Call,
  inside: Inside,
  source: AsyncGenerator,
): AsyncIterableIterator<unknown> {
  const close = (value?: unknown): Promise<Step> => inside(() => source.return(value));
  const isLost = (): boolean => !call.held && call.loss !== undefined;

  async function step(move: () => Promise<Step>): Promise<Step> {
    const result = isLost() ? undefined : await inside(move);
    if (result && !isLost()) return result;
    await close();
    throw call.loss;
  }

  return {
    next: (value?: unknown) => step(() => source.next(value)),
    throw: (error: unknown) => step(() => source.throw(error)),
    return: close,
    [Symbol.asyncIterator]() {
      return this;
    },
  };
}
