import { execFileSync } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { createRequire } from 'node:module';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { bundle } from '../../scripts/bundle.mjs';
import { writeExamples } from '../docs/examples.js';
import { openApp } from '../support/app.js';
import { startProgram } from '../support/instances.js';
import { startPostgres } from '../support/postgres.js';
import { until } from '../support/processes.js';
import { seeded } from '../support/random.js';
import { startRedis } from '../support/redis.js';

/** It has TypeORM 0.3, MikroORM and Prisma. The root has TypeORM 1. */
const HERE = 'test/transactions';

const { example } = writeExamples('transactions', ['docs/recipes.md']);
const [postgres, redis] = await Promise.all([startPostgres(['fsync=off']), startRedis()]);
await postgres.query('CREATE TABLE stock (item text PRIMARY KEY, remaining int)');
// Prisma would download its engine for migrations, which generating a client does not run.
execFileSync('npx', ['prisma', 'generate', '--schema', 'schema.prisma'], {
  cwd: HERE,
  env: { ...process.env, PRISMA_SCHEMA_ENGINE_BINARY: process.execPath, CHECKPOINT_DISABLE: '1' },
});

async function stock(count) {
  const item = randomUUID();
  await postgres.query(`INSERT INTO stock VALUES ('${item}', ${count})`);
  return item;
}
const remaining = async (item) =>
  (await postgres.query(`SELECT remaining FROM stock WHERE item = '${item}'`))[0].remaining;

const startShop = (packagesIn, config) =>
  startProgram(bundle(`${HERE}/shop.ts`, packagesIn), {
    url: postgres.url,
    redis: redis.url,
    poolSize: 25,
    ...config,
  });

async function ask(shop, call) {
  const id = randomUUID();
  shop.send({ id, call });
  return (await shop.report(id)).result;
}

describe.for([
  ['nestjs-cls', 'TypeORM 1', '.'],
  ['typeorm-transactional', 'TypeORM 1', '.'],
  ['typeorm-transactional with patch: false, on cls-hooked', 'TypeORM 0.3', HERE],
  ['typeorm-transactional with a request-scoped DataSource', 'TypeORM 0.3', HERE],
  ['MikroORM', 'version 6', HERE],
  ['Prisma', 'version 7', HERE],
])('%s (%s), in two processes', ([setUp, , packagesIn]) => {
  let shops: any[];
  beforeAll(async () => {
    shops = await Promise.all([1, 2].map(() => startShop(packagesIn, { setUp })));
  });
  afterAll(() => Promise.all(shops.map((shop) => shop.kill())));

  /** Thirty buyers at once. Answers how many of them got an item. */
  async function sold(callOf) {
    const buyers = Array.from({ length: 30 }, (_, index) => ask(shops[index % 2], callOf(index)));
    return (await Promise.all(buyers)).filter((result) => result === true).length;
  }

  test.for([
    ['a transaction calls a locked method', ['checkout', 'reserve']],
    ['the lock is above @Transactional', ['lockAbove']],
    ['the lock is below @Transactional', ['lockBelow']],
    ['a transaction joins another', ['checkout', 'checkout', 'reserve']],
  ] as const)('exactly the stock is sold when %s', async ([, call]) => {
    const item = await stock(10);
    expect([await sold(() => [...call, item]), await remaining(item)]).toEqual([10, 0]);
    expect(await redis.call('exists', `lock:${item}`)).toBe(0);
  });

  test('with transactional: false, the same sale oversells', async () => {
    const item = await stock(10);
    expect(await sold(() => ['checkout', 'reserveAndLetGo', item])).toBeGreaterThan(10);
  });

  test('a rollback gives the item and the lock to the next buyer', async () => {
    const item = await stock(10);
    expect(await sold((index) => ['checkout', index % 3 ? 'reserve' : 'declined', item])).toBe(10);
    expect([await remaining(item), await redis.call('exists', `lock:${item}`)]).toEqual([0, 0]);
  });

  test('two calls of one method in one transaction do not wait for its commit', async () => {
    const item = await stock(10);
    const results = await ask(shops[0], ['checkout', 'twice', item]);
    expect([results, await remaining(item)]).toEqual([[true, true], 8]);
  });

  test.for([
    ['@OnEvent', 'its own connection'],
    ['CQRS', 'a new transaction'],
  ])('a listener of %s that reads on %s cannot sell the last item again', async ([bus, how]) => {
    const item = await stock(1);
    const first = await ask(shops[0], ['checkout', 'reserveAndTell', bus, how, item]);
    const { result: second } = await shops[0].report(`heard ${item}`);
    expect([first, second]).toEqual([true, false]);
  });

  test('carts in random order deadlock, are retried, and are all sold', async () => {
    const items = await Promise.all([1, 2, 3, 4].map(() => stock(100)));
    const random = seeded(1);
    const outcomes: string[] = [];
    const buyers = Array.from({ length: 8 }, async (_, index) => {
      const first = random.below(4);
      const cart = [items[first], items[(first + 1 + random.below(3)) % 4]];
      for (let result; result !== true; outcomes.push(String(result).split(':')[0]!)) {
        result = await ask(shops[index % 2], ['cart', index % 2 ? cart : cart.toReversed()]);
      }
    });
    await Promise.all(buyers);
    expect(outcomes.filter((one) => one !== 'LockDeadlockError')).toEqual(Array(8).fill('true'));
    const left = await Promise.all(items.map(remaining));
    expect(left.reduce((sum, count) => sum + count)).toBe(400 - 16);
  });

  // Prisma has no propagation. typeorm-transactional makes NESTED a transaction of its own.
  const propagations = [
    ['lockBelow', true],
    ['nested', !setUp!.startsWith('typeorm')],
    ['separate', false],
    ['outside', false],
  ] as const;
  test.for(propagations.slice(0, setUp === 'Prisma' ? 1 : undefined))(
    'after %s has returned to an outer transaction, held is %s',
    async ([method, held]) => {
      const item = await stock(1);
      expect(await ask(shops[0], ['checkout', 'isHeldAfter', method, item])).toBe(held);
      expect([await remaining(item), await redis.call('exists', `lock:${item}`)]).toEqual([0, 0]);
    },
  );
});

