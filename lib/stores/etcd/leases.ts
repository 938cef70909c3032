import { randomInt } from 'node:crypto';
import { KEEP_WAITERS_EVERY, WAITER_LEASE } from '../common/waiter-lease.js';
import type { Cluster } from './cluster.js';

/** The least time, in milliseconds, for which a new lease takes on tickets. */
const INTAKE = 500;
const RANDOM_BITS = 20;

/** Epoch milliseconds that never go back within this process. */
const now = (): number => performance.timeOrigin + performance.now();

/** The earliest end of a lease, by the clock of the process that asked for it. */
export const endOf = (id: string): number => Number(BigInt(id) >> BigInt(RANDOM_BITS));

/** A lease that must last for `life` milliseconds. Only tickets of one kind share it. */
export interface LeaseNeed {
  /** Nobody renews a `kept` ticket, as after `detach`. */
  readonly kind: 'holder' | 'waiter' | 'kept';
  readonly life: number;
}

export const FOR_WAITER: LeaseNeed = { kind: 'waiter', life: WAITER_LEASE - INTAKE };

/**
 * Leases that many tickets share. Renewing a ticket moves it to a later lease, so a ticket that is
 * not renewed expires by itself, whatever its neighbours do. A lease that ends later has a greater
 * id, so that etcd can refuse to move a ticket back.
 *
 * Only the short leases of waiters are kept alive, which spares etcd a write for each waiter.
 */
export class Leases {
  private readonly open = new Map<string, Lease>();
  private readonly waiters = new Map<object, { id: bigint; until: number }>();
  private keepTimer: NodeJS.Timeout | undefined;

  constructor(private readonly cluster: Cluster) {}

  get({ kind, life }: LeaseNeed): Promise<bigint> {
    const seconds = Math.ceil((life + INTAKE) / 1000);
    const open = this.open.get(kind + seconds);
    if (open && open.endsAt >= now() + life) return open.id;
    for (const [name, { grantedAt }] of this.open) {
      if (grantedAt + 1000 + INTAKE < now()) this.open.delete(name);
    }
    const grantedAt = Math.floor(now());
    // Others compare the end of a kept ticket with their own time of day.
    const id = this.grant(seconds, (kind === 'kept' ? Date.now() : grantedAt) + seconds * 1000);
    this.open.set(kind + seconds, { grantedAt, endsAt: grantedAt + seconds * 1000, id });
    return id;
  }

  forget(): void {
    this.open.clear();
  }

  /** Keeps a waiter's lease alive for `duration` milliseconds, or until it stops waiting. */
  keepAlive(waiter: object, id: bigint, duration: number): void {
    this.waiters.set(waiter, { id, until: now() + duration });
    this.keepTimer ??= setInterval(() => this.keepAll(), KEEP_WAITERS_EVERY).unref();
  }

  stopWaiting(waiter: object): void {
    this.waiters.delete(waiter);
  }

  close(): void {
    clearInterval(this.keepTimer);
    this.keepTimer = undefined;
    this.waiters.clear();
  }

  private keepAll(): void {
    const ids = new Set<bigint>();
    const time = now();
    for (const { id, until } of this.waiters.values()) if (until > time) ids.add(id);
    if (ids.size === 0) this.close();
    // A waiter whose lease has ended hears of that from its watch.
    for (const id of ids) this.cluster.call('leaseKeepAlive', { ID: String(id) }).catch(() => {});
  }

  private async grant(seconds: number, endsAt: number): Promise<bigint> {
    const id = (BigInt(endsAt) << BigInt(RANDOM_BITS)) + BigInt(randomInt(2 ** RANDOM_BITS));
    try {
      await this.cluster.call('leaseGrant', { ID: String(id), TTL: seconds });
      return id;
    } catch (error) {
      this.forget();
      throw error;
    }
  }
}

interface Lease {
  readonly id: Promise<bigint>;
  readonly grantedAt: number;
  readonly endsAt: number;
}
