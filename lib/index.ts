export { countHolders } from './contract/admission.js';
export {
  LockBusyError,
  LockError,
  LockKeyError,
  LockLostError,
  LockUnavailableError,
  type LockErrorCode,
} from './contract/errors.js';
export type * from './contract/lock.js';
export * from './contract/store.js';
export type { Leadership } from './core/election.js';
export type { LockKeys } from './core/keys.js';
export { currentLock } from './core/lock-context.js';
export type { LockEvent, LockHoldEvent, LockWaitEvent } from './core/lock-events.js';
export type { Duration, LockCallOptions, LockOptions } from './core/options.js';
export * from './nest/distributed-lock.module.js';
export * from './nest/distributed-lock.service.js';
export type {
  DistributedLockOptions,
  DistributedLockOptionsFactory,
} from './nest/module-options.js';
export * from './nest/lock-error.filter.js';
export * from './nest/once-per-tick.decorator.js';
export { WithLock, type WithLockOptions } from './nest/with-lock.decorator.js';
export { MemoryLockStore } from './stores/memory/memory-lock.store.js';
export { RedisLockStore, type RedisLockStoreOptions } from './stores/redis/redis-lock.store.js';
export type { RedisSource } from './stores/redis/redis-source.js';
