import { TOKENS_PER_GRANT } from '../../contract/index.js';
import type {
  Granted,
  KeyRecord,
  LockStore,
  StoreConnection,
  StoreContext,
  Ticket,
  Waiting,
} from '../../contract/index.js';
import { AlarmClock } from '../../timing/alarm-clock.js';
import { KeyQueue, type Entry } from './key-queue.js';

/**
 * Keeps locks in this process, for tests and single-process apps. It excludes only applications
 * that are given the same object, and never another process.
 */
export class MemoryLockStore implements LockStore {
  readonly name = 'The memory store';
  readonly clearsKeptHolds = true;
  private readonly queues = new Map<string, KeyQueue>();
  private readonly clock = new AlarmClock();
  private lastToken = Date.now() * 1000;

  open(context: StoreContext): StoreConnection {
    const { queues } = this;
    const inspect = (key: string): KeyRecord | null => this.inspect(key);
    return {
      claim: async (ticket, queue) => this.claim(ticket, queue, context),
      renew: async (ticket) => this.renew(ticket),
      release: async ({ key, owner }, keepFor) => this.release(key, owner, keepFor),
      detach: async (ticket, keeper, keepFor) =>
        this.transfer(ticket.owner, { ...ticket, owner: keeper, ttl: keepFor }, context),
      resume: async (keeper, ticket) => this.transfer(keeper, ticket, context) && ticket.ttl,
      inspect: async (key) => inspect(key),
      async *list(keyPrefix) {
        const keys = [...queues.keys()].filter((key) => key.startsWith(keyPrefix));
        for (const key of keys) yield [inspect(key)].filter((record) => record !== null);
      },
      forceRelease: async (key, owner) => {
        const entry = queues.get(key)?.find(owner);
        if (!entry?.hold) return false;
        entry.nudge();
        return this.release(key, owner, 0);
      },
      ping: async () => {},
      close: async () => {},
    };
  }

  private claim(ticket: Ticket, mayQueue: boolean, context: StoreContext): Granted | Waiting {
    const { key, owner, ttl } = ticket;
    const queue = this.queues.get(key) ?? new KeyQueue();
    this.queues.set(key, queue);
    let entry = queue.find(owner);
    if (!entry) {
      const ring = (): void => this.remove(entry!);
      entry = { ticket, nudge: nudger(context, owner), expiresAt: 0, heapIndex: -1, ring };
      queue.add(entry);
    }
    if (queue.admitted.has(owner)) {
      const fencingToken = (this.lastToken += TOKENS_PER_GRANT);
      entry.hold = { fencingToken, acquiredAt: Date.now() };
      this.expireIn(entry, Math.max(ttl, ticket.holdAtLeast));
      return { held: true, validFor: ttl, fencingToken };
    }
    if (mayQueue) this.expireIn(entry, ttl);
    else this.remove(entry);
    const [first] = queue.admitted.values();
    return { held: false, retryIn: ttl / 3, blocker: first?.ticket.about };
  }

  private renew({ key, owner, ttl }: Ticket): number | false {
    const entry = this.queues.get(key)?.find(owner);
    if (!entry?.hold) return false;
    if (entry.expiresAt < this.clock.now() + ttl) this.expireIn(entry, ttl);
    return ttl;
  }

  private release(key: string, owner: string, keepFor: number): boolean {
    const entry = this.queues.get(key)?.find(owner);
    if (entry?.hold && keepFor > 0) this.expireIn(entry, keepFor);
    else if (entry) this.remove(entry);
    return entry?.hold !== undefined;
  }

  /** Serves both `detach` and `resume`. A repeat finds that the new ticket holds already. */
  private transfer(from: string, to: Ticket, context: StoreContext): boolean {
    const queue = this.queues.get(to.key);
    const entry = queue?.find(from) ?? queue?.find(to.owner);
    if (!queue || !entry?.hold) return false;
    queue.transfer(entry, to, nudger(context, to.owner));
    this.expireIn(entry, to.ttl);
    return true;
  }

  private inspect(key: string): KeyRecord | null {
    const queue = this.queues.get(key);
    const toEpoch = Date.now() - this.clock.now();
    const holders = [...(queue?.admitted.values() ?? [])]
      .filter(({ hold }) => hold)
      .map(({ ticket: { owner, about }, hold, expiresAt }) => {
        return { owner, about, ...hold, expiresAt: Math.round(expiresAt + toEpoch) };
      });
    return queue && holders.length > 0 ? { key, holders, waiting: queue.waiting.size } : null;
  }

  private expireIn(entry: Entry, delay: number): void {
    entry.expiresAt = this.clock.now() + delay;
    this.clock.set(entry, entry.expiresAt);
  }

  private remove(entry: Entry): void {
    this.clock.clear(entry);
    const queue = this.queues.get(entry.ticket.key)!;
    queue.remove(entry);
    if (queue.isEmpty) this.queues.delete(entry.ticket.key);
  }
}

/** A nudge comes after the operation that causes it. Jest's fake timers leave promises alone. */
function nudger(context: StoreContext, owner: string): () => void {
  return () => void Promise.resolve().then(() => context.nudge(owner));
}
