import type { Answer } from '../../../contract/index.js';
import type { OwnTicket } from './own-tickets.js';

/** What most operations need to know of a ticket. */
export interface LeaseTerms {
  readonly ttl: number;
  readonly holdAtLeast: number;
  readonly limit: number;
  readonly about: string;
  readonly group?: object;
}

/** What the operations of one script call share. */
export interface ScriptCall {
  /** On the monotonic clock. A lease lasts at least its length from here. */
  readonly sentAt: number;
  /** The fencing token of every grant. */
  readonly token: number;
  /** The server's clock in milliseconds. */
  readonly serverTime: number;
}

/** One of the scripts' operations, and how to read its answer. */
export interface Operation<T> {
  /** Its name in the Lua. */
  readonly name: string;
  /** A recovery holds off a `grant` the longest, and lets a `renewal` through first. */
  readonly kind: 'grant' | 'renewal' | 'other';
  /** Whether it can do without the queue. Such a request is sent at once if it is alone. */
  readonly isEveryday?: boolean;
  /** Whether the script must see each group of tickets as a run of its own. */
  readonly isGrouped?: boolean;
  /** Whether its answer counts only once the replicas have what it wrote. */
  readonly needsReplicas?: boolean;
  /** Whether an answer of 1 says that a hold has ended, which no loss can undo. */
  readonly endsHold?: boolean;
  /** An `Error` rejects the request. */
  read(answer: unknown, request: Request<T>, call: ScriptCall): T | Error;
  /** The answer while grants are held off. Without this, the request is rejected. */
  heldOff?(request: Request<T>, retryIn: number, reason: string): T;
  /** The request is about to be rejected. */
  failed?(request: Request<T>): void;
}

/** One operation on its way, and its answer. A promise here would cost a tenth of a lock's time. */
export class Request<T = unknown> implements Answer<T> {
  /** For a moving slot: an attempt without the queue has shown that the key has one. */
  needsQueue = false;
  /** When a recovery first held it back, on the monotonic clock. */
  heldBackAt: number | undefined = undefined;
  private firstMovedAt: number | undefined = undefined;
  private outcome: T | Error | undefined = undefined;
  private resolve: ((answer: T) => void) | undefined = undefined;
  private reject: ((error: Error) => void) | undefined = undefined;

  constructor(
    readonly operation: Operation<T>,
    /** The lock key in Redis, or the slot for an operation that has no key. */
    readonly target: string | number,
    readonly owner = '',
    readonly lease?: LeaseTerms,
    /** What the script gets in place of the lease's terms. */
    readonly terms?: object,
    readonly own?: OwnTicket,
  ) {}

  /** Notes that its slot is moving between nodes, and answers for how long it has been so. */
  noteMoving(now: number): number {
    return now - (this.firstMovedAt ??= now);
  }

  // oxlint-disable-next-line no-thenable -- it is meant to be awaited
  then(resolve: (answer: T) => void, reject: (error: Error) => void): void {
    this.resolve = resolve;
    this.reject = reject;
    if (this.outcome !== undefined) queueMicrotask(() => this.settle(this.outcome!));
  }

  fail(error: Error): void {
    this.operation.failed?.(this);
    this.settle(error);
  }

  settle(outcome: T | Error): void {
    this.outcome = outcome;
    if (outcome instanceof Error) this.reject?.(outcome);
    else this.resolve?.(outcome);
  }
}

/** An operation whose answer needs no reading, and on which no hold depends. */
export const plainOperation = <T>(name: string): Operation<T> => ({
  name,
  kind: 'other',
  read: (answer) => answer as T,
});
