import { randomUUID } from 'node:crypto';
import { Injectable } from '@nestjs/common';
import { Cron, CronExpression } from '@nestjs/schedule';
import { OncePerTick } from 'nestjs-distributed-lock';
import { Database } from '../database.js';

@Injectable()
export class StockCountJob {
  constructor(private readonly database: Database) {}

  /** Every instance's scheduler fires, and one of them runs it. */
  @Cron(CronExpression.EVERY_SECOND)
  @OncePerTick('stock-count', { ttl: '2s' })
  async count(): Promise<void> {
    await this.database.commit([{ row: `stock-count/${randomUUID()}`, value: Date.now() }]);
  }
}
