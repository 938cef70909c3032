import type { Ticket } from '../../contract/index.js';
import type { Look } from './batch.js';
import type { Front } from './queues.js';
import { hashOf } from './statements.js';

/** Milliseconds between looks at a queue: short while it moves, longer while it does not. */
const POLLING = { shortest: 1, longest: 50 };
/** With notifications, looks only find dead holders and make up for a lost connection. */
const LISTENING = { shortest: 50, longest: 250 };

interface Watch {
  readonly key: string;
  readonly owners: Set<string>;
  limit: number;
  pause: number;
  firstOwner?: string;
  timer?: NodeJS.Timeout;
}

/** What `Waiters` needs of the store. */
export interface WaitersHost {
  look(look: Look): Promise<Front>;
  hears(key: string): boolean;
  nudge(owner: string): void;
}

/** Nudges this application's waiting tickets. One look at a key serves all who wait for it. */
export class Waiters {
  private readonly watches = new Map<string, Watch>();
  /** A key that loses a collision is left to its timer. */
  private readonly keysByHash = new Map<number, string>();

  constructor(private readonly host: WaitersHost) {}

  add({ key, owner, limit }: Ticket): void {
    let watch = this.watches.get(key);
    if (!watch) {
      watch = { key, owners: new Set(), limit, pause: 0 };
      this.watches.set(key, watch);
      this.keysByHash.set(hashOf(key), key);
      this.lookLater(watch);
    }
    watch.owners.add(owner);
    watch.limit = Math.max(watch.limit, limit);
  }

  /** Answers whether the ticket was waiting. */
  remove({ key, owner }: Ticket): boolean {
    const watch = this.watches.get(key);
    if (!watch?.owners.delete(owner)) return false;
    if (watch.owners.size === 0) {
      clearTimeout(watch.timer);
      this.watches.delete(key);
      this.keysByHash.delete(hashOf(key));
    }
    return true;
  }

  /** Looks now, if anyone waits for the key. */
  check(key: string): void {
    const watch = this.watches.get(key);
    if (watch) void this.look(watch);
  }

  /** The key with this hash that someone waits for. */
  keyOf(hash: number): string | undefined {
    return this.keysByHash.get(hash);
  }

  close(): void {
    for (const { timer } of this.watches.values()) clearTimeout(timer);
    this.watches.clear();
  }

  private async look(watch: Watch): Promise<void> {
    clearTimeout(watch.timer);
    // An outage is reported by the waiters' own claims.
    const front = await this.host.look(watch).catch(() => undefined);
    if (this.watches.get(watch.key) !== watch) return;
    if (front?.first?.owner !== watch.firstOwner) watch.pause = 0;
    watch.firstOwner = front?.first?.owner;
    this.lookLater(watch);
    // An empty queue has lost its waiters' rows, so they must claim again.
    for (const owner of front && !front.first ? watch.owners : (front?.holders.keys() ?? [])) {
      if (watch.owners.has(owner)) this.host.nudge(owner);
    }
  }

  private lookLater(watch: Watch): void {
    const { shortest, longest } = this.host.hears(watch.key) ? LISTENING : POLLING;
    // With many keys, the pause grows so that looks stay a small part of the load.
    const limit = Math.max(longest, this.watches.size / 4);
    watch.pause = Math.min(Math.max(watch.pause * 1.3, shortest), limit);
    clearTimeout(watch.timer);
    watch.timer = setTimeout(() => void this.look(watch), watch.pause).unref();
  }
}
