import type { StoreContext } from '../../../../contract/index.js';
import type { OwnTickets } from '../../operations/own-tickets.js';
import { storedLimit } from '../../scripts/runs.js';
import type { EndedHold } from './news.js';
import { HOLD, isEnding, type Ending, type Fact, type Listing } from './roster.js';

/** How many holds a deployment's rosters list. Kept holds cannot crowd out a dead process's. */
export const MOST_LISTED = { kept: 10_000, struck: 12_000 };
/** A hold that ends sooner is not worth every instance's attention while its own is there. */
export const SHORTEST_LISTED = 10_000;
/** lua/facts.lua keeps as many. */
const MOST_ENDED = 2000;
/** After a failover, a holder's lease may end this much later than the new primary knows. */
const UNSEEN_RENEWALS = 60_000;
/** A hold with less than this left is not worth one of the endings that are remembered. */
const NEARLY_OVER = 1000;

/** Enough to restate a hold. */
export interface Hold extends Listing {
  readonly owner: string;
  /** On the monotonic clock. */
  readonly expiresAt: number;
}

/** What memory has of a `hold:` fact. */
interface Remembered {
  readonly key: string;
  readonly owner: string;
  readonly expiresAt: number;
  readonly serial: number;
  /** The epoch of the roster that is known to have it. */
  storedIn: string;
}

export type KeptHold = Remembered & Listing;
export type HoldFact = KeptHold | (Remembered & Ending);

export function toFact(hold: HoldFact, now: number): Fact<Listing | Ending> {
  const { key, limit, about, token, acquiredAt } = hold as KeptHold;
  const body: Listing | Ending =
    'isEnded' in hold ? { key, isEnded: true } : { key, limit, about, token, acquiredAt };
  return [HOLD + hold.owner, hold.serial, Math.max(Math.ceil(hold.expiresAt - now), 1), body];
}

/** A string that was joined or sliced keeps its parts alive. */
const copyOf = (text: string): string => Buffer.from(text).toString();

/** The holds that nobody renews, and those that must not come back, on all primaries. */
export class KeptHolds {
  /** By owner: this instance's kept holds that no roster has, and those of all that one has. */
  readonly unlisted = new Map<string, KeptHold>();
  readonly listed = new Map<string, KeptHold>();
  readonly ended = new Map<string, Remembered & Ending>();
  /** What this instance must store at once. */
  readonly unsent = new Set<HoldFact>();
  /** Each is called when `unsent` has grown. */
  readonly listeners = new Set<() => void>();
  /** The owners of this instance's leases that were listed when it was struck off. */
  private readonly struck = new Set<string>();
  private sizeAtLastPruning = 0;
  private lastAbout = '';

  constructor(
    private readonly context: StoreContext,
    private readonly tickets: OwnTickets,
  ) {}

  /** A hold of this instance will no longer be renewed. */
  keep(hold: Hold, expiresAt: number): void {
    if (this.ended.has(hold.owner)) return;
    const kept = this.compact(hold, hold.owner, expiresAt);
    this.listed.delete(kept.owner);
    this.struck.delete(kept.owner);
    this.unlisted.set(kept.owner, kept);
    const now = performance.now();
    if (this.unlisted.size > 2 * this.sizeAtLastPruning + 64) this.prune(now);
    const hasRoom = this.listed.size + this.unsent.size < MOST_LISTED.kept;
    if (hasRoom && expiresAt > now + SHORTEST_LISTED) this.send(kept);
  }

  /** The next listing of a hold, which replaces any that is known. */
  compact(hold: Listing, owner: string, expiresAt: number, serial?: number): KeptHold {
    // Most holds have the same text here, and can share it.
    if (hold.about !== this.lastAbout) this.lastAbout = hold.about;
    return {
      key: copyOf(hold.key),
      owner: copyOf(owner),
      limit: storedLimit(hold.limit),
      about: this.lastAbout,
      token: hold.token,
      acquiredAt: hold.acquiredAt,
      expiresAt: Math.ceil(expiresAt),
      serial: serial ?? (this.find(owner)?.serial ?? 0) + 1,
      storedIn: '',
    };
  }

