import { TicketBusyError } from '../../contract/index.js';
import type {
  Granted,
  KeyRecord,
  StoreConnection,
  StoreContext,
  Ticket,
  Waiting,
} from '../../contract/index.js';
import type { Change } from './batch.js';
import type { Database } from './dialect.js';
import { Lane } from './lane.js';
import { Link } from './link.js';
import { readQueues, toRecord, type Front } from './queues.js';
import { Statements, stripeOf } from './statements.js';
import { Waiters } from './waiters.js';

const PAGE_SIZE = 1000;
const PRUNE_EVERY = 10_000;

/** One application's use of a SQL database. */
export class SqlConnection implements StoreConnection {
  private readonly sql: Statements;
  private readonly lanes: Lane[];
  private readonly waiters: Waiters;
  private readonly claimed = new WeakSet<Ticket>();
  private pruneAt = 0;
  private closed = false;

  constructor(
    database: Database,
    private readonly context: StoreContext,
  ) {
    this.sql = new Statements(database.dialect);
    this.lanes = Array.from({ length: database.connections }, () => {
      const link: Link = new Link(database, context.timeout, (text) => this.heard(text, link));
      return new Lane(link, this.sql);
    });
    this.waiters = new Waiters({
      look: (look) => this.sweptFront(look.key, () => this.laneOf(look.key).look(look)),
      hears: (key) => this.laneOf(key).link.hears,
      nudge: (owner) => context.nudge(owner),
    });
  }

  async claim(ticket: Ticket, queue: boolean): Promise<Granted | Waiting> {
    const { key, owner, ttl, holdAtLeast } = ticket;
    const isRepeat = this.claimed.has(ticket);
    const front = await this.sweptFront(key, () => {
      const again = this.claimed.has(ticket);
      this.claimed.add(ticket);
      return this.laneOf(key).claim({ ticket, queue, again });
    });
    this.pruneSometimes();
    const place = front.holders.get(owner);
    if (place && place.remaining > 0) {
      this.waiters.remove(ticket);
      // Not part of the claim, or a waiter that died would block the key for that long.
      const isKept = holdAtLeast <= ttl || (await this.extend(ticket, holdAtLeast));
      const validFor = Math.min(place.remaining, ttl);
      if (isKept) return { held: true, validFor, fencingToken: place.fencingToken };
    }
    if (queue && !this.closed) this.waiters.add(ticket);
    else if (isRepeat) await this.release(ticket, 0);
    return { held: false, retryIn: ttl / 3, blocker: front.first?.about };
  }

  async renew(ticket: Ticket): Promise<number | false> {
    return (await this.extend(ticket, ticket.ttl)) && ticket.ttl;
  }

  async release(ticket: Ticket, keepFor: number): Promise<boolean> {
    const wasWaiting = this.waiters.remove(ticket);
    return (await this.leave(ticket.key, ticket.owner, wasWaiting ? 0 : keepFor)) && !wasWaiting;
  }

  async inspect(key: string): Promise<KeyRecord | null> {
    const rows = await this.laneOf(key).query(this.sql.places(this.sql.among('lock_key', [key])));
    return toRecord(key, readQueues(rows).get(key));
  }

  async *list(keyPrefix: string): AsyncGenerator<KeyRecord[]> {
    for (let first: string | undefined = keyPrefix; first !== undefined;) {
      const page = this.sql.places(this.sql.range(first, keyPrefix), PAGE_SIZE);
      const rows = await this.laneOf(first).query(page);
      const queues = [...readQueues(rows)];
      // A full page may end in the middle of a queue.
      const cutKey: string | undefined = rows.length === PAGE_SIZE ? queues.pop()![0] : undefined;
      const records = queues.map(([key, queue]) => toRecord(key, queue));
      if (cutKey !== undefined) records.push(await this.inspect(cutKey));
      yield records.filter((record) => record !== null);
      first = cutKey === undefined ? undefined : `${cutKey}\0`;
    }
  }

  async forceRelease(key: string, owner: string): Promise<boolean> {
    const holds = (await this.inspect(key))?.holders.some((holder) => holder.owner === owner);
    if (!holds || !(await this.leave(key, owner, 0))) return false;
    this.context.nudge(owner);
    const alert = this.sql.alert(owner);
    if (alert) await this.laneOf(key).query(alert);
    return true;
  }

  async ping(): Promise<void> {
    await Promise.all(this.lanes.map((lane) => lane.query(this.sql.probe())));
  }

  async close(): Promise<void> {
    this.closed = true;
    this.waiters.close();
    for (const { link } of this.lanes) link.close();
  }

  /** A key keeps to one lane, so this application's requests never meet at a row. */
  private laneOf(key: string): Lane {
    return this.lanes[stripeOf(key) % this.lanes.length]!;
  }

  private heard(message: string, link: Link): void {
    if (message.startsWith('!')) {
      return this.context.nudge(String(Buffer.from(message.slice(1), 'hex')));
    }
    // Every link hears it, and only the key's own acts on it.
    const key = this.waiters.keyOf(Number(message));
    if (key !== undefined && this.laneOf(key).link === link) this.waiters.check(key);
  }

  private extend({ key, owner }: Ticket, lease: number): Promise<boolean> {
    return this.changeHold(key, { action: 'renew', owner, lease });
  }

  private leave(key: string, owner: string, lease: number): Promise<boolean> {
    const action = lease > 0 ? 'keep' : 'release';
    const left = this.changeHold(key, { action, owner, lease, wakes: key });
    this.waiters.check(key);
    return left;
  }

  /** A change passes over a locked row, which must not be taken for one that is gone. */
  private async changeHold(key: string, change: Change): Promise<boolean> {
    const lane = this.laneOf(key);
    if (await lane.change(change)) return true;
    const state = await lane.state(change.owner);
    if (state === 'alive') throw new TicketBusyError("a guarded transaction has the lock's row");
    if (state === 'expired') await lane.expire(change.owner);
    return false;
  }

  /** Asks for a front, and again if it had to delete expired tickets. A guarded one stays. */
  private async sweptFront(key: string, ask: () => Promise<Front>): Promise<Front> {
    const front = await ask();
    if (!front.stale) return front;
    await this.sweep(key);
    return ask();
  }

  /** Deletes the expired tickets of one key or of all. */
  private async sweep(key?: string): Promise<void> {
    const lane = this.laneOf(key ?? '');
    for (let more = true; more;) {
      const rows = await lane.query(this.sql.expired(PAGE_SIZE, key));
      const deleted = await Promise.all(rows.map(([owner]) => lane.expire(String(owner))));
      more = rows.length === PAGE_SIZE && deleted.includes(true);
    }
  }

  /** Nobody may ever ask for a dead holder's key again. An idle application sends nothing. */
  private pruneSometimes(): void {
    if (performance.now() < this.pruneAt) return;
    this.pruneAt = performance.now() + PRUNE_EVERY;
    this.sweep().catch(() => {});
  }
}
