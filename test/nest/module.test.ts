import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { Injectable, Module, Scope } from '@nestjs/common';
import { LazyModuleLoader, NestFactory } from '@nestjs/core';
import { Test } from '@nestjs/testing';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { bundle } from '../../scripts/bundle.mjs';
import { DistributedLockModule, DistributedLockService } from '../../lib/index.js';
import { MemoryLockStore, WithLock } from '../../lib/index.js';
import { attachLocks, createLockService } from '../../lib/testing.js';
import { openApp } from '../support/app.js';

@Injectable()
class Worker {
  @WithLock('job')
  async run(work = (): unknown => 'ran') {
    return work();
  }
}

@Injectable()
class Heir extends Worker {}

@Injectable({ scope: Scope.REQUEST })
class PerRequest extends Worker {}

@Injectable({ scope: Scope.TRANSIENT })
class Transient extends Worker {}

async function boot(metadata) {
  @Module(metadata)
  class AppModule {}
  const app = await NestFactory.createApplicationContext(AppModule, { abortOnError: false });
  onTestFinished(() => app.close());
  return app;
}

/** Which of the services sees the lock while the worker runs. */
const seenBy = (worker, ...services) =>
  worker.run(() => Promise.all(services.map(async (locks) => !!(await locks.inspect('job')))));

test.for([
  ['singleton', Worker],
  ['inherited', Heir],
  ['request-scoped', PerRequest],
  ['transient', Transient],
  ['factory-made', { provide: Worker, useFactory: () => new Worker() }],
] as const)('a %s provider uses the store of its own application', async ([, provider]) => {
  const token = 'provide' in provider ? provider.provide : provider;
  const apps = [await openApp({ providers: [provider] }), await openApp({ providers: [provider] })];
  const services = apps.map(({ locks }) => locks);
  expect(await seenBy(await apps[0]!.app.resolve(token), ...services)).toEqual([true, false]);
  expect(await seenBy(await apps[1]!.app.resolve(token), ...services)).toEqual([false, true]);
});

test('what a request-scoped factory makes is locked too', async () => {
  const provider = { provide: Worker, useFactory: () => new Worker(), scope: Scope.REQUEST };
  const { app, locks } = await openApp({ providers: [provider] });
  expect(await seenBy(await app.resolve(Worker), locks)).toEqual([true]);
});

test('a lazy-loaded provider uses the store of its own application', async () => {
  @Module({ providers: [Worker] })
  class LazyModule {}
  const [{ app, locks }, other] = [await openApp(), await openApp()];
  const lazy = await app.get(LazyModuleLoader).load(() => LazyModule);
  expect(await seenBy(lazy.get(Worker), locks, other.locks)).toEqual([true, false]);
});

test('a method is locked during onModuleInit', async () => {
  @Injectable()
  class Migrator extends Worker {
    seen;
    constructor(private readonly locks: DistributedLockService) {
      super();
    }
    async onModuleInit() {
      this.seen = await seenBy(this, this.locks);
    }
  }
  const { app } = await openApp({ providers: [Migrator] });
  expect(app.get(Migrator).seen).toEqual([true]);
});

describe('with nothing to lock on, the body does not run and the error names the remedy', () => {
  const remedy = /Worker\.run cannot be locked.*forRoot\(\).*attachLocks/;

  test.for([
    ['a bare new', async () => (await openApp(), new Worker())],
    ['a missing module', async () => (await boot({ providers: [Worker] })).get(Worker)],
    [
      'useMocker',
      async () => {
        const everything = () => new Proxy({}, { get: (_, name) => name !== 'then' && vi.fn() });
        const builder = Test.createTestingModule({ providers: [Worker] }).useMocker(everything);
        return (await builder.compile()).get(Worker);
      },
    ],
  ] as const)('%s', async ([, create]) => {
    const body = vi.fn();
    await expect((await create()).run(body)).rejects.toThrow(remedy);
    expect(body).not.toHaveBeenCalled();
  });

  test('a method called without its object', async () => {
    await expect(Worker.prototype.run.call(undefined)).rejects.toThrow('bind it first');
  });

  test('attachLocks with a mock', () => {
    expect(() => attachLocks(new Worker(), {} as any)).toThrow('pass a real');
  });
});

test('objects given to attachLocks exclude each other', async () => {
  const [one, other] = [attachLocks(new Worker()), attachLocks(new Worker())];
  const steps: string[] = [];
  const work = (name) => async () => {
    steps.push(name);
    await new Promise(setImmediate);
    steps.push(name);
  };
  await Promise.all([one.run(work('one')), other.run(work('other'))]);
  expect(steps).toEqual(['one', 'one', 'other', 'other']);
});

