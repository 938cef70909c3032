import type { LockStore, StoreConnection, StoreContext } from '../../contract/index.js';
import { readOptions } from '../../contract/read-options.js';
import { RedisConnection } from './redis-connection.js';
import { readSource, type RedisSource, type RedisTarget } from './redis-source.js';

/** The options of `RedisLockStore`. */
export interface RedisLockStoreOptions {
  /**
   * How many replicas must confirm each grant and renewal. With fewer, calls fail with
   * `LockUnavailableError`. `0` turns confirmation off.
   * @default every replica that is online, or was in the last 5 seconds
   */
  replicas?: number;
}

/** Locks on Redis 6.2 or later, or Valkey: standalone, with replicas, Sentinel or Cluster. */
export class RedisLockStore implements LockStore {
  readonly name = 'Redis';
  private readonly target: RedisTarget;
  private readonly replicas: number | undefined;

  /** @throws TypeError for a malformed URL or option. */
  constructor(redis: RedisSource, options?: RedisLockStoreOptions) {
    this.target = readSource(redis);
    this.replicas = readOptions(options, ['replicas'], 'RedisLockStore').replicas;
  }

  open(context: StoreContext): StoreConnection {
    return new RedisConnection(this.target, this.replicas, context);
  }
}
