import { DistributedLockService } from '../nest/distributed-lock.service.js';
import { INTERCEPTOR_SLOT, newSlot } from '../nest/interceptor-lookup.js';
import { LockInterceptor } from '../nest/lock.interceptor.js';
import { createLocker, type DistributedLockOptions } from '../nest/module-options.js';
import { MemoryLockStore } from '../stores/memory/memory-lock.store.js';

/** A service with no application to close it. */
export interface ClosableLockService extends DistributedLockService {
  /** Shuts down as an application would. The memory store does not need it. */
  close(): Promise<void>;
}

/**
 * A real `DistributedLockService` without Nest. With neither `redis` nor `store` it has a fresh
 * memory store. Bad options throw a `TypeError`.
 */
export function createLockService(options: DistributedLockOptions = {}): ClosableLockService {
  const inMemory = !('redis' in options || 'store' in options);
  const locker = createLocker(inMemory ? { ...options, store: new MemoryLockStore() } : options);
  return Object.assign(new DistributedLockService(locker), {
    close: () => locker.shutdown.close(),
  });
}

let sharedService: DistributedLockService | undefined;

/**
 * Makes `@WithLock` work on an object built with `new`, and returns the object. By default all
 * such objects share one memory store, so they exclude each other.
 * @throws TypeError if `service` is not a real service.
 */
export function attachLocks<T extends object>(
  instance: T,
  service: DistributedLockService = (sharedService ??= createLockService()),
): T {
  if (typeof service?.locker?.gateway?.prefix !== 'string') {
    throw new TypeError(
      'attachLocks: pass a real DistributedLockService, such as createLockService()',
    );
  }
  const value = newSlot(new LockInterceptor(service.locker));
  return Object.defineProperty(instance, INTERCEPTOR_SLOT, {
    value,
    configurable: true,
    writable: true,
  });
}
