import { execFile } from 'node:child_process';
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { sharedNow } from '../support/clock.js';
import { until } from '../support/processes.js';
import { replicasOnline } from '../support/redis.js';

// A fault strikes, heals, and answers with what the docs allow it to do: whether a server `forgets`,
// and how long calls may `pause` afterwards. With no `pause`, nobody may notice it. Renewals work
// again as soon as it has healed if it `ridesThrough`, and all along if it `sparesHolders`.
// `settle` is for what the servers need before the next fault.
const DATA_LOSS = { forgets: true, ridesThrough: true, pause: 2000 };

export const crash = (server) => async () => {
  await server.stop();
  await server.start();
  return { pause: 3000 };
};

/** Faults of one Redis process, which `choose` picks. */
const processFaults = (choose, startArguments: string[] = []) => ({
  async restart(random) {
    const server = await choose(random);
    await server.stop();
    rmSync(join(server.directory, 'dump.rdb'), { force: true });
    await server.start(startArguments);
    return DATA_LOSS;
  },
  async 'old snapshot'(random) {
    const server = await choose(random);
    await server.call('save');
    await sleep(random.below(1500));
    const from = sharedNow();
    await server.stop();
    await server.start(startArguments);
    return { ...DATA_LOSS, from };
  },
  async flush(random) {
    await (await choose(random)).call('flushall');
    return DATA_LOSS;
  },
  /** A cache on the same server fills its memory, so that keys with an expiry are evicted. */
  async eviction(random) {
    const server = await choose(random);
    const used = Number(/used_memory:(\d+)/.exec(await server.call('info', 'memory'))![1]);
    await server.call(
      'config',
      'set',
      'maxmemory-policy',
      'volatile-lru',
      'maxmemory',
      used + 3_000_000,
    );
    const value = 'x'.repeat(100_000);
    for (let index = 0; index < 200; index++) {
      // A node of a Cluster refuses the keys of the others.
      await server.call('set', `cache:${index}`, value, 'px', 2000).catch(() => {});
      await sleep(5);
    }
    await server.call('config', 'set', 'maxmemory', 0);
    return {};
  },
});

async function freeze(server, duration) {
  server.process.kill('SIGSTOP');
  await sleep(duration);
  server.process.kill('SIGCONT');
}

export const oneServerFaults = (server) => processFaults(() => server);

export const redlockFaults = (servers) => ({
  ...processFaults((random) => random.pick(servers)),
  async 'silent server'(random) {
    await freeze(random.pick(servers), random.below(5000));
    return { sparesHolders: true, pause: 500 };
  },
});

export function sentinelFaults(group) {
  const faults = {
    ...processFaults(() => group.primary(), ['--replicaof', 'no', 'one']),
    /** Half of the time for long enough that locks go on without the replica. */
    async 'silent replica'(random) {
      const primary = await group.primary();
      const replica = group.servers.find((server) => server !== primary);
      await freeze(replica, random.chance(0.5) ? 7000 : random.below(3000));
      return { pause: 2000 };
    },
    async failover() {
      const old = await group.primary();
      await until('the failover ends', async () => {
        await group.failover().catch(() => {});
        return (await group.primary()) !== old;
      });
      return { forgets: true, pause: 5000 };
    },
  };
  // Sentinel takes up to 20 s to make a replica of the old primary.
  const hasReplica = async () => replicasOnline(await group.primary(), 1);
  const settle = () => hasReplica().catch(hasReplica);
  return amended(faults, (name, effect) => ({
    ...effect,
    settle,
    // A primary that comes back without its replica grants and renews nothing for 4.5 s.
    ...(['restart', 'old snapshot'].includes(name) && { ridesThrough: false, pause: 5000 }),
  }));
}

export function clusterFaults(servers) {
  // A node that has restarted serves nothing for 2 s.
  const faults = amended(
    processFaults((random) => random.pick(servers)),
    (name, effect) =>
      ['restart', 'old snapshot'].includes(name)
        ? { ...effect, ridesThrough: false, pause: 4500 }
        : effect,
  );
  return {
    ...faults,
    /** Moves a few hundred slots, the lowest of their nodes first. */
    async rebalance(random) {
      const weights: string[] = [];
      for (const server of servers)
        weights.push(`${await server.call('cluster', 'myid')}=${1 + random.below(8) / 100}`);
      const command = [
        '--cluster',
        'rebalance',
        `127.0.0.1:${servers[0].port}`,
        '--cluster-threshold',
        '0.01',
      ];
      await promisify(execFile)('redis-cli', [...command, '--cluster-weight', ...weights]);
      return { sparesHolders: true, pause: 1000 };
    },
  };
}

const amended = (faults, amend) =>
  Object.fromEntries(
    Object.entries<any>(faults).map(([name, strike]) => [
      name,
      async (random) => amend(name, await strike(random)),
    ]),
  );
