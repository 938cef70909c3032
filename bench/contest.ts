import { cleanUp } from '../test/support/processes.js';
import { startContestant } from './contestant.js';
import { measureCalls, MEASURES, percentile } from './measures.js';
import { SERVERS } from './servers.js';

/** How long a process has been under load when it is measured as fresh, and again as warm. */
const FRESH_AFTER = 400;
const WARM_AFTER = 2000;
const ROUND = 800;

/** Hands `use` a function that starts a contender, with the workload's settings or its own. */
export async function withServers(workload, use) {
  const servers = {};
  async function start(contender) {
    const {
      server: kind = 'redis',
      processes = 1,
      options,
      severalKeys,
      renewEvery,
    } = { ...workload, ...contender };
    const server = (servers[kind] ??= await SERVERS[kind]());
    const setting = { url: server.url, nodes: server.nodes, options, severalKeys, renewEvery };
    return { ...(await startContestant(contender, setting, processes)), server, options };
  }
  try {
    return await use(start);
  } finally {
    await Promise.all(Object.values<any>(servers).map((server) => server.stop?.()));
    await cleanUp();
  }
}

/** Each round starts with another contender. */
function* interleaved(contenders, rounds) {
  for (let round = 0; round < rounds; round++) {
    for (let turn = 0; turn < contenders.length; turn++) yield (turn + round) % contenders.length;
  }
}

function medians(samples) {
  if (samples.length === 0) return undefined;
  const medianOf = (field) =>
    percentile(
      samples.map((sample) => sample[field]),
      0.5,
    );
  return {
    failed: samples.reduce((sum, { failed }) => sum + failed, 0),
    ...Object.fromEntries(Object.keys(MEASURES).map((field) => [field, medianOf(field)])),
  };
}

/** Every round has new processes. They are measured while they are fresh, and again when warm. */
export function compete(contenders, workload, rounds) {
  const { measure = measureCalls, freshOnly, load } = workload;
  return withServers(workload, async (start) => {
    const samples = contenders.map(() => ({ fresh: [] as any[], warm: [] as any[] }));
    for (const index of interleaved(contenders, rounds)) {
      const contestant = await start(contenders[index]);
      const after = (warmUp) => measure(contestant, { duration: ROUND, warmUp, ...load });
      samples[index].fresh.push(await after(FRESH_AFTER));
      if (!freshOnly) samples[index].warm.push(await after(WARM_AFTER - FRESH_AFTER - ROUND));
      await contestant.stop();
    }
    return contenders.map((contender, index) => ({
      ...contender,
      fresh: medians(samples[index].fresh),
      warm: medians(samples[index].warm),
    }));
  });
}

/** The same warm processes go through several loads. Gives, for each load, each one's medians. */
export function competeUnderLoads(contenders, loads, rounds) {
  return withServers({}, async (start) => {
    const contestants: any[] = [];
    for (const contender of contenders) contestants.push(await start(contender));
    const results: unknown[] = [];
    for (const { measure = measureCalls, ...load } of loads) {
      const samples = contenders.map((): any[] => []);
      for (const index of interleaved(contenders, rounds)) {
        const warmUp = samples[index].length === 0 ? 1000 : 100;
        samples[index].push(await measure(contestants[index], { duration: 400, warmUp, ...load }));
      }
      results.push(samples.map(medians));
    }
    await Promise.all(contestants.map((contestant) => contestant.stop()));
    return results;
  });
}
