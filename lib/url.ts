import type { LockStore } from './contract/index.js';
import { RedisLockStore } from './stores/redis/redis-lock.store.js';

/** Each loads its client only when its scheme is used. `rest` is what follows `://`. */
const STORES: Record<string, (url: string, rest: string) => Promise<LockStore>> = {
  redis: async (url) => new RedisLockStore(url),
};

/**
 * The store that a URL names, for choosing it by configuration. Rejects with a `TypeError` for an
 * unknown scheme or a malformed URL, and with Node's own error if the client is not installed.
 */
export async function storeFromUrl(url: string): Promise<LockStore> {
  const [whole = '', scheme = '', rest = ''] =
    /^([\w+-]+):\/\/(.*)$/s.exec(String(url).trim()) ?? [];
  const name = scheme.toLowerCase();
  if (Object.hasOwn(STORES, name)) return STORES[name]!(whole, rest);
  throw new TypeError(
    `The store URL must start with one of ${Object.keys(STORES).join('://, ')}://`,
  );
}
