import { setTimeout as sleep } from 'node:timers/promises';
import { TicketBusyError } from '../../contract/index.js';
import type { Granted, KeyRecord, Safeguard, Ticket, Waiting } from '../../contract/index.js';
import type { StoreConnection, StoreContext } from '../../contract/index.js';
import { backOff } from '../../timing/back-off.js';
import type { Change } from './batch.js';
import type { Database } from './database.js';
import { inspectKey, listKeys } from './inspection.js';
import { Lane } from './lane.js';
import type { Front, Place } from './queues.js';
import type { Transfer } from './statements.js';
import { stripeOf } from './stripes.js';
import { expire, sweep, sweptFront } from './sweep.js';
import { askedOf, Waiters, type Asked } from './waiters.js';

const PRUNE_EVERY = 10_000;
const GUARDED = "a guarded transaction has the lock's row";

/** One application's use of a SQL database. */
export class SqlConnection implements StoreConnection {
  private readonly lanes: Lane[];
  private readonly waiters: Waiters;
  /** They keep the connections open, to hear if their lock is broken. */
  private readonly holders = new Set<Ticket>();
  private pruneAt = 0;
  private closed = false;

  constructor(
    private readonly database: Database,
    private readonly context: StoreContext,
  ) {
    this.lanes = Array.from({ length: database.pool.connections }, () => this.createLane());
    this.waiters = new Waiters(context, (key) => this.laneOf(key));
  }

  async claim(ticket: Ticket, queue: boolean): Promise<Granted | Waiting> {
    const isRepeat = askedOf(ticket) !== undefined;
    const lane = this.laneOf(ticket.key);
    const front = await sweptFront(lane, ticket.key, () => this.enter(lane, ticket, queue));
    this.pruneSometimes();
    const place = liveHolder(front, ticket.owner);
    askedOf(ticket)!.isAdmitted = place !== undefined;
    const granted = place && (await this.grant(ticket, place));
    if (granted) return granted;
    if (queue && !this.closed) this.waiters.add(ticket, front);
    else if (isRepeat) await this.release(ticket, 0);
    return { held: false, retryIn: ticket.ttl / 3, blocker: front.first?.about };
  }

  async renew(ticket: Ticket): Promise<number | false> {
    return (await this.extend(ticket, ticket.ttl)) && ticket.ttl;
  }

  async release(ticket: Ticket, keepFor: number): Promise<boolean> {
    const wasWaiting = this.waiters.remove(ticket);
    try {
      return (await this.leave(ticket.key, ticket.owner, wasWaiting ? 0 : keepFor)) && !wasWaiting;
    } finally {
      // Only now, because a resume that was under way may have added the ticket meanwhile.
      this.holders.delete(ticket);
    }
  }

  async detach(ticket: Ticket, keeper: string, keepFor: number): Promise<boolean> {
    if (this.waiters.has(ticket)) return false;
    const { key, owner, about } = ticket;
    const place = await this.transfer({ key, from: owner, to: keeper, about, lease: keepFor });
    this.holders.delete(ticket);
    return place !== undefined;
  }

  async resume(keeper: string, ticket: Ticket): Promise<number | false> {
    const { key, owner, about, ttl } = ticket;
    ticket.storeState = { at: performance.now(), isAdmitted: false } satisfies Asked;
    const place = await this.transfer({ key, from: keeper, to: owner, about, lease: ttl });
    if (!place || place.remaining <= 0) return false;
    this.holders.add(ticket);
    return Math.min(place.remaining, ttl);
  }

  inspect(key: string): Promise<KeyRecord | null> {
    return inspectKey(this.laneOf(key), key);
  }

  list(keyPrefix: string): AsyncIterable<KeyRecord[]> {
    return listKeys(this.laneOf(keyPrefix), keyPrefix);
  }

  async forceRelease(key: string, owner: string): Promise<boolean> {
    const holds = (await this.inspect(key))?.holders.some((holder) => holder.owner === owner);
    if (!holds || !(await this.evict(key, owner))) return false;
    this.context.nudge(owner);
    await this.laneOf(key).ask('query', (sql) => sql.alert(owner));
    return true;
  }

  async ping(): Promise<void> {
    await Promise.all(this.lanes.map((lane) => lane.ask('query', (sql) => sql.probe())));
  }

