import type { Ticket } from '../../../contract/index.js';
import { LinkedList, type Linked } from '../../../structures/linked-list.js';
import type { KeyLayout } from '../scripts/key-layout.js';

/** The index by owner costs every lock something, so it is dropped this long after it was made. */
const INDEX_LIFE = 1000;

/**
 * - `asking`: it has claimed, and no grant has counted.
 * - `taking over`: a hold is being handed to it, and that has not counted yet.
 * - `held`: the core renews it.
 * - `lost`: a recovery could not keep it, or it was broken, and its holder has yet to be told.
 * - `left`: it has been released, or has not claimed on this connection.
 */
export type OwnState = 'asking' | 'taking over' | 'held' | 'lost' | 'left';

/** What this instance knows of one of its tickets: enough to restate it if Redis forgets. */
export class OwnTicket implements Linked<OwnTicket> {
  previous: OwnTicket | undefined = undefined;
  next: OwnTicket | undefined = undefined;
  state: OwnState = 'left';
  /** On the monotonic clock. A hold is certain to last until then. */
  expiresAt = Infinity;
  /** Its release has been asked for. Until that is answered, a hold is still restated. */
  isLeaving = false;
  token = 0;
  acquiredAt = 0;

  constructor(
    readonly tickets: OwnTickets,
    /** The lock key in Redis. */
    readonly key: string,
    readonly owner: string,
    readonly limit: number,
    public about: string,
  ) {}

  holdsAt(now: number): boolean {
    return this.state === 'held' && now < this.expiresAt;
  }

  /** Whether Redis is right to have this ticket, as a holder or as a waiter. */
  mayBeStored(asHolder: boolean): boolean {
    // A grant that never counted is claimed again, but a hold that was handed over has no other copy.
    return this.state === 'asking' ? !asHolder : this.state !== 'lost';
  }

  noteTakingOver(until: number): void {
    if (this.state !== 'asking' && this.state !== 'taking over') return;
    this.state = 'taking over';
    this.expiresAt = until;
  }

  noteWaiting(until: number): void {
    if (this.state === 'left') return;
    this.state = 'asking';
    this.expiresAt = until;
  }

  noteGranted(token: number, acquiredAt: number, until: number): void {
    if (this.state === 'left' && this.isLeaving) return;
    // It was dropped while this claim was under way, as after an earlier claim that failed.
    if (this.state === 'left') this.tickets.add(this);
    this.state = 'held';
    this.token = token;
    this.acquiredAt = acquiredAt;
    this.expiresAt = until;
  }

  noteRenewed(until: number, token = this.token): void {
    this.expiresAt = Math.max(this.expiresAt, until);
    this.token = token;
  }

  lose(): void {
    if (this.state === 'held') this.state = 'lost';
  }

  leave(): void {
    this.state = 'left';
    this.tickets.remove(this);
  }
}

/** This instance's tickets on one deployment. */
export class OwnTickets {
  private readonly live = new LinkedList<OwnTicket>();
  /** By owner, those that a hold is being detached to. They have no ticket in the core. */
  private readonly keepers = new Map<string, OwnTicket>();
  private liveByOwner: Map<string, OwnTicket> | undefined;

  constructor(
    private readonly layout: KeyLayout,
    private readonly instanceId: string,
  ) {}

  /** A keeper's ticket, or one from another connection, brings no record along. */
  recordOf({ storeState, key, owner, limit, about }: Ticket): OwnTicket {
    const known = storeState as OwnTicket | undefined;
    if (known?.tickets === this && known.owner === owner) return known;
    const keeper = this.keepers.size > 0 ? this.keepers.get(owner) : undefined;
    return keeper ?? new OwnTicket(this, this.layout.toRedisKey(key), owner, limit, about);
  }

  /** The record of a ticket that asks for a hold. */
  track(ticket: Ticket): OwnTicket {
    let own = this.recordOf(ticket);
    if (own.isLeaving) own = new OwnTicket(this, own.key, own.owner, own.limit, own.about);
    if (own.state === 'left') this.add(own);
    // Another caller in this instance may have taken the ticket over.
    own.about = ticket.about;
    return (ticket.storeState = own);
  }

  trackKeeper({ key, limit, ttl, about }: Ticket, keeper: string): OwnTicket {
    const own = this.track({ key, owner: keeper, limit, ttl, holdAtLeast: 0, about });
    this.keepers.set(keeper, own);
    return own;
  }

  /** For a recovery, which has only the owner. */
  find(owner: string): OwnTicket | undefined {
    if (!owner.startsWith(this.instanceId)) return undefined;
    if (!this.liveByOwner) {
      this.liveByOwner = new Map(this.live.toArray().map((own) => [own.owner, own]));
      setTimeout(() => (this.liveByOwner = undefined), INDEX_LIFE).unref();
    }
    return this.liveByOwner.get(owner);
  }

  all(): OwnTicket[] {
    return this.live.toArray();
  }

  /** Whether any ticket waits, holds with renewals, or has a holder to tell. */
  hasLive(now: number): boolean {
    const { live } = this;
    while (live.first && live.first.expiresAt <= now) live.first.leave();
    return live.size > 0;
  }

  /** For `OwnTicket` alone. */
  add(ticket: OwnTicket): void {
    ticket.state = 'asking';
    ticket.expiresAt = Infinity;
    this.live.push(ticket);
    this.liveByOwner?.set(ticket.owner, ticket);
  }

  /** For `OwnTicket` alone. */
  remove(ticket: OwnTicket): void {
    const { owner } = ticket;
    this.live.remove(ticket);
    if (this.keepers.size > 0 && this.keepers.get(owner) === ticket) this.keepers.delete(owner);
    if (this.liveByOwner?.get(owner) === ticket) this.liveByOwner.delete(owner);
  }
}
