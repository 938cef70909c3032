import { Cluster, Redis } from 'ioredis';
import { describe } from 'vitest';
import { RedisLockStore } from '../../lib/index.js';
import { conformanceCases } from '../stores/cases/conformance-cases.js';
import { processCases } from '../stores/cases/process-cases.js';
import { startProxy } from '../support/proxy.js';
import { startCluster, startRedis, startSentinelGroup } from '../support/redis.js';

const [redis, group, cluster] = await Promise.all([
  startRedis(),
  startSentinelGroup(),
  startCluster(),
]);

const borrowed = (options) => new Redis(redis.url, { lazyConnect: true, ...options });

describe.for([
  ['a URL', () => redis.url],
  [
    'a borrowed RESP2 client with unusual settings',
    () =>
      borrowed({
        keyPrefix: 'app:',
        db: 3,
        enableOfflineQueue: false,
        stringNumbers: true,
        protocol: 2,
      }),
  ],
  ['Sentinel, with a replica', () => group.options],
  ['Cluster', () => new Cluster(cluster.nodes, { lazyConnect: true })],
] as const)('conformance through %s', ([, source]) => {
  conformanceCases(() => new RedisLockStore(source()));
});

describe('across processes', () => {
  processCases({
    url: () => redis.url,
    async behindProxy() {
      const proxy = await startProxy(redis.port);
      return { url: `redis://127.0.0.1:${proxy.port}`, silence: () => proxy.silence() };
    },
  });
});
