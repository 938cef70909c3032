import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { pathToFileURL } from 'node:url';
import { Cluster, Redis } from 'ioredis';

/** Short, so that a few keys of a dead holder do not stop the quick callers. */
export const DECORATED_WAIT = 30;

const TODAY = {
  index: () => import('../../../lib/index.js'),
  testing: () => import('../../../lib/testing.js'),
  url: () => import('../../../lib/url.js'),
};

const redisSource = ({ cluster, redis }) =>
  cluster ? new Cluster(cluster.nodes, { lazyConnect: true, natMap: cluster.natMap }) : redis;

/** `files` has the entry points of an earlier release. The services that it opens share a store. */
export async function loadLibrary({ release, files, address }) {
  if (release === 'bare') return { open: (ttl) => bareLock(address, ttl) };
  const load = (name) => (files ? import(pathToFileURL(files[name]).href) : TODAY[name]());
  const [index, testing, url] = await Promise.all(['index', 'testing', 'url'].map(load));
  const { Logger } = await import('@nestjs/common');
  const log = (message) =>
    console.log(`${Math.round(Number(process.hrtime.bigint()) / 1e6)} ${message}`);
  Logger.overrideLogger({ log, warn: log, error: log });
  const store = address.url
    ? await url.storeFromUrl(address.url)
    : new index.RedisLockStore(redisSource(address));

  class Decorated {
    @index.WithLock((keys) => keys, { wait: DECORATED_WAIT })
    async run(_keys, work) {
      return work(index.currentLock());
    }
  }
  return {
    async open(ttl) {
      const locks = testing.createLockService({ store, ttl });
      const decorated = testing.attachLocks(new Decorated(), locks);
      const connect = () => locks.ping().catch(() => sleep(50).then(connect));
      await connect();
      return Object.assign(locks, { decorated: (keys, work) => decorated.run(keys, work) });
    },
  };
}

const RELEASE = "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end";

/** The usual home-made lock, which shows that the checker finds what is there to find. */
function bareLock(address, ttl) {
  const client = (address.cluster ? redisSource(address) : new Redis(address.redis)).on(
    'error',
    () => {},
  );
  async function withLock(keys, work) {
    const owner = randomUUID();
    const take = (key) => client.set(key, owner, 'PX', ttl, 'NX').catch(() => null);
    const won = (await Promise.all(keys.map(take))).every(Boolean);
    if (won) await work({ held: true, signal: new AbortController().signal, tickets: [{}] });
    await Promise.allSettled(keys.map((key) => client.eval(RELEASE, 1, key, owner)));
    if (!won) throw Object.assign(await sleep(10, new Error('busy')), { code: 'LOCK_BUSY' });
  }
  return { withLock, decorated: withLock, close: () => client.disconnect() };
}
