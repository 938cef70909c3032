import { startEtcd } from '../test/support/etcd.js';
import { startMysql } from '../test/support/mysql.js';
import { startPostgres } from '../test/support/postgres.js';
import { startCluster, startRedis, startReplica } from '../test/support/redis.js';
import { startSlowLink } from '../test/support/slow-link.js';
import { startZooKeeper } from '../test/support/zookeeper.js';

/** Each resolves with `url` or `nodes`, and with `call` if its Redis CPU is measured. */
export const SERVERS = {
  redis: () => startRedis(),
  async replicated() {
    const primary = await startRedis();
    await startReplica(primary);
    return primary;
  },
  async distant() {
    const redis = await startRedis();
    const link = await startSlowLink(redis.port, 1, 0);
    return { url: `redis://127.0.0.1:${link.port}`, call: (...args) => redis.call(...args) };
  },
  cluster: startCluster,
  async redlock() {
    const servers = await Promise.all([1, 2, 3, 4, 5].map(() => startRedis()));
    return {
      url: `redlock://${servers.map(({ url }) => url).join()}`,
      call: async (...args) =>
        (await Promise.all(servers.map((one) => one.call(...args)))).join(''),
    };
  },
  postgres: () => startPostgres(),
  mysql: () => startMysql(),
  etcd: () => startEtcd(),
  zookeeper: () => startZooKeeper(),
};
