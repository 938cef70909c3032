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
import { KeyQueue, type Place } from './key-queue.js';

/**
 * Keeps locks in this process, for tests and single-process apps. It excludes only applications
 * that are given the same object, and never another process.
 */
export class MemoryLockStore implements LockStore {
  readonly name = 'The memory store';
  private readonly queues = new Map<string, KeyQueue>();
  private lastToken = Date.now() * 1000;

  open(context: StoreContext): StoreConnection {
    const { queues } = this;
    const inspect = (key: string): KeyRecord | null => this.inspect(key);
    return {
      claim: async (ticket, queue) => this.claim(ticket, queue, context),
      renew: async (ticket) => this.renew(ticket),
      release: async ({ key, owner }, keepFor) => this.release(key, owner, keepFor),
      inspect: async (key) => inspect(key),
      async *list(keyPrefix) {
        const keys = [...queues.keys()].filter((key) => key.startsWith(keyPrefix));
        for (const key of keys) yield [inspect(key)].filter((record) => record !== null);
      },
      forceRelease: async (key, owner) => {
        const place = queues.get(key)?.find(owner);
        if (!place?.hold) return false;
        queueMicrotask(place.nudge);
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
    let place = queue.find(owner);
    if (!place) queue.add((place = { ticket, expiresAt: 0, nudge: () => context.nudge(owner) }));
    if (queue.admitted.has(owner)) {
      const fencingToken = (this.lastToken += TOKENS_PER_GRANT);
      place.hold = { fencingToken, acquiredAt: Date.now() };
      this.expireIn(place, Math.max(ttl, ticket.holdAtLeast));
      return { held: true, validFor: ttl, fencingToken };
    }
    if (mayQueue) this.expireIn(place, ttl);
    else this.remove(place);
    const [first] = queue.admitted.values();
    return { held: false, retryIn: ttl / 3, blocker: first?.ticket.about };
  }

  private renew({ key, owner, ttl }: Ticket): number | false {
    const place = this.queues.get(key)?.find(owner);
    if (!place?.hold) return false;
    if (place.expiresAt < performance.now() + ttl) this.expireIn(place, ttl);
    return ttl;
  }

  private release(key: string, owner: string, keepFor: number): boolean {
    const place = this.queues.get(key)?.find(owner);
    if (place?.hold && keepFor > 0) this.expireIn(place, keepFor);
    else if (place) this.remove(place);
    return place?.hold !== undefined;
  }

  private inspect(key: string): KeyRecord | null {
    const queue = this.queues.get(key);
    const toEpoch = Date.now() - performance.now();
    const holders = [...(queue?.admitted.values() ?? [])]
      .filter(({ hold }) => hold)
      .map(({ ticket: { owner, about }, hold, expiresAt }) => {
        return { owner, about, ...hold, expiresAt: Math.round(expiresAt + toEpoch) };
      });
    return queue && holders.length > 0 ? { key, holders, waiting: queue.waiting.size } : null;
  }

  private expireIn(place: Place, delay: number): void {
    clearTimeout(place.expiry);
    place.expiresAt = performance.now() + delay;
    place.expiry = setTimeout(() => this.remove(place), delay).unref();
  }

  private remove(place: Place): void {
    clearTimeout(place.expiry);
    const queue = this.queues.get(place.ticket.key)!;
    queue.remove(place);
    if (queue.isEmpty) this.queues.delete(place.ticket.key);
  }
}
