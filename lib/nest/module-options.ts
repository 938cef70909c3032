import { Logger } from '@nestjs/common';
import type { LockStore } from '../contract/index.js';
import { Locker } from '../core/locker.js';
import type { LockerOptions } from '../core/calls/options.js';
import type { LogSink } from '../core/observing/lock-log.js';
import type { RedisSource } from '../stores/redis/config/source.js';
import { RedisLockStore } from '../stores/redis/redis-lock.store.js';

/** The module's options. Give exactly one of `redis` and `store`. Bad ones fail the start-up. */
export interface DistributedLockOptions extends Omit<LockerOptions, 'store'> {
  /**
   * A URL, ioredis options (Sentinel included), or the application's own `Redis` or `Cluster`,
   * whose settings are copied and which is never used, closed or altered.
   */
  redis?: RedisSource;
  /** Any other store, or a `RedisLockStore` with options. */
  store?: LockStore;
}

/** What `forRootAsync` expects of `useClass` and `useExisting`. */
export interface DistributedLockOptionsFactory {
  /** Called once, at start-up. */
  createDistributedLockOptions(): DistributedLockOptions | Promise<DistributedLockOptions>;
}

export function createLocker(
  options: DistributedLockOptions | undefined,
  sink: LogSink = new Logger('DistributedLock'),
): Locker {
  const { redis, store, ...rest } = options ?? {};
  if ((redis === undefined) === (store === undefined)) {
    throw new TypeError(
      `DistributedLockModule: give exactly one of redis and store, not ${store ? 'both' : 'neither'}. ` +
        'For tests, use store: new MemoryLockStore().',
    );
  }
  if (store !== undefined && typeof store?.open !== 'function') {
    throw new TypeError(
      'DistributedLockModule: store must be a LockStore, such as new MemoryLockStore()',
    );
  }
  return new Locker({ ...rest, store: store ?? new RedisLockStore(redis!) }, sink);
}
