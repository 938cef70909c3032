import { randomUUID } from 'node:crypto';
import { BullModule, getQueueToken } from '@nestjs/bullmq';
import { Controller, Post, Req } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Redis } from 'ioredis';
import { expect, onTestFinished, test, vi } from 'vitest';
import { DistributedLockService, LockUnavailableError, WithLock } from '../../lib/index.js';
import { openApp, openService, rootModule } from '../support/app.js';
import { startPostgres } from '../support/postgres.js';
import { freePort, until } from '../support/processes.js';
import { startRedis } from '../support/redis.js';
import { writeExamples } from './examples.js';

const { example } = writeExamples('recipes', ['docs/recipes.md', 'docs/testing.md']);
const recipe = (file) => example(`docs/recipes.md/${file}.ts`);

const [postgres, redis] = await Promise.all([startPostgres(['fsync=off']), startRedis()]);
Object.assign(process.env, { REDIS_URL: redis.url, DATABASE_URL: postgres.url });

test("a busy tenant's jobs are delayed and not failed, while other tenants go on", async () => {
  const { InvoiceProcessor } = await recipe('invoice.processor');
  const imports = [
    BullModule.forRoot({ connection: { host: '127.0.0.1', port: redis.port } }),
    BullModule.registerQueue({ name: 'invoices' }),
  ];
  const { app, locks } = await openApp({ imports, providers: [InvoiceProcessor] });
  const queue = app.get(getQueueToken('invoices'));
  const busy = await locks.acquire('invoices:acme');
  await queue.addBulk(
    ['acme', 'acme', 'acme', 'other'].map((tenantId) => ({ name: 'send', data: { tenantId } })),
  );
  await until('the other tenant is served', async () => (await queue.getCompletedCount()) === 1);
  await until('a job is delayed', () => queue.getDelayedCount());
  await busy.release();
  await until('all are served', async () => (await queue.getCompletedCount()) === 4);
  expect(await queue.getFailedCount()).toBe(0);
});

test('a hundred requests on two instances refresh the token once', async () => {
  const { TokenService } = await recipe('token.service');
  const cache = new Redis(redis.url);
  onTestFinished(() => cache.disconnect());
  const issueToken = vi.fn(async () => ({ token: randomUUID(), expiresInSeconds: 3600 }));
  const providers = [
    TokenService,
    { provide: 'cache', useValue: cache },
    { provide: 'partner', useValue: { issueToken } },
  ];
  const apps = await Promise.all([1, 2].map(() => openApp({ providers }, { redis: redis.url })));
  const requests = Array.from({ length: 100 }, (_, index) =>
    apps[index % 2]!.app.get(TokenService).token(),
  );
  expect(new Set(await Promise.all(requests)).size).toBe(1);
  expect(issueToken).toHaveBeenCalledOnce();
});

test("the key comes from the request's user, and no user is an error", async () => {
  @Controller('coupons')
  class CouponController {
    @Post()
    @WithLock('coupon:<request.user.id>')
    async claim(@Req() request) {
      return request.user.id;
    }
  }
  const app = await NestFactory.create(
    rootModule({ controllers: [CouponController] }, { wait: 0 }),
    { forceCloseConnections: true },
  );
  onTestFinished(() => app.close());
  app.useGlobalGuards({
    canActivate(context) {
      const request = context.switchToHttp().getRequest();
      request.user = request.query.user && { id: request.query.user };
      return true;
    },
  });
  await app.listen(0, '127.0.0.1');
  await app.get(DistributedLockService).acquire('coupon:ann');
  const claim = async (query) =>
    (await fetch(`${await app.getUrl()}/coupons?${query}`, { method: 'POST' })).status;
  expect(await Promise.all(['user=ann', 'user=ben', ''].map(claim))).toEqual([409, 201, 500]);
});

test('each of two stores gets the locks of its own module', async () => {
  const { AppModule, Ledger, Mailer } = await recipe('two-stores.module');
  const app = await NestFactory.createApplicationContext(AppModule);
  onTestFinished(() => app.close());
  await Promise.all([app.get(Ledger).closeDay(), app.get(Mailer).sendDigest()]);
  expect([
    await redis.call('exists', 'lock:digest'),
    await redis.call('exists', 'lock:ledger'),
  ]).toEqual([1, 0]);
});

test('CPU-heavy work in pieces keeps its lock for longer than the ttl', async () => {
  const { ImportService } = await recipe('import.service');
  const { app } = await openApp({ providers: [ImportService] });
  const service = Object.assign(app.get(ImportService), { ttl: '2s' });
  function* users() {
    for (const end = performance.now() + 2500; performance.now() < end;)
      yield { password: 'a', salt: 'b' };
  }
  expect((await service.hashAll(users())).length).toBeGreaterThan(1);
});

test('work runs once when the store is down, and once when it fails by itself', async () => {
  const { rebuildCache } = await recipe('run-anyway');
  const rebuild = vi.fn(async () => {});
  await rebuildCache(openService({ redis: `127.0.0.1:${await freePort()}` }), rebuild);
  rebuild.mockRejectedValue(new LockUnavailableError('inner', 'down'));
  await expect(rebuildCache(openService(), rebuild)).rejects.toThrow('inner');
  expect(rebuild).toHaveBeenCalledTimes(2);
});

test('an empty list runs its work, and any other is locked', async () => {
  const { withItems } = await recipe('maybe-empty');
  const locks = openService();
  const isHeld = async () => (await locks.inspect('item:7')) !== null;
  expect([await withItems(locks, [], isHeld), await withItems(locks, ['7'], isHeld)]).toEqual([
    false,
    true,
  ]);
});

test('an instance learns at boot whether it leads, and takes over later', async () => {
  const { elect } = await recipe('elect');
  expect((await elect(openService())).isLeader).toBe(true);
  await redis.call('set', 'lock:primary', 'another process');
  const follower = await elect(openService({ redis: redis.url }));
  expect(follower.isLeader).toBe(false);
  await redis.call('del', 'lock:primary');
  await until('it leads', () => follower.isLeader);
});

test('a step that fails is retried under a hold that was never free', async () => {
  const { runStep } = await recipe('workflow-step');
  const locks = openService();
  const workflow = {
    receipt: await (await locks.acquire('seat')).detach('1 min'),
    save: async (receipt) => void (workflow.receipt = receipt),
  };
  const step = vi.fn().mockRejectedValueOnce(new Error('declined'));
  await expect(runStep(locks, workflow, step)).rejects.toThrow('declined');
  expect(await locks.tryAcquire('seat')).toBeNull();
  await runStep(locks, workflow, step);
  expect([step.mock.calls.length, (await locks.resume(workflow.receipt))?.keys]).toEqual([
    2,
    ['seat'],
  ]);
});

test("a prefix of its own keeps one test's detached hold out of the next", async () => {
  const { freshLocks } = await example('docs/testing.md/fresh-locks.ts');
  const [first, second] = [freshLocks(), freshLocks()];
  onTestFinished(() => Promise.all([first.close(), second.close()]).then(() => {}));
  await (await first.acquire('seat')).detach('1h');
  expect((await second.acquire('seat', { wait: '5s' })).held).toBe(true);
});
