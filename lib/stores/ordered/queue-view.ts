import { countHolders, type StoreContext } from '../../contract/index.js';
import type { Entry, Place, Snapshot } from './entry.js';

/** What a view needs from its store. */
export interface QueueSource<E extends Entry, P extends Place> {
  readonly context: StoreContext;
  /** Reads the entry's queue, from a server that has seen the entry. */
  read(entry: E): Promise<Snapshot<P>>;
  /** Sees that the view hears of any departure that could let its first waiter in. */
  watch(view: QueueView<E, P>): void;
}

/**
 * What this application knows of one key's queue. Nobody can get ahead of a ticket that has joined,
 * so an old view errs only towards waiting, and a hand-over needs no new read of a long queue.
 */
export class QueueView<E extends Entry, P extends Place> {
  /** Counts this application's tickets for the key, and those of them that are not leaving. */
  tickets = 0;
  staying = 0;
  /** Whether the last read showed another application. */
  contended = false;
  /** When a place ends unannounced. */
  changesAt = Infinity;
  private readAt = -Infinity;
  private places = new Map<string, P>();
  private holders: Set<string> | undefined;
  private readonly waiters = new Map<string, E>();
  /** Departures that the read under way may have missed. */
  private departed: string[] | undefined;
  private lastRead: Promise<unknown> | undefined;
  private nextRead: Promise<void> | undefined;
  private reviewDue = false;

  constructor(
    readonly key: string,
    private readonly source: QueueSource<E, P>,
  ) {}

  get size(): number {
    return this.places.size;
  }

  get head(): P | undefined {
    return this.places.values().next().value;
  }

  has(id: string): boolean {
    return this.places.has(id);
  }

  /** Reads again if the view lacks the entry, or is too old to be the reason for a wait. */
  async admits(entry: E): Promise<boolean> {
    if (entry.admitted || this.holds(entry.id)) return (entry.admitted = true);
    const staleAt = Math.min(this.changesAt, this.readAt + entry.validFor / 6);
    if (!this.has(entry.id) || performance.now() >= staleAt) await this.refresh(entry);
    return (entry.admitted ||= this.holds(entry.id));
  }

  /** Nudges the entry's ticket once it is admitted. */
  wait(entry: E): void {
    this.waiters.set(entry.id, entry);
    this.review();
  }

  stopWaiting(id: string): void {
    if (this.waiters.delete(id)) this.review();
  }

  remove(id: string): void {
    this.departed?.push(id);
    if (!this.places.delete(id)) return;
    this.holders = undefined;
    this.review();
  }

  /** This application's first waiter, and the places before it. */
  front(): { waiter: E; ahead: P[] } | undefined {
    const ahead: P[] = [];
    for (const place of this.places.values()) {
      const waiter = this.waiters.get(place.id);
      if (waiter) return { waiter, ahead };
      ahead.push(place);
    }
    return undefined;
  }

  /** For when a departure may have gone unheard. */
  recheck(): void {
    this.readAt = -Infinity;
    const waiter = this.front()?.waiter;
    if (!waiter) return;
    // Its claim learns when to ask again, or fails, and then the core does the retrying.
    const nudge = (): void => this.source.context.nudge(waiter.ticket.owner);
    this.refresh(waiter).then(() => this.changesAt < Infinity && nudge(), nudge);
  }

  /** One read at a time, shared by all who asked before it began. */
  private refresh(entry: E): Promise<void> {
    return (this.nextRead ??= (async () => {
      await this.lastRead;
      this.lastRead = this.nextRead!.catch(() => {});
      this.nextRead = undefined;
      await this.read(entry);
    })());
  }

  private async read(entry: E): Promise<void> {
    const departed: string[] = (this.departed = []);
    const { places, changesIn = Infinity } = await this.source
      .read(entry)
      .finally(() => (this.departed = undefined));
    this.places = new Map(places.map((place) => [place.id, place]));
    for (const id of departed) this.places.delete(id);
    this.holders = undefined;
    this.readAt = performance.now();
    this.changesAt = this.readAt + changesIn;
    this.contended = places.some(({ owner }) => !owner.startsWith(this.source.context.instanceId));
    this.review();
  }

  private holds(id: string): boolean {
    return this.has(id) && this.holderIds().has(id);
  }

  private holderIds(): Set<string> {
    if (this.holders) return this.holders;
    const holders = (this.holders = new Set<string>());
    const count = countHolders(this.places.values());
    for (const id of this.places.keys()) if (holders.add(id).size === count) break;
    return holders;
  }

  private review(): void {
    if (this.reviewDue || this.waiters.size === 0) return;
    this.reviewDue = true;
    process.nextTick(() => {
      this.reviewDue = false;
      for (const id of this.holderIds()) {
        const waiter = this.waiters.get(id);
        if (!waiter) continue;
        this.waiters.delete(id);
        waiter.admitted = true;
        this.source.context.nudge(waiter.ticket.owner);
      }
      if (this.waiters.size > 0) this.source.watch(this);
    });
  }
}
