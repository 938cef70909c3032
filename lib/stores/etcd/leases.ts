import { randomInt } from 'node:crypto';
import type { Cluster } from './cluster.js';

/** The least time, in milliseconds, for which a new lease takes on tickets. */
const INTAKE = 500;
const RANDOM_BITS = 20;

/** Epoch milliseconds that never go back within this process. */
const now = (): number => performance.timeOrigin + performance.now();

/** The earliest end of a lease, by the clock of the process that asked for it. */
export const endOf = (id: string): number => Number(BigInt(id) >> BigInt(RANDOM_BITS));

/**
 * Leases that many tickets share and that are never kept alive. Renewing a ticket moves it to a
 * later lease, so a ticket that is not renewed expires by itself, whatever its neighbours do.
 * A lease that ends later has a greater id, so that etcd can refuse to move a ticket back.
 */
export class Leases {
  private readonly bySeconds = new Map<number, { endsAt: number; id: Promise<bigint> }>();

  constructor(private readonly cluster: Cluster) {}

  /** A lease that ends no sooner than `life` milliseconds from now. */
  lasting(life: number): Promise<bigint> {
    const seconds = Math.ceil((life + INTAKE) / 1000);
    const open = this.bySeconds.get(seconds);
    if (open && open.endsAt >= now() + life) return open.id;
    for (const [length, { endsAt }] of this.bySeconds) {
      if (endsAt - length * 1000 + 1000 + INTAKE < now()) this.bySeconds.delete(length);
    }
    const endsAt = Math.floor(now()) + seconds * 1000;
    const id = this.grant(seconds, endsAt);
    this.bySeconds.set(seconds, { endsAt, id });
    return id;
  }

  forget(): void {
    this.bySeconds.clear();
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
