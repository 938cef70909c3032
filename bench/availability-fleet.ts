import { setTimeout as sleep } from 'node:timers/promises';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { Logger } from '@nestjs/common';
import { oneServer } from '../test/redis/events/deployments.js';
import { measureFleet } from '../test/redis/events/fleet-traffic.js';
import { bootAndWarm } from '../test/redis/events/instances.js';
import { table } from './report.js';

const megabytes = (bytes) => `${(bytes / 1e6).toFixed(1)} MB`;

const KEPT_HOLDS = 10_000;
const KEEPERS = {
  detach: async (locks, key) => (await locks.acquire(key)).detach('1h'),
  holdAtLeast: (locks, key) => locks.withLock(key, () => {}, { holdAtLeast: '1h' }),
};

/** What large fleets cost Redis, and what kept holds cost an instance, as Markdown tables. */
export async function fleetTables(): Promise<string> {
  Logger.overrideLogger(false);
  const rows: unknown[] = [];
  for (const [kind, keep] of Object.entries(KEEPERS))
    rows.push([kind, ...(await measureKept(keep))]);
  const columns = ['10,000 kept holds', 'Heap for each', 'Pause after a flush'];
  return `${await trafficTable()}\n\n${table(columns, rows)}`;
}

async function measureKept(keep) {
  setFlagsFromString('--expose-gc');
  // By then the holds have been listed.
  const heap = () =>
    sleep(2500).then(() => (runInNewContext('gc')(), process.memoryUsage().heapUsed));
  const deployment = await oneServer();
  const keepMany = async (locks) => {
    for (let from = 0; from < KEPT_HOLDS; from += 200)
      await Promise.all(
        Array.from({ length: 200 }, (_, at) => keep(locks, `seat:concert-${from + at}`)),
      );
  };
  // The first round only has the code compiled.
  const warmUp = await bootAndWarm(deployment, { prefix: 'warm-up:' });
  await keepMany(warmUp);
  const locks = await bootAndWarm(deployment);
  const before = await heap();
  await keepMany(locks);
  const bytes = ((await heap()) - before) / KEPT_HOLDS;
  await warmUp.close();
  await deployment.primaries[0].call('flushall');
  const flushedAt = performance.now();
  await locks.withLock('free', () => {});
  const pause = (performance.now() - flushedAt) / 1000;
  await deployment.stop();
  return [`${Math.round(bytes)} bytes`, `${pause.toFixed(1)} s`];
}

async function trafficTable(): Promise<string> {
  const rows: unknown[] = [];
  for (const size of [20, 100, 200]) {
    const { bytesPerCall, recoveryBytes, memory, peakMemory } = await measureFleet(size, 15_000);
    const perCall = `${(bytesPerCall / 1000).toFixed(1)} KB`;
    rows.push([size, perCall, megabytes(recoveryBytes), megabytes(memory), megabytes(peakMemory)]);
  }
  return table(
    ['Instances', 'Sent for a call', 'Sent in a recovery', 'Memory', 'At its peak'],
    rows,
  );
}
