import { createHash } from 'node:crypto';
import { promisify } from 'node:util';
import { Redis } from 'ioredis';
import zookeeper from 'node-zookeeper-client';
import { startEtcd } from '../support/etcd.js';
import { connectMysql, startMysql } from '../support/mysql.js';
import { connectPostgres, startPostgres } from '../support/postgres.js';
import { startCluster, startRedis, startSentinelGroup } from '../support/redis.js';
import { startZooKeeper } from '../support/zookeeper.js';
import {
  clusterFaults,
  crash,
  oneServerFaults,
  redlockFaults,
  sentinelFaults,
} from './server-faults.js';

/**
 * From the stores' pages: how long a free key may stand idle while a call waits, how much longer
 * than asked a lease may last, and the share of its `ttl` that a holder relies on.
 */
const USUAL = { handOver: 1000, overrun: 0, reliesOn: 0.9, hasQueue: true };

const local = (port) => ({ host: '127.0.0.1', port });
const natMap = (servers, portOf) =>
  Object.fromEntries(servers.map(({ port }) => [`127.0.0.1:${port}`, local(portOf(port))]));

const sha1 = (text) => createHash('sha1').update(text).digest('hex');

/** The lock keys and records on a server, and the queue entries and tickets that have no record. */
async function storedOn(server) {
  const names: string[] = [];
  const fields: string[] = [];
  const members: string[] = [];
  const client = new Redis(server.url);
  const read = async (name) => {
    if (name.endsWith('records')) fields.push(...(await client.hkeys(name)));
    else if (name.endsWith('queue')) members.push(...(await client.zrange(name, '0', '-1')));
    else if ((await client.type(name)) === 'string') names.push(name);
  };
  await Promise.all((await client.keys('lock:*')).map(read)).finally(() => client.disconnect());
  const records = fields.filter((field) => field.startsWith('lock:'));
  const queues = new Set(records.map(sha1));
  const isLoose = (field) =>
    field.startsWith('\0ticket:') && !members.some((member) => member.includes(field.slice(8)));
  return [
    ...names,
    ...records,
    ...members.filter((member) => !queues.has(member.slice(0, 40))),
    ...fields.filter(isLoose),
  ];
}

const storedInRedis = async (servers) => (await Promise.all(servers.map(storedOn))).flat();

/** Runs one method on a session of its own, whose start and end are writes like any lock's. */
async function askZooKeeper({ port }, method, ...rest) {
  const client = zookeeper.createClient(`127.0.0.1:${port}`);
  client.connect();
  return promisify(client[method].bind(client))(...rest).finally(() => client.close());
}

const redisStore = (servers, address, faults, more = {}) => ({
  servers,
  address,
  faults,
  promises: USUAL,
  ping: () => Promise.all(servers.map((server) => server.call('ping'))),
  stored: () => storedInRedis(servers),
  ...more,
});

const urlStore = (server, more) => ({
  servers: [server],
  address: (portOf) => ({ url: server.url.replace(`:${server.port}`, `:${portOf(server.port)}`) }),
  faults: { restart: crash(server) },
  promises: USUAL,
  ...more,
});

function sqlStore(server, connect, promises) {
  let connection;
  return urlStore(server, {
    promises,
    async ping() {
      connection ??= await connect(server.url);
      await connection.query('SELECT 1').catch(() => (connection = undefined));
    },
    stored: async () =>
      (await server.query('SELECT lock_key FROM distributed_locks')).map((row) =>
        String(row.lock_key),
      ),
  });
}

/**
 * Each starts its servers. `address` is an instance's way to them, `ping` asks them without the
 * library, and `stored` reads what they keep. None of them waits for the disk, which a crash of the
 * process does not need, and which would stall them unseen.
 */
export const STORES = {
  memory: async () => ({
    servers: [],
    address: () => ({ url: 'memory://' }),
    faults: {},
    promises: USUAL,
    inOneProcess: true,
    ping: async () => {},
    stored: async () => [],
  }),
  async redis() {
    const server = await startRedis();
    return redisStore(
      [server],
      (portOf) => ({ redis: local(portOf(server.port)) }),
      oneServerFaults(server),
    );
  },
  async sentinel() {
    const group = await startSentinelGroup();
    // A stall of the machine must not cause a failover that the history knows nothing of.
    for (const sentinel of group.sentinels)
      await sentinel.call('sentinel', 'set', 'shop', 'down-after-milliseconds', 10_000);
    const address = (portOf) => ({
      redis: { ...group.options, natMap: natMap(group.servers, portOf) },
    });
    return redisStore(group.servers, address, sentinelFaults(group), {
      helpers: group.sentinels,
      stored: async () => storedInRedis([await group.primary()]),
    });
  },
  async cluster() {
    const { servers } = await startCluster();
    const address = (portOf) => ({
      cluster: {
        nodes: servers.map(({ port }) => local(portOf(port))),
        natMap: natMap(servers, portOf),
      },
    });
    return redisStore(servers, address, clusterFaults(servers));
  },
  async redlock() {
    const servers = [await startRedis(), await startRedis(), await startRedis()];
    const address = (portOf) => ({
      url: `redlock://${servers.map(({ port }) => `127.0.0.1:${portOf(port)}`).join()}`,
    });
    return redisStore(servers, address, redlockFaults(servers), {
      promises: { ...USUAL, hasQueue: false, patience: 100 },
      lacks: ['permits', 'fair'],
    });
  },
  postgres: async () => sqlStore(await startPostgres(['fsync=off']), connectPostgres, USUAL),
  // Its waiters poll, as seldom as once a second.
  mariadb: async () =>
    sqlStore(await startMysql(['--innodb-flush-log-at-trx-commit=2']), connectMysql, {
      ...USUAL,
      handOver: 1500,
    }),
  async etcd() {
    const server = await startEtcd(['--unsafe-no-fsync']);
    const range = async (from, to) => {
      const body = JSON.stringify({ key: btoa(from), range_end: btoa(to), keys_only: true });
      const response = await fetch(`http://127.0.0.1:${server.port}/v3/kv/range`, {
        method: 'POST',
        body,
      });
      return (((await response.json()) as any).kvs ?? []).map(({ key }) => atob(key));
    };
    return urlStore(server, {
      promises: { ...USUAL, overrun: 2500, restartsLeases: true },
      ping: () => range('a', 'b'),
      stored: () => range('lock:', 'lock;'),
    });
  },
  async zookeeper() {
    const server = await startZooKeeper({ forceSync: 'no' });
    return urlStore(server, {
      promises: { ...USUAL, overrun: 400, reliesOn: 0.36 },
      ping: () => askZooKeeper(server, 'exists', '/'),
      stored: () => askZooKeeper(server, 'getChildren', '/lock:queues'),
    });
  },
};
