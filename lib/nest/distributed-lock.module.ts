import { ConfigurableModuleBuilder, Module } from '@nestjs/common';
import type { ConfigurableModuleAsyncOptions, DynamicModule, Provider } from '@nestjs/common';
import { readOptions } from '../contract/read-options.js';
import { INTERCEPTOR_SLOT, type InterceptorSlot } from './decorators/interceptor-lookup.js';
import { DistributedLockService, lockerOf } from './distributed-lock.service.js';
import {
  GLOBAL_MARK,
  LockDrainingModule,
  LockLifecycle,
  LockLifecycleModule,
} from './lock-lifecycle.js';
import type { DistributedLockOptions } from './module-options.js';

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

const { ConfigurableModuleClass: Builder, MODULE_OPTIONS_TOKEN } =
  new ConfigurableModuleBuilder<DistributedLockOptions>({ alwaysTransient: true })
    .setFactoryMethodName('createDistributedLockOptions')
    .build();

const SLOT: Provider = {
  provide: INTERCEPTOR_SLOT,
  useFactory: (): InterceptorSlot => ({ brand: INTERCEPTOR_SLOT }),
};

/** The store is opened here, so nothing connects if a test overrides the service. */
const SERVICE: Provider = {
  provide: DistributedLockService,
  inject: [LockLifecycle, MODULE_OPTIONS_TOKEN],
  useFactory: (lifecycle: LockLifecycle, options: DistributedLockOptions) =>
    new DistributedLockService(lifecycle.createLocker(options)),
};

/** The decorators follow the service. If a mock stands in for it, they use the configured store. */
const SLOT_FILLER: Provider = {
  provide: Symbol('fills the slot'),
  inject: [LockLifecycle, MODULE_OPTIONS_TOKEN, INTERCEPTOR_SLOT, DistributedLockService],
  useFactory(
    lifecycle: LockLifecycle,
    options: DistributedLockOptions,
    slot: InterceptorSlot,
    service: unknown,
  ): true {
    lifecycle.fillSlot(slot, lockerOf(service) ?? lifecycle.createLocker(options));
    return true;
  },
};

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
    const { imports = [], providers = [] } = Builder.registerAsync(options);
    const global =
      readOptions({ isGlobal }, ['isGlobal'], 'DistributedLockModule').isGlobal ?? true;
    const marks = global ? [{ provide: GLOBAL_MARK, useValue: true }] : [];
    return {
      module: DistributedLockModule,
      global,
      imports: [...imports, LockLifecycleModule, LockDrainingModule],
      providers: [...providers, ...marks, SLOT, SERVICE, SLOT_FILLER],
      exports: [INTERCEPTOR_SLOT, DistributedLockService],
    };
  }
}
