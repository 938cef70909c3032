import { setTimeout as sleep } from 'node:timers/promises';
import { Injectable } from '@nestjs/common';
import { DistributedLockService, WithLock } from 'nestjs-distributed-lock';
import { Database, type Change } from '../database.js';

const PRICE_LOOKUP_TIME = 400;

/** Locks its items one by one, so two carts can deadlock. One list of keys never would. */
@Injectable()
export class CartService {
  constructor(
    private readonly locks: DistributedLockService,
    private readonly database: Database,
  ) {}

  checkOut(items: string[]): Promise<void> {
    return this.locks.keepLocksDuring(async () => {
      const changes: Change[] = [];
      for (const item of new Set(items)) changes.push(await this.reserve(item));
      await this.database.commit(changes);
    });
  }

  @WithLock('stock:<item>')
  private async reserve(item: string): Promise<Change> {
    const row = `sold:${item}`;
    const sold = (await this.database.read<number>(row)) ?? 0;
    await sleep(PRICE_LOOKUP_TIME);
    return { row, value: sold + 1 };
  }
}
