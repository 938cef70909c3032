// A shop on PostgreSQL whose transactions come from a real library. Argument: { url, redis, setUp, poolSize }.
// Each message { id, call: [method, ...args] } is answered with a report of the type `id`.
import 'reflect-metadata';
import { setTimeout as sleep } from 'node:timers/promises';
import { Inject, Injectable, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { CqrsModule, EventBus, EventsHandler } from '@nestjs/cqrs';
import { EventEmitter2, EventEmitterModule, OnEvent } from '@nestjs/event-emitter';
import { Pool } from 'pg';
import { DistributedLockModule, DistributedLockService, WithLock } from '../../lib/index.js';
import { report, reportingLogger } from '../fixtures/report.js';
import { SET_UPS } from './set-ups.js';

const config = JSON.parse(process.argv[2]!);
const setUp = await SET_UPS[config.setUp](config);
const Transactional = (propagation = 'REQUIRED') => setUp.Transactional(propagation);
const ownConnections = new Pool({ connectionString: config.url });
const isHeld = async (item) => (await app.get(DistributedLockService).inspect(item)) !== null;

async function sellOne(query, item) {
  const [{ remaining }] = await query(`SELECT remaining FROM stock WHERE item = '${item}'`);
  if (remaining === 0) return false;
  await query(`UPDATE stock SET remaining = ${remaining - 1} WHERE item = '${item}'`);
  return true;
}

class Sold {
  constructor(
    readonly item,
    readonly sell,
  ) {}
}

/** Sells once more for each sale that it hears of. Nobody awaits it. */
@EventsHandler(Sold)
class Listener {
  @OnEvent('sold')
  @WithLock('<event.item>')
  async handle(event) {
    report(`heard ${event.item}`, { result: await event.sell() });
  }
}

@Injectable()
class Shop {
  constructor(@Inject('db') readonly db) {}

  sell(item) {
    return sellOne((sql) => setUp.query(this.db, sql), item);
  }

  @WithLock('<item>')
  async reserve(item) {
    return this.sell(item);
  }

  @WithLock('<item>', { transactional: false })
  async reserveAndLetGo(item) {
    return this.sell(item);
  }

  /** Runs another method in a transaction that goes on for a while after it. */
  @Transactional()
  async checkout(method, ...args) {
    const result = await this[method](...args);
    await sleep(20);
    return result;
  }

  @WithLock('<item>')
  @Transactional()
  async lockAbove(item) {
    return this.sell(item);
  }

  @Transactional()
  @WithLock('<item>')
  async lockBelow(item) {
    return this.sell(item);
  }

  @Transactional('NESTED')
  async nested(item) {
    return this.reserve(item);
  }

  @Transactional('REQUIRES_NEW')
  async separate(item) {
    return this.reserve(item);
  }

  @Transactional('REQUIRES_NEW')
  async sellSeparately(item) {
    return this.sell(item);
  }

  @Transactional('NOT_SUPPORTED')
  async outside(item) {
    return this.reserve(item);
  }

  async declined(item) {
    await this.reserve(item);
    throw new Error('the card was declined');
  }

  async isHeldAfter(method, item) {
    await this[method](item);
    return isHeld(item);
  }

  async twice(item) {
    return Promise.all([this.reserve(item), this.reserve(item)]);
  }

  async reserveAndTell(bus, how, item) {
    const onOwnConnection = async (sql) => (await ownConnections.query(sql)).rows;
    const sell = () =>
      how === 'a new transaction' ? this.sellSeparately(item) : sellOne(onOwnConnection, item);
    const result = await this.reserve(item);
    if (bus === 'CQRS') app.get(EventBus).publish(new Sold(item, sell));
    else app.get(EventEmitter2).emit('sold', new Sold(item, sell));
    await sleep(100);
    return result;
  }

  @Transactional()
  async cart(items) {
    for (const item of items) await this.reserve(item).then(() => sleep(5));
    return true;
  }

  /** Takes its lock first, and needs a connection only once the lock has waiters. */
  @WithLock('<item>')
  async lockFirst(item, waiters) {
    report(`holds ${item}`);
    const locks = app.get(DistributedLockService);
    while ((await locks.inspect(item))!.waiting < waiters) await sleep(10);
    return this.checkout('sell', item);
  }
}

@Module({
  imports: [
    DistributedLockModule.forRoot({ redis: config.redis, wait: config.wait ?? '40s' }),
    CqrsModule.forRoot(),
    EventEmitterModule.forRoot(),
    ...(setUp.imports ?? []),
  ],
  providers: [Shop, Listener, ...setUp.providers],
})
class AppModule {}

const app = await NestFactory.createApplicationContext(AppModule, { logger: reportingLogger });
process.on('message', async ({ id, call: [method, ...args] }: any) => {
  const shop = await app.resolve(Shop);
  report(id, { result: await shop[method](...args).catch(String) });
});
report('ready');