describe('one attached object, under timers that change from test to test', () => {
  class Impatient {
    @WithLock('job', { wait: 20, ttl: '1 min' })
    async run(work) {
      return work();
    }
  }
  const impatient = attachLocks(new Impatient());

  test.for(['real', 'fake', 'fake', 'real'])('%s', async (timers) => {
    if (timers === 'fake') vi.useFakeTimers();
    onTestFinished(() => void vi.useRealTimers());
    const call = impatient.run(() => impatient.run(() => {}).catch(({ code }) => code));
    if (timers === 'fake') await vi.advanceTimersByTimeAsync(3_600_000);
    expect(await call).toBe('LOCK_BUSY');
  });
});

describe('forRootAsync', () => {
  // Itself locked, so the options depend on a provider that depends on the module.
  @Injectable()
  class Settings extends Worker {
    async createDistributedLockOptions() {
      return { store: new MemoryLockStore() };
    }
  }
  @Module({ providers: [Settings], exports: [Settings] })
  class SettingsModule {}
  const useFactory = (settings) => settings.createDistributedLockOptions();

  test.for([
    ['useFactory', { imports: [SettingsModule], inject: [Settings], useFactory }],
    ['useClass', { useClass: Settings }],
    ['useExisting', { imports: [SettingsModule], useExisting: Settings }],
  ] as const)('%s', async ([, options]) => {
    const imports = [DistributedLockModule.forRootAsync(options as any)];
    const app = await boot({ imports, providers: [Worker] });
    expect(await seenBy(app.get(Worker), app.get(DistributedLockService))).toEqual([true]);
    expect(await app.get(Settings).run()).toBe('ran');
  });

  test('needs one of them', () => {
    expect(() => DistributedLockModule.forRootAsync({})).toThrow('needs useFactory');
  });
});

test('two global registrations are refused before either connects', async () => {
  const store = new MemoryLockStore();
  const open = vi.spyOn(store, 'open');
  const imports = [1, 2].map(() => DistributedLockModule.forRoot({ store }));
  await expect(boot({ imports })).rejects.toThrow('isGlobal: false');
  expect(open).not.toHaveBeenCalled();
});

describe('with the service overridden', () => {
  async function override(service) {
    const store = new MemoryLockStore();
    const open = vi.spyOn(store, 'open');
    const imports = [DistributedLockModule.forRoot({ store })];
    const app = await Test.createTestingModule({ imports, providers: [Worker] })
      .overrideProvider(DistributedLockService)
      .useValue(service)
      .compile();
    onTestFinished(() => app.close());
    return { worker: (await app.init()).get(Worker), open };
  }

  test('by a real one, decorators follow it and nothing connects', async () => {
    const locks = createLockService();
    const { worker, open } = await override(locks);
    expect(await seenBy(worker, locks)).toEqual([true]);
    expect(open).not.toHaveBeenCalled();
  });

  test('by a mock, decorators still lock on the configured store', async () => {
    const { worker, open } = await override({ withLock: vi.fn() });
    expect(await worker.run()).toBe('ran');
    expect(open).toHaveBeenCalledOnce();
  });
});

test('with isGlobal: false, each importing module has its own store', async () => {
  const feature = (provider) => {
    const locks = DistributedLockModule.forRoot({ store: new MemoryLockStore(), isGlobal: false });
    @Module({ imports: [locks], providers: [provider] })
    class FeatureModule {}
    return FeatureModule;
  };
  const app = await boot({ imports: [feature(Worker), feature(Heir)] });
  expect(await app.get(Worker).run(() => app.get(Heir).run())).toBe('ran');
});

test.for([
  [{}, /exactly one of redis and store, not neither/],
  [{ redis: 'redis://127.0.0.1:1', store: new MemoryLockStore() }, /not both/],
  [{ store: 'memory' }, /store must be a LockStore/],
  [{ redis: '' }, /Redis URL must look like/],
  [{ redis: { url: 'redis://127.0.0.1:1' } }, /pass the URL itself/],
  [{ store: new MemoryLockStore(), ttl: NaN }, /ttl must be/],
  [{ store: new MemoryLockStore(), storeTimeout: '1y' }, /storeTimeout must be/],
  [{ store: new MemoryLockStore(), shutdownGrace: '' }, /shutdownGrace must be/],
] as const)('bad options %# fail the start-up', async ([options, message]) => {
  await expect(boot({ imports: [DistributedLockModule.forRoot(options as any)] })).rejects.toThrow(
    message,
  );
});

test('start-up says when the process has loaded two copies of the package', async () => {
  const [one, other] = [bundle('test/fixtures/copy.ts'), bundle('lib/index.ts')];
  const boot = (...copies) =>
    promisify(execFile)(process.execPath, [
      ...copies.flatMap((file) => ['--import', `./${file}`]),
      one,
    ]);
  expect((await boot()).stdout).toBe('started\n');
  await expect(boot(other)).rejects.toThrow('has loaded 2 copies of nestjs-distributed-lock');
});
