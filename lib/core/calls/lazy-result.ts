import { isGeneratorObject } from 'node:util/types';
import { isObservable } from 'rxjs';

const OBSERVABLE =
  'returned an Observable that would run unlocked. For @WithLock, declare the return type as ' +
  "Observable<T> (not async, and imported without 'type'); otherwise await lastValueFrom() inside.";
const GENERATOR =
  'returned a generator that would run unlocked. For @WithLock, make the method itself ' +
  '`async *` (with a compiler target of ES2018 or later); otherwise read the generator inside.';

/** @throws TypeError if locked work has returned something that only starts when it is read. */
export function refuseLazyResult(result: object, name: string): void {
  // `in` comes first because some proxies throw when an unknown property is read.
  if ('lift' in result && isObservable(result)) throw new TypeError(`${name} ${OBSERVABLE}`);
  if ('next' in result && (isGeneratorObject(result) || isAsyncIterator(result))) {
    throw new TypeError(`${name} ${GENERATOR}`);
  }
}

/** This is what a compiler makes of an async generator for an older target. */
function isAsyncIterator(value: object): boolean {
  return Symbol.asyncIterator in value && 'throw' in value;
}
