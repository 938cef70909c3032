import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { Injectable } from '@nestjs/common';
import { WithLock } from 'nestjs-distributed-lock';
import { Database } from '../database.js';

export interface Coupon {
  code: string;
}

@Injectable()
export class CouponService {
  constructor(private readonly database: Database) {}

  @WithLock('coupon:<userId>', { ttl: '10s' })
  async claim(userId: string): Promise<Coupon> {
    return this.claimWithoutLock(userId);
  }

  /** Checks, then acts: between the two steps, another request can pass the same check. */
  async claimWithoutLock(userId: string): Promise<Coupon> {
    const rowPrefix = `coupon/${encodeURIComponent(userId)}/`;
    const [issued] = await this.database.readAll<Coupon>(rowPrefix);
    if (issued) return issued;
    const coupon = await this.mint();
    await this.database.commit([{ row: rowPrefix + coupon.code, value: coupon }]);
    return coupon;
  }

  /** Stands in for a call to a promotions service. */
  private async mint(): Promise<Coupon> {
    await sleep(50);
    return { code: randomBytes(4).toString('hex').toUpperCase() };
  }
}
