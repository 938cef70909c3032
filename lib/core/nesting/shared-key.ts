import { admits } from '../../contract/index.js';
import { LinkedList, type Linked } from '../../structures/linked-list.js';
import type { Call } from '../calls/call.js';
import type { Ticket } from '../tickets/ticket.js';
import type { Nesting } from './nesting.js';

/** One call's place among its siblings. */
export interface Sibling extends Linked<Sibling> {
  readonly nesting: Nesting;
  readonly limit: number;
}

export const ticketOf = (call: Call, key: string): Ticket => call.tickets[call.keys.indexOf(key)]!;

/** The call that took the key from the store: this one, unless it is nested. */
export function takerOf(call: Call, key: string): Call {
  const parent = call.nesting?.parents[call.keys.indexOf(key)];
  return parent ? takerOf(parent, key) : call;
}

/**
 * One key that the calls under a caller, or in a transaction, have in common. They take turns on it
 * by the store's own rule: writers one by one, readers together, and a semaphore up to its permits.
 */
export class SharedKey {
  /** Those whose turn it is, and those who wait for theirs. */
  readonly inside = new Set<Sibling>();
  readonly queue = new LinkedList<Sibling>();
  /** Those inside who ask the store for the key, because there was none to stand on. */
  readonly askers = new Set<Nesting>();
  firstHolder: Call | undefined;
  /** Any number of calls may stand on a reader's ticket. Any other serves one call at a time. */
  private common: Call | undefined;
  private readonly idle: Call[] = [];
  private smallestLimit = Infinity;
  private isCleared = false;

  /** @param caller The running call that holds the key. A transaction gets its holders later. */
  constructor(
    readonly key: string,
    readonly caller?: Call,
  ) {
    if (!caller) return;
    this.add(caller);
    this.giveBack(caller);
  }

  /** Only a transaction can take further permits, so other calls on one ticket go one by one. */
  limitFor({ settings: { limit } }: Call): number {
    if (!this.firstHolder || this.common) return limit;
    return this.caller || ticketOf(this.firstHolder, this.key).limit === 1 ? 1 : limit;
  }

  join(sibling: Sibling): void {
    this.queue.push(sibling);
    this.admitNext();
  }

  leave(sibling: Sibling): void {
    if (!this.inside.delete(sibling)) this.queue.remove(sibling);
    if (this.inside.size === 0) this.smallestLimit = Infinity;
    this.admitNext();
  }

  /** Something to stand on, until `giveBack` brings it back. */
  borrow(): Call | undefined {
    return this.common ?? this.idle.pop();
  }

  /** The key has been taken from the store for a call, which now stands on it. */
  add(holder: Call): void {
    if (this.isCleared) return;
    this.firstHolder ??= holder;
    if (ticketOf(holder, this.key).limit === Infinity) this.common ??= holder;
  }

  /** A call no longer stands on the holder. */
  giveBack(holder: Call): void {
    if (this.isCleared || this.common) return;
    this.idle.push(holder);
    this.recallAskers();
  }

  /** Those who ask the store may be waiting for their own transaction, so they look here again. */
  recallAskers(): void {
    let wanted = this.common ? Infinity : this.idle.length;
    for (const asker of this.askers) {
      if (wanted-- <= 0) return;
      this.askers.delete(asker);
      asker.recall();
    }
  }

  /** The transaction has ended. Calls that nobody awaited go on, and take the key afresh. */
  clear(): void {
    this.isCleared = true;
    this.firstHolder = this.common = undefined;
    this.idle.length = 0;
  }

  private admitNext(): void {
    for (let next = this.queue.first; next; next = this.queue.first) {
      const limit = Math.min(this.smallestLimit, next.limit);
      if (!admits(this.inside.size, limit)) return;
      this.smallestLimit = limit;
      this.queue.remove(next);
      this.inside.add(next);
      next.nesting.admitted();
    }
  }
}
