import { inspect } from 'node:util';
import { LockLostError, type Lock, type Ticket } from '../../contract/index.js';
import { readOptions } from '../../contract/read-options.js';
import type { Call } from './call.js';

// Jest 29 hides `Symbol.asyncDispose`; this is the symbol that Node 20 gives it.
const ASYNC_DISPOSE: typeof Symbol.asyncDispose =
  Symbol.asyncDispose ?? Symbol.for('nodejs.asyncDispose');

/** The `Lock` that users get. Printing or serialising it shows plain data and nothing behind it. */
export class PublicLock implements Lock {
  readonly keys: readonly string[];
  readonly #call: Call;
  /** The tickets may pass to another caller, with greater tokens. */
  readonly #tokens: readonly number[];
  /** Making one takes longer than taking a lock, so it is made when the signal is first read. */
  #controller: AbortController | undefined;
  #abortReason: LockLostError | undefined;
  #onAbort: ((reason: unknown) => void) | undefined;

  // These are static so that users do not see them.
  static abort(lock: PublicLock, reason: LockLostError): void {
    if (lock.#abortReason) return;
    lock.#abortReason = reason;
    lock.#controller?.abort(reason);
    lock.#onAbort?.(reason);
  }

  /** As listening to `signal` would, for one listener, but without the cost of making it. */
  static whenAborted(lock: PublicLock, listener: (reason: unknown) => void): void {
    if (!lock.held || lock.#abortReason) listener(lock.#abortReason);
    else lock.#onAbort = listener;
  }

  constructor(call: Call) {
    this.keys = call.keys;
    this.#call = call;
    this.#tokens = call.tickets.map(({ token }) => token);
    this.#abortReason = call.loss;
  }

  get fencingToken(): number {
    if (this.keys.length === 1) return this.#tokens[0]!;
    throw new TypeError('This lock has several keys, each with its own token: read fencingTokens');
  }

  get fencingTokens(): Record<string, number> {
    return Object.fromEntries(this.keys.map((key, index) => [key, this.#tokens[index]!]));
  }

  /** A store may guard a write with a ticket beyond the release, and then only it knows how long. */
  get tickets(): Ticket[] {
    return this.#call.tickets.map((ticket) => {
      ticket.holder?.stepAside?.();
      return ticket.toJSON();
    });
  }

  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    this.#call.heldAt(this.#call.locker.clock.now());
    if (this.#abortReason) this.#controller.abort(this.#abortReason);
    return this.#controller.signal;
  }

  get held(): boolean {
    return this.#call.held;
  }

  assertHeld(): void {
    if (this.held) return;
    const { loss, settings } = this.#call;
    throw (
      loss ?? new LockLostError(this.keys[0]!, 'it has been released', undefined, settings.name)
    );
  }

  async release(): Promise<void> {
    await this.#call.end();
    if (this.#call.loss) throw this.#call.loss;
  }

  async detach(typed: number | string): Promise<string> {
    const { duration } = readOptions({ duration: typed ?? null }, ['duration'], 'detach');
    return this.#call.detach(duration!);
  }

  toJSON(): Pick<Lock, 'keys' | 'held' | 'fencingTokens'> {
    return { keys: this.keys, held: this.held, fencingTokens: this.fencingTokens };
  }

  [ASYNC_DISPOSE](): Promise<void> {
    return this.release();
  }

  [inspect.custom](): object {
    return this.toJSON();
  }
}
