import type { Answer } from '../../contract/index.js';
import type { Operation, Terms } from './batch.js';

/** One operation in a batch, and its answer. A promise here would cost a tenth of a lock's time. */
export class BatchEntry<T> implements Answer<T> {
  private outcome: T | Error | undefined;
  private resolve: ((answer: T) => void) | undefined;
  private reject: ((error: Error) => void) | undefined;

  constructor(
    readonly operation: Operation<T>,
    readonly terms: Terms | undefined,
  ) {}

  // oxlint-disable-next-line no-thenable -- it is meant to be awaited
  then(resolve: (answer: T) => void, reject: (error: Error) => void): void {
    this.resolve = resolve;
    this.reject = reject;
    if (this.outcome !== undefined) queueMicrotask(() => this.settle(this.outcome!));
  }

  settle(outcome: T | Error): void {
    this.outcome = outcome;
    if (outcome instanceof Error) this.reject?.(outcome);
    else this.resolve?.(outcome);
  }
}
