export { countHolders } from './contract/admission.js';
export {
  LockBusyError,
  LockDeadlockError,
  LockError,
  LockKeyError,
  LockLostError,
  LockUnavailableError,
  type LockErrorCode,
} from './contract/errors.js';
export type * from './contract/lock.js';
export * from './contract/store.js';
export type { Leadership } from './core/jobs/election.js';
export type { LockKeys } from './core/calls/keys.js';
export { currentLock } from './core/calls/context.js';
export type { LockEvent, LockHoldEvent, LockWaitEvent } from './core/observing/lock-events.js';
export type { Duration, LockCallOptions, LockOptions } from './core/calls/options.js';
export type { Schedule } from './core/jobs/ticks.js';
export * from './nest/distributed-lock.module.js';
export {
  DistributedLockService,
  type LeadOptions,
  type ResumeOptions,
} from './nest/distributed-lock.service.js';
export { lockKey } from './nest/lock-key.js';
export type {
  DistributedLockOptions,
  DistributedLockOptionsFactory,
} from './nest/module-options.js';
export * from './nest/lock-error.filter.js';
export { OncePerTick, type OncePerTickOptions } from './nest/decorators/once-per-tick.decorator.js';
export { WithLock, type WithLockOptions } from './nest/decorators/with-lock.decorator.js';
export { MemoryLockStore } from './stores/memory/memory-lock.store.js';
export { RedisLockStore, type RedisLockStoreOptions } from './stores/redis/redis-lock.store.js';
export type { RedisSource } from './stores/redis/config/source.js';
