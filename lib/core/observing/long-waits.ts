import { quote } from '../../contract/index.js';
import type { Call } from '../calls/call.js';
import { isInTransaction, nameHolder, readAbout } from '../calls/holder-info.js';
import { DeadlockDetector } from '../deadlocks/detector.js';
import type { Locker } from '../locker.js';
import { isOwnMiss } from '../nesting/own-keys.js';
import type { Miss } from '../tickets/bid.js';
import { isBusy } from '../waiting/refusal.js';
import type { Waiter } from '../waiting/waiter.js';

/** In milliseconds: when a wait is worth a warning, and how often there is one at most. */
const WORTH_A_WARNING = 1000;
const WARN_EVERY = 10_000;
/** Refusals come in bursts, which one line should cover. */
const GATHER_REFUSALS = 100;
const MOST_KEYS_COUNTED = 1000;

/** What one key has done to this instance's calls since the last warning. */
interface Tally {
  readonly key: string;
  blocker: string | undefined;
  waiting: number;
  refused: number;
}

/** The calls that have waited for a while. It looks for deadlocks among them, and warns of them. */
export class LongWaits {
  heapIndex = -1;
  private readonly waiters = new Set<Waiter>();
  private readonly deadlocks: DeadlockDetector;
  private tallies = new Map<string, Tally>();
  private quietUntil = 0;

  constructor(
    private readonly locker: Locker,
    ttl: number,
  ) {
    this.deadlocks = new DeadlockDetector(locker, ttl);
  }

  add(waiter: Waiter): void {
    const { settings, startedAt } = waiter.call;
    this.deadlocks.add(waiter);
    if (settings.waitsQuietly) return;
    this.waiters.add(waiter);
    this.lookAt(startedAt + WORTH_A_WARNING);
  }

  delete(waiter: Waiter): void {
    this.deadlocks.delete(waiter);
    this.waiters.delete(waiter);
  }

  refused(call: Call, miss: Miss): void {
    const tally = this.tallyOf(miss);
    if (tally) tally.refused++;
    this.explainPool(call, miss);
    this.lookAt(this.locker.clock.now() + GATHER_REFUSALS);
  }

  ring(): void {
    const now = this.locker.clock.now();
    let nextAt = Infinity;
    for (const { call, miss = call.miss } of this.waiters) {
      const dueAt = call.startedAt + WORTH_A_WARNING;
      nextAt = Math.min(nextAt, dueAt > now ? dueAt : now + WORTH_A_WARNING);
      // An outage, and a wait for the call's own transaction, have lines of their own.
      if (dueAt > now || !miss || !isBusy(miss) || isOwnMiss(miss)) continue;
      const tally = this.tallyOf(miss);
      if (tally) tally.waiting++;
      this.explainPool(call, miss);
    }
    this.warn(now);
    this.lookAt(Math.max(nextAt, now + GATHER_REFUSALS));
  }

  private lookAt(time: number): void {
    if (this.heapIndex < 0) this.locker.clock.set(this, Math.max(time, this.quietUntil));
  }

  private tallyOf({ key, blocker }: Miss): Tally | undefined {
    const { tallies } = this;
    if (!tallies.has(key) && tallies.size < MOST_KEYS_COUNTED) {
      tallies.set(key, { key, blocker, waiting: 0, refused: 0 });
    }
    const tally = tallies.get(key);
    if (tally && blocker) tally.blocker = blocker;
    return tally;
  }

  /** Names the key that has kept the most calls out. */
  private warn(now: number): void {
    const calls = ({ waiting, refused }: Tally): number => waiting + refused;
    const [worst, ...others] = [...this.tallies.values()].sort(
      (one, other) => calls(other) - calls(one),
    );
    if (!worst) return;
    this.tallies = new Map();
    this.quietUntil = now + WARN_EVERY;
    const atLeast = others.length + 1 === MOST_KEYS_COUNTED ? 'at least ' : '';
    this.locker.log.warn(
      `Lock ${quote(worst.key)} is contended, and held by ${nameHolder(worst.blocker)}. ` +
        `Calls of this instance: ${worst.waiting} waiting for over a second, ${worst.refused} refused.` +
        (others.length > 0 ? ` Other contended keys: ${atLeast}${others.length}.` : ''),
    );
  }

  /** The pool cannot be seen from here, but the mix of orders that starves it can. */
  private explainPool({ scopes, settings, startedAt }: Call, { blocker }: Miss): void {
    const hasWaitedLong = this.locker.clock.now() >= startedAt + WORTH_A_WARNING;
    if (!hasWaitedLong || !scopes.some(({ isOpen }) => isOpen) || isInTransaction(blocker)) return;
    const holder = readAbout(blocker);
    if (!holder) return;
    this.locker.log.warnOnce(
      `${settings.name} waits inside a transaction for a key that ${holder.label} took outside one. ` +
        'Each such waiter occupies a database connection, and if they fill the pool, the holder ' +
        'gets none. Take the lock before the transaction begins: put @WithLock above @Transactional.',
    );
  }
}
