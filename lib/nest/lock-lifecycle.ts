import { Module, type OnApplicationShutdown, type OnModuleDestroy } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import type { Locker } from '../core/locker.js';
import { liveApplications, type InterceptorSlot } from './decorators/interceptor-lookup.js';
import { LockInterceptor } from './decorators/lock.interceptor.js';
import { refuseSharedJobNames } from './decorators/once-per-tick.decorator.js';
import { stopTakingJobs } from './integrations/bullmq-workers.js';
import { createLocker, type DistributedLockOptions } from './module-options.js';
import { refuseSecondCopy } from './one-copy.js';
import { joinMikroOrmTransactions } from './transactions/mikro-orm.js';
import { joinClsTransactions } from './transactions/nestjs-cls.js';
import { joinInstalledTypeOrm, joinProvidedTypeOrm } from './transactions/typeorm-transactional.js';

/** A provider that only global registrations have. */
export const GLOBAL_MARK = Symbol.for('nestjs-distributed-lock.global');

/** Ties the lockers of one application to its life. They work from construction, before any hook. */
export class LockLifecycle {
  /** Those that the application has made, and so must close. */
  private readonly ownLockers: Locker[] = [];
  private readonly interceptors = new Set<LockInterceptor>();

  constructor(private readonly modules: ModulesContainer) {
    refuseSecondCopy();
    refuseSecondGlobal(modules);
    orderHooks(modules, LockDrainingModule, 'first');
    orderHooks(modules, LockLifecycleModule, 'last');
    joinClsTransactions(modules);
  }

  createLocker(options: DistributedLockOptions): Locker {
    const locker = createLocker(options);
    this.ownLockers.push(locker);
    return locker;
  }

  /** Sends the decorated methods that were given this slot to a locker. */
  fillSlot(slot: InterceptorSlot, locker: Locker): void {
    slot.interceptor = new LockInterceptor(locker, this.modules);
    this.interceptors.add(slot.interceptor);
    liveApplications.set(slot.interceptor, this.modules);
  }

  /** This is the first such hook, and the providers of other libraries have been made by now. */
  onModuleInit(): void {
    joinProvidedTypeOrm(this.modules);
    joinMikroOrmTransactions(this.modules);
  }

  onApplicationBootstrap(): void {
    refuseSharedJobNames(this.modules);
    // Puts a wrong URL or password in the start-up log, without delaying the start.
    for (const { gateway } of this.ownLockers)
      void gateway.ask(gateway.scheduler.queries, (store) => store.ping());
  }

  /** Before all other hooks, since any of them may wait for work that only the grace can end. */
  beginShutdown(): void {
    for (const { shutdown } of this.ownLockers) shutdown.begin();
  }

  /** After Nest has closed its ports, and before other modules close what locked work needs. */
  async awaitLockedWork(): Promise<void> {
    const shutdowns = this.ownLockers.map(({ shutdown }) => shutdown);
    if (shutdowns.some((shutdown) => shutdown.hasRunningWork)) stopTakingJobs(this.modules);
    await Promise.all(shutdowns.map((shutdown) => shutdown.drain()));
  }

  /** After all other hooks, whose own work may need locks. */
  async onApplicationShutdown(): Promise<void> {
    try {
      await Promise.all(this.ownLockers.map(({ shutdown }) => shutdown.close()));
    } finally {
      for (const interceptor of this.interceptors) liveApplications.delete(interceptor);
    }
  }
}

/** Its shutdown hooks run last. Every registration imports it, so an application has one. */
@Module({
  providers: [
    {
      provide: LockLifecycle,
      inject: [ModulesContainer],
      async useFactory(modules: ModulesContainer) {
        await joinInstalledTypeOrm();
        return new LockLifecycle(modules);
      },
    },
  ],
  exports: [LockLifecycle],
})
export class LockLifecycleModule {}

/** Its shutdown hooks run first. */
@Module({
  imports: [LockLifecycleModule],
  providers: [
    {
      provide: Symbol('the first hooks'),
      inject: [LockLifecycle],
      useFactory: (lifecycle: LockLifecycle): OnModuleDestroy & OnApplicationShutdown => ({
        onModuleDestroy: () => lifecycle.beginShutdown(),
        onApplicationShutdown: () => lifecycle.awaitLockedWork(),
      }),
    },
  ],
})
export class LockDrainingModule {}

function refuseSecondGlobal(modules: ModulesContainer): void {
  const globals = [...modules.values()].filter(({ providers }) => providers.has(GLOBAL_MARK));
  if (globals.length < 2) return;
  throw new TypeError(
    'DistributedLockModule is registered globally more than once, so the order of imports would ' +
      'pick the store. Register it once, or give all but one isGlobal: false. In a test, use ' +
      'overrideProvider(DistributedLockService).useValue(createLockService()).',
  );
}

/** Gives a module's shutdown hooks their place whatever the order of imports. Nest has no public way. */
function orderHooks(modules: ModulesContainer, type: object, place: 'first' | 'last'): void {
  const all = [...modules.values()];
  const rank = place === 'last' ? Infinity : -Infinity;
  // Nest 10 shuts the most distant module down first. Nest 11 shuts it down last, and gives global
  // modules the greatest distance for that reason. Nest 12 looks at `hooksPriority` before that.
  const distantIsLast = all.some(({ distance }) => distance === Number.MAX_VALUE);
  const own = all.find(({ metatype }) => metatype === type)!;
  own.distance = distantIsLast ? rank : -rank;
  // Nest 12 later gives out priorities to all that global modules depend on, which must not stick.
  Object.defineProperty(own, 'hooksPriority', { get: () => rank, set() {} });
}