  find(owner: string): KeptHold | undefined {
    return this.unlisted.get(owner) ?? this.listed.get(owner);
  }

  /** This instance has ended a hold that had `lastsFor` left, and has everyone told. */
  end(key: string, owner: string, lastsFor: number): void {
    this.noteEnded(key, owner, performance.now() + lastsFor + UNSEEN_RENEWALS, Date.now());
    const ending = this.ended.get(owner);
    if (ending?.storedIn === '') this.send(ending);
  }

  /** This instance gives back a hold that may be kept or listed. */
  giveBack(owner: string): void {
    const hold = this.listed.get(owner);
    const lastsFor = hold ? hold.expiresAt - performance.now() : 0;
    if (lastsFor > NEARLY_OVER) this.end(hold!.key, owner, lastsFor);
    // If its listing is under way, that will be taken for one of a lease, and be ended then.
    else this.forget(owner);
  }

  /** Whoever published this may not store it, and a listing of the hold would then stay. */
  hearEnded({ key, owner, lastsFor }: EndedHold): void {
    if (this.listed.has(owner)) this.end(key, owner, lastsFor);
    else this.noteEnded(key, owner, performance.now() + lastsFor, Date.now());
  }

  /** Answers with what memory has of it, unless that is newer. */
  learn(fact: Fact, now: number): HoldFact | undefined {
    const [name, serial, lastsFor, body] = fact as Fact<Listing>;
    const owner = name.slice(HOLD.length);
    if (isEnding(fact)) {
      this.noteEnded(body.key, owner, now + lastsFor, serial);
      return this.ended.get(owner);
    }
    const known = this.find(owner);
    if (this.ended.has(owner) || (known && known.serial > serial)) return undefined;
    if (!known && owner.startsWith(this.context.instanceId)) this.struck.add(owner);
    const hold =
      known?.serial === serial ? known : this.compact(body, owner, now + lastsFor, serial);
    this.unlisted.delete(owner);
    this.listed.set(hold.owner, hold);
    if (this.listed.size > 2 * this.sizeAtLastPruning + 64) this.prune(now);
    return hold;
  }

  /** Ends the listings of leases that this instance has given back since it was struck off. */
  endReleased(): void {
    for (const owner of this.struck) {
      if (this.listed.has(owner) && this.tickets.find(owner)) continue;
      this.giveBack(owner);
      this.struck.delete(owner);
    }
  }

  forget(owner: string): void {
    this.unlisted.delete(owner);
    this.listed.delete(owner);
  }

  hasUnlisted(now: number): boolean {
    for (const [owner, { expiresAt }] of this.unlisted) {
      if (expiresAt > now) return true;
      this.unlisted.delete(owner);
    }
    return false;
  }

  prune(now: number): void {
    for (const holds of [this.unlisted, this.listed, this.ended])
      for (const [owner, { expiresAt }] of holds) if (expiresAt <= now) holds.delete(owner);
    this.sizeAtLastPruning = Math.max(this.unlisted.size, this.listed.size);
    this.dropOldestEnded();
  }

  private send(fact: HoldFact): void {
    this.unsent.add(fact);
    for (const listener of this.listeners) listener();
  }

  private noteEnded(key: string, owner: string, expiresAt: number, serial: number): void {
    if (this.ended.has(owner)) return;
    const wasKept = this.find(owner) && !this.struck.has(owner);
    this.forget(owner);
    this.ended.set(owner, { key, owner, expiresAt, serial, storedIn: '', isEnded: true });
    if (this.ended.size > MOST_ENDED * 1.25) this.dropOldestEnded();
    const ticket = wasKept ? undefined : this.tickets.find(owner);
    if (ticket?.state !== 'held') return;
    ticket.lose();
    this.context.nudge(owner);
  }

  private dropOldestEnded(): void {
    if (this.ended.size <= MOST_ENDED) return;
    const newestFirst = [...this.ended.values()].toSorted((one, next) => next.serial - one.serial);
    for (const ending of newestFirst.slice(MOST_ENDED)) {
      this.ended.delete(ending.owner);
      this.unsent.delete(ending);
    }
  }
}
