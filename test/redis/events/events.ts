import { execFile, spawn } from 'node:child_process';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { freePort, kill, own, until } from '../../support/processes.js';
import { BINARY, startRedis } from '../../support/redis.js';
import { KeyLayout } from '../../../lib/stores/redis/scripts/key-layout.js';
import { cluster, oneServer, redlock, replicated, sentinel } from './deployments.js';

/** Keys with this hash tag lie in one slot, on the first node of a Cluster. */
export const HOME = '{b}';

const CLI = BINARY.replace(/server$/, 'cli');
const SNAPSHOT = ['--save', '3600 1'];
const APPEND_ONLY = ['--appendonly', 'yes'];

export const restartAll = ({ primaries }, signal?) =>
  Promise.all(primaries.map((server) => server.restart(signal)));

export const flushAll = ({ primaries }, command = 'flushall') =>
  Promise.all(primaries.map((server) => server.call(command)));

async function crashWithOldSnapshot({ primaries: [server] }) {
  await server.call('save');
  await sleep(300);
  await server.restart();
}

async function evictEverything({ primaries: [server] }) {
  await server.call('config', 'set', 'maxmemory', 1);
  await until('it has evicted', async () => /evicted_keys:[1-9]/.test(await server.call('info')));
  await server.call('config', 'set', 'maxmemory', 0);
}

async function replicaShowsOnline(primary) {
  await until('it shows as online', async () => /state=online/.test(await primary.call('info')));
  // An instance needs a moment to learn of it.
  await sleep(1500);
}

async function addLoadingReplica({ primaries: [primary], atEnd }) {
  await primary.call('eval', "for key = 1, 1000 do redis.call('SET', key, '') end", 0);
  const slowly = ['--key-load-delay', '1000000'];
  const replica = await startRedis(['--replicaof', '127.0.0.1', `${primary.port}`, ...slowly]);
  atEnd(() => replica.stop());
  await replicaShowsOnline(primary);
}

async function attachReplicaTool({ primaries: [primary], atEnd }) {
  const tool = own(spawn(CLI, ['-p', `${primary.port}`, '--replica'], { stdio: 'ignore' }));
  atEnd(() => kill(tool));
  await replicaShowsOnline(primary);
}

async function failOverToRestartedReplica({ group }) {
  const [, replica] = group.servers;
  await replica.restart();
  await until('it has caught up', async () =>
    /master_link_status:up/.test(await replica.call('info')),
  );
  await until('the failover ends', async () => {
    await group.failover().catch(() => {});
    return (await group.primary()) === replica;
  });
}

async function beginMove(slot, source, target) {
  await target.call('cluster', 'setslot', slot, 'importing', await source.call('cluster', 'myid'));
  await source.call('cluster', 'setslot', slot, 'migrating', await target.call('cluster', 'myid'));
}

export async function leaveSlotMigrating({ primaries: [source, target] }) {
  await beginMove(await source.call('cluster', 'keyslot', HOME), source, target);
}

/** Moves the slot of a key, with its keys, from its node to the next. */
export async function moveSlot({ primaries }, key = HOME) {
  const slot = await primaries[0].call('cluster', 'keyslot', key);
  const index = Math.floor((slot * 3) / 16384);
  const [source, target, third] = [0, 1, 2].map((step) => primaries[(index + step) % 3]);
  await beginMove(slot, source, target);
  const keys = await source.call('cluster', 'getkeysinslot', slot, 1000);
  await source.call('migrate', '127.0.0.1', target.port, '', 0, 5000, 'keys', ...keys);
  const id = await target.call('cluster', 'myid');
  for (const server of [target, source, third])
    await server.call('cluster', 'setslot', slot, 'node', id);
}

/** It has the smallest tag of all, so it becomes the home of its new node too. */
export function moveRosterSlot(deployment) {
  const layout = new KeyLayout('', 'lock:', 0);
  layout.useSlots();
  return moveSlot(deployment, layout.helperKeys(layout.homeSlot()!).records);
}

const manage = (command, { port }, ...rest) =>
  promisify(execFile)(CLI, ['--cluster', command, `127.0.0.1:${port}`, ...rest]);

/** Gives the nodes these shares of the slots. */
export async function rebalance({ primaries }, weights) {
  const ids = await Promise.all(primaries.map((server) => server.call('cluster', 'myid')));
  const shares = ids.map((id, index) => `${id}=${weights[index]}`);
  const options = ['--cluster-use-empty-masters', '--cluster-threshold', '0.01'];
  await manage('rebalance', primaries[0], ...options, '--cluster-weight', ...shares);
}

async function addAndRemoveShard({ primaries, atEnd }) {
  const busPort = await freePort();
  const added = await startRedis(['--cluster-enabled', 'yes', '--cluster-port', `${busPort}`]);
  atEnd(() => added.stop());
  const all = [...primaries, added];
  const agree = () => until('the nodes agree', () => manage('check', added).catch(() => false));
  for (const server of primaries)
    await server.call('cluster', 'meet', '127.0.0.1', added.port, busPort);
  await until('it knows all slots', async () =>
    (await added.call('cluster', 'info')).includes('cluster_state:ok'),
  );
  await agree();
  await rebalance({ primaries: all }, [1, 1, 1, 0.2]);
  await agree();
  await rebalance({ primaries: all }, [1, 1, 1, 0]);
  await added.stop();
}

