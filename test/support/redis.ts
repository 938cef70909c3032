import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Redis } from 'ioredis';
import { accepts, freePort, kill, scratchDirectory, startProcess, until } from './processes.js';

/** Set REDIS_SERVER=valkey-server to run the same tests on Valkey. */
export const BINARY = process.env.REDIS_SERVER ?? 'redis-server';

/** A throwaway server that keeps nothing on disk. `call` runs one command on a new connection. */
export async function startRedis(args: string[] = [], config?: string) {
  const port = await freePort();
  const directory = scratchDirectory();
  const configFile = join(directory, 'redis.conf');
  writeFileSync(configFile, config ?? '');
  const common = ['--port', `${port}`, '--bind', '127.0.0.1', '--dir', directory];
  const plain = ['--save', '', '--repl-diskless-sync-delay', '0'];
  const server = {
    port,
    directory,
    url: `redis://127.0.0.1:${port}`,
    process: undefined as any,
    async start(extra: string[] = []) {
      const all = [configFile, ...args, ...common, ...(config ? [] : plain), ...extra];
      server.process = await startProcess(BINARY, all, () => accepts(port));
    },
    /** `SIGTERM` is a clean stop, and the default is a crash. */
    stop: (signal?) => kill(server.process, signal),
    async restart(signal?) {
      await server.stop(signal);
      await server.start();
    },
    async call(command, ...rest): Promise<any> {
      const client = new Redis({
        port,
        host: '127.0.0.1',
        retryStrategy: null,
        enableReadyCheck: false,
        protocol: 2,
      });
      try {
        return await client.on('error', () => {}).call(command, ...rest);
      } finally {
        client.disconnect();
      }
    },
  };
  await server.start();
  return server;
}

export async function replicasOnline(primary, count) {
  await until(`${count} replicas are online`, async () => {
    // A replica receives nothing until its first acknowledgement, which needs a write to show.
    await primary.call('eval', "redis.call('PUBLISH', 'advance-offset', '')", 0);
    const info = await primary.call('info', 'replication');
    return info.match(/state=online,offset=[1-9]/g)?.length === count;
  });
}

export async function startReplica(primary, throughPort = primary.port) {
  const before = (await primary.call('info', 'replication')).match(/state=online/g)?.length ?? 0;
  const replica = await startRedis(['--replicaof', '127.0.0.1', `${throughPort}`]);
  await replicasOnline(primary, before + 1);
  return replica;
}

/** A primary, its replicas and three Sentinels. `options` is for ioredis. */
export async function startSentinelGroup(replicaCount = 1) {
  const primary = await startRedis();
  const servers = [primary];
  while (servers.length <= replicaCount) servers.push(await startReplica(primary));
  const config = [
    `sentinel monitor shop 127.0.0.1 ${primary.port} 2`,
    'sentinel down-after-milliseconds shop 1000',
    'sentinel failover-timeout shop 3000\n',
  ].join('\n');
  const sentinels = await Promise.all([0, 1, 2].map(() => startRedis(['--sentinel'], config)));
  for (const sentinel of sentinels) {
    await until('the Sentinels know each other and the replicas', async () =>
      (await sentinel.call('info', 'sentinel')).includes(`slaves=${replicaCount},sentinels=3`),
    );
  }
  return {
    servers,
    sentinels,
    options: {
      name: 'shop',
      sentinels: sentinels.map(({ port }) => ({ host: '127.0.0.1', port })),
    },
    async primary() {
      const [, port] = await sentinels[0]!.call('sentinel', 'get-master-addr-by-name', 'shop');
      return servers.find((server) => server.port === Number(port))!;
    },
    failover: () => sentinels[0]!.call('sentinel', 'failover', 'shop'),
  };
}

/** Three primaries. `nodes` is for `new Cluster`. */
export async function startCluster() {
  const add = async () =>
    startRedis([
      '--cluster-enabled',
      'yes',
      '--cluster-port',
      `${await freePort()}`,
      '--cluster-node-timeout',
      '3000',
    ]);
  const meet = async (server, other) => {
    const [, busPort] = await other.call('config', 'get', 'cluster-port');
    await server.call('cluster', 'meet', '127.0.0.1', other.port, busPort);
  };
  const servers = [await add(), await add(), await add()];
  for (const [index, server] of servers.entries()) {
    await server.call(
      'cluster',
      'addslotsrange',
      Math.floor((index * 16384) / 3),
      Math.floor(((index + 1) * 16384) / 3) - 1,
    );
    await server.call('cluster', 'set-config-epoch', index + 1);
  }
  for (const server of servers.slice(1)) await meet(servers[0], server);
  for (const server of servers) {
    await until('the cluster is up', async () =>
      (await server.call('cluster', 'info')).includes('cluster_state:ok'),
    );
  }
  return {
    servers,
    nodes: servers.map(({ port }) => ({ host: '127.0.0.1', port })),
    async addReplica(primary) {
      const replica = await add();
      const id = await primary.call('cluster', 'myid');
      await meet(replica, primary);
      await until('it replicates', () =>
        replica.call('cluster', 'replicate', id).catch(() => false),
      );
      await replicasOnline(primary, 1);
      return replica;
    },
  };
}

/** Every key, record and queue entry on a server, but for the counters and the roster. */
export async function storedFor(server) {
  const stored: string[] = [];
  for (const key of await server.call('keys', '*')) {
    stored.push(...(key.endsWith('records') ? await server.call('hkeys', key) : [key]));
  }
  return stored.filter((name) => !SHARED_FIELDS.includes(name) && !ROSTER_KEY.test(name));
}

const SHARED_FIELDS = ['\0token', '\0restartedAt', '\0epoch', '\0roster', '\0rollCall'];
const ROSTER_KEY = /\0(\{\d+\})?roster(Index)?$/;
// A lone release has only its owner there, which has no name before it.
const NAMES = { claim: '(claim|try)', renew: 'renew', release: '[\\w~-]{24,}' };

/** Whether a request on the wire runs a script with one operation, on the key `lock:k`. */
export const isOperation = (operation, request) =>
  new RegExp(`\r\nlock:k\r\n(\\$\\d+\r\n.*\r\n){3}\\$\\d+\r\n${NAMES[operation]}\r\n`).test(
    request,
  );
