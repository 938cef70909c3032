import type { LockStore, StoreConnection, StoreContext } from '../../contract/index.js';
import { readSource, type RedisSource, type RedisTarget } from '../redis/config/source.js';
import { RedlockConnection } from './redlock-connection.js';

/** Locks that a majority of independent Redis servers must grant. It has no `permits` or `fair`. */
export class RedlockStore implements LockStore {
  readonly name = 'Redlock';
  readonly clearsKeptHolds = true;
  readonly unsupported = {
    permits: 'with majority votes, more callers than permits can each win a majority',
    fair: 'the servers keep no common queue',
  };
  readonly #targets: RedisTarget[];

  /**
   * @param servers One URL, options object or client for each server. Use three or five.
   * @throws TypeError for an empty list, a malformed URL, or a server that is named twice.
   */
  constructor(servers: readonly RedisSource[]) {
    if (!Array.isArray(servers) || servers.length === 0) {
      throw new TypeError('RedlockStore: pass an array with a URL or client for each server');
    }
    this.#targets = servers.map((server) => readSource(server));
    if (new Set(this.#targets.map(addressOf)).size < servers.length) {
      throw new TypeError(
        'RedlockStore: a server is named twice, so its votes are not independent',
      );
    }
  }

  open(context: StoreContext): StoreConnection {
    return new RedlockConnection(this.#targets, context);
  }
}

function addressOf(target: RedisTarget): unknown {
  if ('cluster' in target) return target.cluster.options;
  const { path, sentinels, name, host = 'localhost', port = 6379 } = target.options;
  return sentinels ? JSON.stringify([name, sentinels]) : path || `${host.toLowerCase()}:${port}`;
}