test('waiters that fill the pool which the holder needs are named in the log', async () => {
  const shop = await startShop('.', { setUp: 'nestjs-cls', poolSize: 3, wait: '3s' });
  onTestFinished(() => shop.kill());
  const item = await stock(10);
  const holder = ask(shop, ['lockFirst', item, 3]);
  await shop.report(`holds ${item}`);
  const waiters = [1, 2, 3].map(() => ask(shop, ['lockBelow', item]));
  const cause = /Shop.lockBelow waits inside a transaction.*Shop.lockFirst.*fill the pool/;
  await until('the log names the cause', () =>
    shop.reports.some(({ message }) => cause.test(message)),
  );
  await Promise.all([holder, ...waiters]);
});

test("the docs' recipe sells exactly the stock with Prisma's own client", async () => {
  const { Checkout } = await example('docs/recipes.md/prisma-checkout.ts');
  const require = createRequire(import.meta.url);
  const adapter = new (require('@prisma/adapter-pg').PrismaPg)({
    connectionString: postgres.url,
    options: '-c search_path=recipe',
  });
  const prisma = new (require('@prisma/client').PrismaClient)({
    adapter,
    transactionOptions: { timeout: 50_000, maxWait: 50_000 },
  });
  onTestFinished(() => prisma.$disconnect());
  await postgres.query(
    "CREATE SCHEMA recipe CREATE TABLE stock (sku text, units int) CREATE TABLE orders (sku text); INSERT INTO recipe.stock VALUES ('tea', 10)",
  );
  const { app } = await openApp(
    { providers: [Checkout, { provide: 'prisma', useValue: prisma }] },
    { wait: '40s' },
  );
  const buyers = Array.from({ length: 30 }, () => app.get(Checkout).checkout('tea').catch(String));
  expect((await Promise.all(buyers)).filter((outcome) => /Sold out/.test(outcome))).toHaveLength(
    20,
  );
  expect(await postgres.query('SELECT * FROM recipe.orders')).toHaveLength(10);
});