  async safeguards(): Promise<Safeguard[]> {
    const lane = this.lanes[0]!;
    const settings = await lane.ask('query', () => this.database.selectSettings);
    return this.database.safeguards(settings, lane.keeper.hears);
  }

  async close(): Promise<void> {
    this.closed = true;
    this.waiters.close();
    for (const { keeper } of this.lanes) keeper.close();
  }

  private createLane(): Lane {
    const lane: Lane = new Lane(this.database, {
      timeout: this.context.timeout,
      isNeeded: () => this.holders.size > 0 || !this.waiters.isEmpty,
      heard: (message) => this.heard(message, lane),
      stoppedHearing: () => this.waiters.hurry(),
      warn: (message) => this.context.warn(message),
    });
    return lane;
  }

  /** A key keeps to one lane, so this application's requests never meet at a row. */
  private laneOf(key: string): Lane {
    return this.lanes[stripeOf(key) % this.lanes.length]!;
  }

  private enter(lane: Lane, ticket: Ticket, queue: boolean): Promise<Front> {
    const earlier = askedOf(ticket);
    const isAdmitted = earlier?.isAdmitted ?? false;
    ticket.storeState = { at: performance.now(), isAdmitted } satisfies Asked;
    const isBehind = queue && this.waiters.anyFor(ticket.key);
    return lane.ask('claim', { ticket, queue, again: earlier !== undefined, isAdmitted, isBehind });
  }

  /** Makes an admitted ticket's row that of a holder. Gives `undefined` if it has gone meanwhile. */
  private async grant(ticket: Ticket, place: Place): Promise<Granted | undefined> {
    const { key, owner, about, ttl, holdAtLeast } = ticket;
    this.waiters.remove(ticket);
    // Another caller may have inherited the ticket while it waited.
    if (place.about !== about) {
      await this.laneOf(key).ask('change', { action: 'rename', owner, lease: 0, about });
    }
    const lease = Math.max(ttl, holdAtLeast);
    const isTooShort = place.lease < lease;
    if (isTooShort && !(await this.extend(ticket, lease))) return undefined;
    this.holders.add(ticket);
    const validFor = isTooShort ? ttl : Math.min(place.remaining, ttl);
    return { held: true, validFor, fencingToken: place.fencingToken };
  }

  private heard(message: string, lane: Lane): void {
    if (message.startsWith('!')) this.context.nudge(String(Buffer.from(message.slice(1), 'hex')));
    else this.waiters.heard(Number(message), lane);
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

  /** The holder's own requests lock its row too, though only until they have committed. */
  private async evict(key: string, owner: string): Promise<boolean> {
    const giveUpAt = performance.now() + Math.min(this.context.timeout / 2, 1000);
    for (let failures = 0; ; failures++) {
      try {
        return await this.leave(key, owner, 0);
      } catch (error) {
        if (!(error instanceof TicketBusyError) || performance.now() > giveUpAt) throw error;
        await sleep(backOff(failures, 2, 50));
      }
    }
  }

  /** A change passes over a locked row, which must not be taken for one that is gone. */
  private async changeHold(key: string, change: Change): Promise<boolean> {
    const lane = this.laneOf(key);
    if (await lane.ask('change', change)) return true;
    const state = await lane.ask('state', change.owner);
    if (state === 'alive') throw new TicketBusyError(GUARDED);
    if (state === 'expired') await expire(lane, change.owner);
    return false;
  }

  /** Gives the new owner's place if the hold is now theirs, by this call or by an earlier one. */
  private async transfer(transfer: Transfer): Promise<Place | undefined> {
    const answer = this.laneOf(transfer.key).ask('transfer', transfer);
    this.waiters.check(transfer.key);
    const front = await answer;
    if (liveHolder(front, transfer.from)) throw new TicketBusyError(GUARDED);
    return front.holders.get(transfer.to);
  }

  /** Nobody may ever ask for a dead holder's key again. An idle application sends nothing. */
  private pruneSometimes(): void {
    if (performance.now() < this.pruneAt) return;
    this.pruneAt = performance.now() + PRUNE_EVERY;
    sweep(this.laneOf('')).catch(() => {});
  }
}

function liveHolder(front: Front, owner: string): Place | undefined {
  const place = front.holders.get(owner);
  return place && place.remaining > 0 ? place : undefined;
}
