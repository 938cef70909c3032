import type { LockStore } from './contract/index.js';
import { MemoryLockStore } from './stores/memory/memory-lock.store.js';
import { RedisLockStore } from './stores/redis/redis-lock.store.js';

/** `rest` is what follows `://`. */
type Loader = (url: string, rest: string) => Promise<LockStore>;

const redis: Loader = async (url) => new RedisLockStore(url);
const postgres: Loader = async (url) => new (await import('./postgres.js')).PostgresLockStore(url);
const mysql: Loader = async (url) => new (await import('./mysql.js')).MySqlLockStore(url);
const etcd: Loader = async (url) => new (await import('./etcd.js')).EtcdLockStore(url);

/** Each loads its client only when its scheme is used. */
const STORES: Record<string, Loader> = {
  redis,
  rediss: redis,
  valkey: redis,
  valkeys: redis,
  redlock: async (_, rest) => new (await import('./redlock.js')).RedlockStore(rest.split(',')),
  postgres,
  postgresql: postgres,
  mysql,
  mariadb: mysql,
  etcd,
  etcds: etcd,
  zookeeper: async (_, rest) => new (await import('./zookeeper.js')).ZooKeeperLockStore(rest),
  memory: async () => new MemoryLockStore(),
};

/**
 * The store that a URL names, for choosing it by configuration. Rejects with a `TypeError` for an
 * unknown scheme or a malformed URL, and with Node's own error if the client is not installed.
 */
export async function storeFromUrl(url: string): Promise<LockStore> {
  const [whole = '', scheme = '', rest = ''] = /^(\w+):\/\/(.*)$/s.exec(String(url).trim()) ?? [];
  const name = scheme.toLowerCase();
  if (Object.hasOwn(STORES, name)) return STORES[name]!(whole, rest);
  const schemes = Object.keys(STORES).join('://, ');
  throw new TypeError(`The store URL must start with one of ${schemes}://`);
}
