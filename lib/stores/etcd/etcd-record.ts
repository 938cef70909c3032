import type { ICompare, ITxnRequest } from 'etcd3';
import type { Ticket } from '../../contract/index.js';
import { OwnRecord } from '../ordered/records.js';
import { handedOver, tokenOf, valueOf, withKeptMark, type EtcdTicket } from './layout.js';
import { FOR_WAITER, type LeaseNeed } from './leases.js';
import { createdAt, extend, hasFirstOwner, hasValue, put, remove } from './transactions.js';
import type { Outcome, Transactions } from './transactions.js';

type Stored = Pick<EtcdTicket, 'id' | 'name' | 'value' | 'revision' | 'rank'>;

/** The etcd key of a ticket that joined the queue itself. */
export class EtcdRecord extends OwnRecord {
  readonly id: string;
  readonly fencingToken: number;
  readonly validFor: number;
  protected value: Buffer;
  /** Once this is set, the key may belong to someone else, though it has the same name. */
  protected mayBeHandedOver = false;

  constructor(
    ticket: Ticket,
    readonly stored: Stored,
    private readonly etcd: Transactions,
    public sentAt = 0,
  ) {
    super(ticket);
    this.id = stored.id;
    this.fencingToken = tokenOf(stored.revision, stored.rank);
    this.validFor = ticket.ttl;
    this.value = stored.value;
  }

  /** The record has just been written on this waiter's lease, which must now be kept alive. */
  waitOn(lease: bigint): void {
    this.hasFullLease = false;
    this.etcd.leases.keepAlive(this, lease, this.patience);
  }

  async keep(granting: boolean): Promise<boolean> {
    const { ttl, holdAtLeast } = this.ticket;
    const waits = !granting && !this.isGranted && this.waitsOnShortLease;
    const life = Math.max(ttl, granting ? holdAtLeast : 0);
    if (granting) this.stampGrant();
    // The owner is always checked, because this write may land late, after a hand-over.
    const { succeeded, lease: written } = await this.write(
      waits ? FOR_WAITER : { kind: 'holder', life },
      (lease) => this.ifOurs({ success: [extend(this.stored.name, this.value, lease)] }),
    );
    if (waits && succeeded) this.waitOn(written);
    else this.etcd.leases.stopWaiting(this);
    return succeeded;
  }

  async leave(keepFor: number): Promise<boolean> {
    this.etcd.leases.stopWaiting(this);
    if (keepFor > 0) return this.keepUnrenewed(this.value, keepFor);
    const success = [remove(this.stored.name)];
    // A key that a late claim has created again is not this hold, but it must go too.
    const request = this.mayBeHandedOver
      ? this.ifOurs({ success })
      : { compare: [this.isSameRecord()], success, failure: success };
    return (await this.write(undefined, () => request)).succeeded;
  }

  detach(keeper: string, keepFor: number): Promise<boolean> {
    this.mayBeHandedOver = true;
    return this.keepUnrenewed(handedOver(valueOf(this.ticket, this.stored.rank), keeper), keepFor);
  }

  /** Notes in the value when the lock was acquired. */
  protected stampGrant(): void {
    this.value = valueOf(this.ticket, this.stored.rank);
  }

  protected hasSameOwner(): ICompare {
    return hasFirstOwner(this.stored.name);
  }

  protected isSameRecord(): ICompare {
    return createdAt(this.stored.name, this.stored.revision);
  }

  protected async write(
    need: LeaseNeed | undefined,
    build: (lease: bigint) => ITxnRequest,
  ): Promise<Outcome> {
    const outcome = await this.etcd.write(this.ticket, { name: this.stored.name, need, build });
    this.sentAt = outcome.sentAt;
    return outcome;
  }

  /** Gives the key a new value and its last lease, which may be shorter than the one that it has. */
  private async keepUnrenewed(value: Buffer, life: number): Promise<boolean> {
    const { succeeded } = await this.write({ kind: 'kept', life }, (lease) => {
      const marked = withKeptMark(value, this.etcd.cluster.term);
      return this.ifOurs({ success: [put(this.stored.name, marked, lease)] });
    });
    return succeeded;
  }

  private ifOurs(request: ITxnRequest): ITxnRequest {
    return { compare: [this.isSameRecord(), this.hasSameOwner()], ...request };
  }
}

/** The etcd key of a detached hold, which a new ticket takes over with `keep(true)`. */
export class ResumedRecord extends EtcdRecord {
  constructor(ticket: Ticket, detached: Stored, etcd: Transactions) {
    super(ticket, detached, etcd);
    this.value = handedOver(valueOf(ticket, detached.rank), ticket.owner);
    this.mayBeHandedOver = true;
  }

  override async keep(granting: boolean): Promise<boolean> {
    const { ticket, stored } = this;
    if (granting) {
      const life = Math.max(ticket.ttl, ticket.holdAtLeast);
      const { succeeded } = await this.write({ kind: 'holder', life }, (lease) => ({
        compare: [this.isSameRecord(), hasValue(stored.name, stored.value)],
        success: [put(stored.name, this.value, lease)],
      }));
      if (succeeded) return true;
    }
    return super.keep(granting);
  }

  /** The value is what proves the owner, so it stays as it is. */
  protected override stampGrant(): void {}

  protected override hasSameOwner(): ICompare {
    return hasValue(this.stored.name, this.value);
  }
}
