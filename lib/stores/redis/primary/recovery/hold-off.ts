import { mayHold, type Entry } from './fleet.js';
import { INSTANCE, type Header, type Presence } from './roster.js';

/** Every roll call lasts this long, so that a holder whom nobody knows of has time to reconnect. */
export const SHORTEST_ROLL_CALL = 450;
/** Reconnecting takes six round trips, so a holder that is far away needs this long. */
const ROLL_CALL_FOR_STRANGERS = 1500;
/** How long an instance goes on granting after the deployment last named its server the primary. */
export const AUTHORITY_LEASE = 2500;
/**
 * A promoted replica may not know that an instance went on without it. So everyone on its roster
 * is given the time that it takes to find the new primary and say so.
 */
const TIME_TO_FOLLOW = AUTHORITY_LEASE + SHORTEST_ROLL_CALL;

/** An instance that may hold locks, and has not answered the roll call. */
export interface Absentee {
  /** Empty for the holders that an instance without pub/sub cannot know of. */
  readonly instanceId: string;
  readonly about: string;
  /** No lease of its that the server lacks began after this. */
  readonly since: number;
  /** It is waited for until then, however short the lease. */
  readonly notBefore: number;
  /** By then, all those leases have ended. */
  readonly until: number;
}

/** Until when the roster forbids grants. Times are on the monotonic clock. */
export class HoldOff {
  /** Until then, nothing but renewals is sent. */
  readonly settlesAt: number;
  readonly absentees: Absentee[] = [];
  private readonly mayHaveTwoPrimaries: boolean;

  constructor(
    private readonly header: Header,
    readonly openedAt: number,
    presences: readonly Entry[],
    now: number,
  ) {
    const shortest = header.awaitsStrangers ? ROLL_CALL_FOR_STRANGERS : SHORTEST_ROLL_CALL;
    this.settlesAt = header.isClosed ? -Infinity : openedAt + shortest;
    const absent = presences.filter(
      (one) => mayHold(one, now) && (one.body.epoch !== header.epoch || one.body.isTelling),
    );
    this.mayHaveTwoPrimaries = absent.some(({ body }) => body.backing === 'authority');
    for (const { name, body, until } of absent)
      this.add(name.slice(INSTANCE.length), body, until - body.spare);
    if (header.unheardBacking)
      this.add('', { about: '', backing: header.unheardBacking, lease: Infinity }, Infinity);
  }

  /** When a lock with this `ttl` may be granted: any forgotten lease as long has ended by then. */
  endsAt(ttl: number): number {
    let end = this.settlesAt;
    for (const absentee of this.absentees) end = Math.max(end, waitEndsAt(absentee, ttl));
    return end;
  }

  /** A short lease may run out on the old primary while an absentee still grants there. */
  holdsRenewalBack(ttl: number, now: number): boolean {
    const isShort = ttl < 3 * AUTHORITY_LEASE;
    return this.mayHaveTwoPrimaries && isShort && now < this.openedAt + AUTHORITY_LEASE;
  }

  /** Those whom a lock with this `ttl` still has to wait for. */
  awaited(ttl: number, now: number): Absentee[] {
    return this.absentees.filter((absentee) => waitEndsAt(absentee, ttl) > now);
  }

  private add(
    instanceId: string,
    {
      about,
      backing,
      lease,
      isTelling,
    }: Pick<Presence, 'about' | 'backing' | 'lease' | 'isTelling'>,
    holdsUntil: number,
  ): void {
    const { header, openedAt } = this;
    let since = openedAt;
    // It may still be granting on the old primary.
    if (backing === 'authority') since += AUTHORITY_LEASE;
    // A promoted replica has everything that it confirmed, so this is usually long ago.
    if (backing === 'replicas' && !isTelling) since -= header.openedAt - header.forgotAt;
    const notBefore = backing === 'replicas' ? openedAt + TIME_TO_FOLLOW : 0;
    const until = Math.min(Math.max(since + lease, notBefore), holdsUntil);
    this.absentees.push({ instanceId, about, since, notBefore, until });
  }
}

const waitEndsAt = ({ since, notBefore, until }: Absentee, ttl: number): number =>
  Math.min(Math.max(since + ttl, notBefore), until);
