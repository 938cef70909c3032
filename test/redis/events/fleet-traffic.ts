import { setTimeout as sleep } from 'node:timers/promises';
import { oneServer } from './deployments.js';
import { boot } from './instances.js';

const CALL_EVERY = 5000;

/**
 * What Redis sends to instances that each make a call every 5 seconds: for each call over `period`
 * milliseconds, and from a flush until all have had a lock again. Also how far its memory rises.
 */
export async function measureFleet(size, period, options = {}) {
  const deployment = await oneServer();
  const [server] = deployment.primaries;
  const stat = async (name) =>
    Number((await server.call('info')).split(`\n${name}:`)[1].split('\r')[0]);
  const sent = () => stat('total_net_output_bytes');
  const fleet = Array.from({ length: size }, () =>
    boot(deployment, { wait: '60s', storeTimeout: '10s', ...options }),
  );
  const call = (locks, index) => locks.withLock(`k${index}`, () => {});
  const callInTurn = () =>
    Promise.all([
      sleep(CALL_EVERY),
      ...fleet.map((locks, index) =>
        sleep((index * CALL_EVERY) / size).then(() => call(locks, index)),
      ),
    ]);
  try {
    await Promise.all(fleet.map(call));
    const [atFirst, rounds] = [await sent(), Math.ceil(period / CALL_EVERY)];
    for (let round = 0; round < rounds; round++) await callInTurn();
    const bytesPerCall = ((await sent()) - atFirst) / (rounds * size);

    await Promise.all(fleet.map(call));
    const [beforeFlush, memory] = [await sent(), await stat('used_memory')];
    await server.call('flushall');
    await Promise.all(fleet.map(call));
    const recoveryBytes = (await sent()) - beforeFlush;
    return { bytesPerCall, recoveryBytes, memory, peakMemory: await stat('used_memory_peak') };
  } finally {
    await Promise.all(fleet.map((locks) => locks.close()));
    await deployment.stop();
  }
}
