import { inspect } from 'node:util';
import { LockLostError, type Lock, type Ticket } from '../contract/index.js';
import type { Alarm } from './alarm-clock.js';
import type { Link } from './chain.js';
import type { Holders } from './holders.js';
import type { Loss, Verdict } from './lease.js';
import type { Plan } from './plan.js';
import type { Call } from './waiter.js';

/** What a handle stands on: a turn from the store, or the locks of its callers. */
export interface Tenure {
  ticketAt(keyIndex: number): Ticket;
  tokenAt(keyIndex: number): number;
  /** Reports a loss to the handle if a lease has run out. */
  check(now: number): void;
  /** Stops renewing and reports the loss to every handle that stands on it. */
  lost(loss: Loss): void;
  confirm(verdict: Verdict): void;
  leave(verdict: Verdict): void;
  waiveHoldAtLeast?(): void;
}

/** Asks each part and gives one verdict, which is the first loss. */
export function askAll<T>(
  parts: readonly T[],
  ask: (part: T, reply: Verdict) => void,
  verdict: Verdict,
): void {
  if (parts.length === 1) return ask(parts[0]!, verdict);
  let unanswered = parts.length;
  let firstLoss: Loss | undefined;
  const reply: Verdict = (loss) => {
    firstLoss ??= loss;
    if (--unanswered === 0) verdict(firstLoss);
  };
  for (const part of parts) ask(part, reply);
}

// Jest 29 hides `Symbol.asyncDispose`; this is the symbol that Node 20 gives it.
const ASYNC_DISPOSE: typeof Symbol.asyncDispose =
  Symbol.asyncDispose ?? Symbol.for('nodejs.asyncDispose');

/** One call's hold on a lock. */
export class LockHandle implements Lock, Link<LockHandle> {
  previous: LockHandle | undefined;
  next: LockHandle | undefined;
  readonly keys: readonly string[];
  readonly plan: Plan;
  caller: LockHandle | undefined;
  /** Whether the library runs the work, and so knows that a release will come. */
  scoped = false;
  /** The time of its `acquired` event. Re-entry takes nothing, so it has none. */
  announcedAt: number | undefined;
  loss: LockLostError | undefined;
  /** Re-entrant calls that stand on this handle. */
  nested: Set<LockHandle> | undefined;
  /** This call, and each re-entrant one that waits or runs under it. The last to go releases. */
  users = 1;
  maxHoldAlarm: Alarm | undefined;
  private ending: Promise<void> | undefined;
  private controller: AbortController | undefined;
  private abortListener: (() => void) | undefined;

  constructor(
    call: Call,
    readonly tenure: Tenure,
    private readonly tokenOffset: number,
    readonly holders: Holders,
  ) {
    this.keys = call.keys;
    this.plan = call.plan;
    this.caller = call.caller;
    holders.add(this);
  }

  get ended(): boolean {
    return this.ending !== undefined;
  }

  get fencingToken(): number {
    if (this.keys.length === 1) return this.tokenAt(0);
    throw new TypeError('This lock has several keys, each with its own token: read fencingTokens');
  }

  get fencingTokens(): Record<string, number> {
    return Object.fromEntries(this.keys.map((key, index) => [key, this.tokenAt(index)]));
  }

  get tickets(): Ticket[] {
    return this.keys.map((_, index) => this.tenure.ticketAt(index));
  }

  get signal(): AbortSignal {
    this.controller ??= new AbortController();
    if (!this.held && this.loss) this.controller.abort(this.loss);
    return this.controller.signal;
  }

  get held(): boolean {
    return this.heldAt(performance.now());
  }

  heldAt(now: number): boolean {
    if (this.ended) return false;
    this.tenure.check(now);
    return !this.loss;
  }

  assertHeld(): void {
    if (!this.held) throw this.loss ?? new LockLostError(this.keys[0]!, 'it has been released');
  }

  async release(): Promise<void> {
    await this.end();
    if (this.loss) throw this.loss;
  }

  [ASYNC_DISPOSE](): Promise<void> {
    return this.release();
  }

  [inspect.custom](): object {
    return { keys: this.keys, held: this.held };
  }

  tokenAt(keyIndex: number): number {
    return this.tenure.tokenAt(keyIndex) + this.tokenOffset;
  }

  outstayed(): void {
    const reason = `it was held for longer than maxHold (${this.plan.maxHold} ms)`;
    this.tenure.lost({ key: this.keys[0]!, reason });
  }

  /** As listening to `signal` would, for one listener, but without making it. */
  whenAborted(listener: () => void): void {
    if (!this.held || this.controller?.signal.aborted) listener();
    else this.abortListener = listener;
  }

  /** Asks the work to stop, while the lock stays held until it has. */
  interrupt(reason: string): void {
    this.controller ??= new AbortController();
    this.abort(new LockLostError(this.keys[0]!, reason));
    this.nested?.forEach((handle) => handle.interrupt(reason));
  }

  lose(loss: Loss): void {
    if (this.loss) return;
    this.loss = new LockLostError(loss.key, loss.reason, loss.cause);
    this.nested?.forEach((handle) => handle.lose(loss));
    // The news may have come in a batch that another caller began, and so in that one's context.
    this.holders.clock.outsideCallers(() => this.abort(this.loss));
    this.holders.remove(this);
  }

  /** Releases and never rejects. Afterwards `loss` tells how it went. */
  end(): Promise<void> {
    if (this.ending) return this.ending;
    let resolve!: () => void;
    this.ending = new Promise((resolver) => (resolve = resolver));
    this.drop(() => resolve());
    return this.ending;
  }

  drop(verdict: Verdict): void {
    this.tenure.check(performance.now());
    const isLast = --this.users === 0;
    const conclude: Verdict = (loss) => {
      if (loss) this.lose(loss);
      if (isLast) this.holders.remove(this);
      verdict(loss);
    };
    if (!isLast) return this.tenure.confirm(conclude);
    this.holders.clock.clear(this.maxHoldAlarm);
    this.tenure.leave(conclude);
  }

  private abort(reason: unknown): void {
    this.controller?.abort(reason);
    this.abortListener?.();
  }
}
