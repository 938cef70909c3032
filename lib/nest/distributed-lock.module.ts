import { ConfigurableModuleBuilder, Module } from '@nestjs/common';
import type { ConfigurableModuleAsyncOptions, DynamicModule } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import type { Locker } from '../core/locker.js';
import { readOptions } from '../contract/read-options.js';
import { DistributedLockService } from './distributed-lock.service.js';
import { INTERCEPTOR_SLOT, liveApplications, newSlot } from './interceptor-lookup.js';
import type { InterceptorSlot } from './interceptor-lookup.js';
import { LockInterceptor } from './lock.interceptor.js';
import { createLocker, type DistributedLockOptions } from './module-options.js';

interface Visibility {
  /**
   * Whether every module can inject `DistributedLockService` without importing this one.
   * @default true
   */
  isGlobal?: boolean;
}

/** The argument of `forRootAsync`: `imports`, and `useFactory` with `inject`, `useClass` or `useExisting`. */
export type DistributedLockAsyncOptions = Visibility &
  ConfigurableModuleAsyncOptions<DistributedLockOptions, 'createDistributedLockOptions'>;

/** Ties one locker to one application's life. It works from construction, before any hook. */
class LockRuntime {
  private readonly interceptor: LockInterceptor;

  constructor(
    readonly locker: Locker,
    slot: InterceptorSlot,
    modules: ModulesContainer,
  ) {
    this.interceptor = slot.interceptor = new LockInterceptor(locker);
    liveApplications.set(this.interceptor, modules);
  }

  onApplicationBootstrap(): void {
    // Puts a wrong URL or password in the start-up log, without delaying the start.
    const { gateway } = this.locker;
    gateway.request(
      () => gateway.connection.ping(),
      () => {},
    );
  }

  beforeApplicationShutdown(): Promise<void> {
    return this.locker.shutdown.drain();
  }

  onApplicationShutdown(): Promise<void> {
    return this.locker.shutdown.close().finally(() => liveApplications.delete(this.interceptor));
  }
}

const { ConfigurableModuleClass: Builder, MODULE_OPTIONS_TOKEN } =
  new ConfigurableModuleBuilder<DistributedLockOptions>({ alwaysTransient: true })
    .setFactoryMethodName('createDistributedLockOptions')
    .build();

/** Provides `DistributedLockService` and makes `@WithLock` and `@OncePerTick` work. */
@Module({})
export class DistributedLockModule {
  /** Registers the module. Start-up fails on a bad option, but not because the store is down. */
  static forRoot({
    isGlobal,
    ...options
  }: DistributedLockOptions & Visibility = {}): DynamicModule {
    // A factory, because Nest 10 serialises a `useValue`, and with it any client inside.
    return this.forRootAsync({ isGlobal, useFactory: () => options });
  }

  /** As `forRoot`, with options that come from other providers. */
  static forRootAsync({ isGlobal, ...options }: DistributedLockAsyncOptions): DynamicModule {
    if (!options.useFactory && !options.useClass && !options.useExisting) {
      throw new TypeError(
        'DistributedLockModule: forRootAsync needs useFactory, useClass or useExisting',
      );
    }
    const { imports, providers = [] } = Builder.registerAsync(options);
    return {
      module: DistributedLockModule,
      global: readOptions({ isGlobal }, ['isGlobal'], 'DistributedLockModule').isGlobal ?? true,
      imports,
      providers: [
        ...providers,
        { provide: INTERCEPTOR_SLOT, useFactory: () => newSlot() },
        {
          provide: LockRuntime,
          inject: [MODULE_OPTIONS_TOKEN, INTERCEPTOR_SLOT, ModulesContainer],
          useFactory: (
            given: DistributedLockOptions,
            slot: InterceptorSlot,
            modules: ModulesContainer,
          ) => new LockRuntime(createLocker(given), slot, modules),
        },
        {
          provide: DistributedLockService,
          inject: [LockRuntime],
          useFactory: ({ locker }: LockRuntime) => new DistributedLockService(locker),
        },
      ],
      exports: [INTERCEPTOR_SLOT, DistributedLockService],
    };
  }
}