export async function restartOneByOne({ primaries }) {
  for (const server of primaries) {
    await server.restart();
    await sleep(2000);
  }
}

/**
 * What happens to Redis in production. `deploy` starts the servers, and `happen` brings the event
 * about. `pause` is the longest allowed wait for a free key, in seconds. If `isOutage`, it counts
 * from when Redis is back. The benchmark shows those that are `published`.
 */
export const EVENTS = [
  {
    name: 'A clean restart, with a snapshot',
    deploy: () => oneServer(SNAPSHOT),
    happen: (servers) => restartAll(servers, 'SIGTERM'),
    pause: 2,
    isOutage: true,
    published: true,
  },
  {
    name: 'A clean restart, with nothing on disk',
    deploy: oneServer,
    happen: (servers) => restartAll(servers, 'SIGTERM'),
    pause: 2,
    isOutage: true,
  },
  {
    name: 'A crash, with nothing on disk',
    deploy: oneServer,
    happen: restartAll,
    pause: 2,
    isOutage: true,
    published: true,
  },
  {
    name: 'A crash, with an older snapshot',
    deploy: oneServer,
    happen: crashWithOldSnapshot,
    pause: 2,
    isOutage: true,
    published: true,
  },
  {
    name: 'A crash, with an append-only file',
    deploy: () => oneServer(APPEND_ONLY),
    happen: restartAll,
    pause: 2,
    isOutage: true,
  },
  { name: '`FLUSHALL`', deploy: oneServer, happen: flushAll, pause: 2, published: true },
  {
    name: '`FLUSHDB`',
    deploy: oneServer,
    happen: (servers) => flushAll(servers, 'flushdb'),
    pause: 2,
  },
  {
    name: '`allkeys-lru` evicts everything',
    deploy: () => oneServer(['--maxmemory-policy', 'allkeys-lru']),
    happen: evictEverything,
    pause: 2,
  },
  {
    name: 'The only replica goes silent',
    deploy: replicated,
    happen: ({ replication }) => replication[0].silence(),
    pause: 6,
    published: true,
  },
  {
    name: 'One replica of two goes silent',
    deploy: () => replicated(2),
    happen: ({ replication }) => replication[0].silence(),
    pause: 6,
  },
  {
    name: 'A new replica loads for a long time',
    deploy: oneServer,
    happen: addLoadingReplica,
    pause: 0,
    published: true,
  },
  {
    name: '`redis-cli --replica` is attached',
    deploy: oneServer,
    happen: attachReplicaTool,
    pause: 0,
  },
  {
    name: 'A replica is promoted behind a proxy that keeps old connections',
    deploy: replicated,
    happen: ({ promote }) => promote(),
    pause: 6,
    published: true,
  },
  {
    name: 'Sentinel fails over to a replica that has just restarted',
    deploy: sentinel,
    happen: failOverToRestartedReplica,
    pause: 6,
    published: true,
  },
  { name: "Sentinel's primary is flushed", deploy: sentinel, happen: flushAll, pause: 2 },
  {
    name: "Sentinel's primary crashes and comes back empty",
    deploy: sentinel,
    happen: restartAll,
    pause: 6,
    isOutage: true,
  },
  {
    name: "Sentinel's replica goes silent",
    deploy: sentinel,
    happen: ({ group }) => group.servers[1].process.kill('SIGSTOP'),
    pause: 6,
  },
  {
    name: 'A Cluster node restarts empty',
    deploy: cluster,
    happen: ({ primaries }) => primaries[0].restart(),
    pause: 6,
    isOutage: true,
    published: true,
  },
  {
    name: 'The Cluster slot of the busiest keys stays in `MIGRATING`',
    deploy: cluster,
    happen: leaveSlotMigrating,
    // Redis runs no script that would make a new key in such a slot.
    pause: Infinity,
    published: true,
  },
  {
    name: '`redis-cli --cluster rebalance` moves a fifth of the slots',
    deploy: cluster,
    // The first node gives away the slot of `HOME`.
    happen: (servers) => rebalance(servers, [0.38, 1.31, 1.31]),
    pause: 2,
    published: true,
  },
  { name: 'A shard is added and removed', deploy: cluster, happen: addAndRemoveShard, pause: 2 },
  { name: "The slot of a node's roster moves", deploy: cluster, happen: moveRosterSlot, pause: 2 },
  { name: 'Every Cluster node is flushed', deploy: cluster, happen: flushAll, pause: 2 },
  {
    name: "Redlock's servers restart one by one",
    deploy: redlock,
    happen: restartOneByOne,
    pause: 0,
  },
  {
    name: "Redlock's servers all crash at once",
    deploy: redlock,
    happen: restartAll,
    pause: 2,
    isOutage: true,
  },
  { name: "Redlock's servers are all flushed", deploy: redlock, happen: flushAll, pause: 2 },
];
