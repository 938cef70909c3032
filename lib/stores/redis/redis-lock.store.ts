import type { LockStore, StoreConnection, StoreContext } from '../../contract/index.js';
import { readOptions } from '../../contract/read-options.js';
import type { CredentialsProvider } from './config/credentials.js';
import { RedisConnection } from './redis-connection.js';
import { readSource, type RedisSource, type RedisTarget } from './config/source.js';

/** The options of `RedisLockStore`. */
export interface RedisLockStoreOptions {
  /**
   * How many replicas must confirm each grant and renewal. With fewer, calls fail with
   * `LockUnavailableError`. `0` turns confirmation off.
   * @default every replica that has confirmed something, until one has been silent for 4.5 s
   */
  replicas?: number;
  /**
   * Gives `{ username, password }` for each new connection, for tokens that rotate. It is called
   * again for every attempt to reconnect, so keep a token while it is valid.
   */
  credentials?: CredentialsProvider;
}

/** Locks on Redis 6.2 or later, or Valkey: standalone, with replicas, Sentinel or Cluster. */
export class RedisLockStore implements LockStore {
  readonly name = 'Redis';
  readonly clearsKeptHolds = true;
  readonly #target: RedisTarget;
  readonly #replicas: number | undefined;

  /** @throws TypeError for a malformed URL or option. */
  constructor(redis: RedisSource, options?: RedisLockStoreOptions) {
    // The usual error shows the value, which here would be a password.
    if (options?.credentials && typeof options.credentials !== 'function') {
      throw new TypeError(
        'RedisLockStore: credentials must be a function; put a fixed password in the URL',
      );
    }
    const clean = readOptions(options, ['replicas', 'credentials'], 'RedisLockStore');
    this.#target = readSource(redis, options?.credentials);
    this.#replicas = clean.replicas;
  }

  open(context: StoreContext): StoreConnection {
    return new RedisConnection(this.#target, this.#replicas, context);
  }
}
