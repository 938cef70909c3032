import { cleanUp } from '../test/support/processes.js';
import { startContestant } from './contestant.js';
import { measureCalls, MEASURES, percentile } from './measures.js';
import { SERVERS } from './servers.js';

/** Starts the contenders, each with the workload's settings or its own, and hands them to `use`. */
export async function withContestants(workload, use) {
  const [servers, contestants] = [{}, [] as any[]];
  try {
    for (const contender of workload.contenders) {
      const {
        server: kind = 'redis',
        processes = 1,
        options,
        severalKeys,
        renewEvery,
      } = { ...workload, ...contender };
      const server = (servers[kind] ??= await SERVERS[kind]());
      const setting = { url: server.url, nodes: server.nodes, options, severalKeys, renewEvery };
      contestants.push({
        ...(await startContestant(contender, setting, processes)),
        server,
        options,
      });
    }
    return await use(contestants);
  } finally {
    await Promise.all(contestants.map((contestant) => contestant.stop()));
    await Promise.all(Object.values<any>(servers).map((server) => server.stop?.()));
    await cleanUp();
  }
}

/** Each contestant's medians over interleaved rounds, and its failed calls. */
export async function compete(contestants, { measure = measureCalls, load }, { rounds, duration }) {
  const samples = contestants.map((): any[] => []);
  for (let round = 0; round < rounds; round++) {
    for (let turn = 0; turn < contestants.length; turn++) {
      // Each round starts with another contestant.
      const index = (turn + round) % contestants.length;
      // V8 needs seconds to compile the hot paths, and shrinks its heap while a process is idle.
      const warmUp = round === 0 ? 5 * duration : duration / 4;
      samples[index].push(await measure(contestants[index], { duration, warmUp, ...load }));
    }
  }
  return contestants.map(({ name, via }, index) => ({
    name,
    isOurs: via !== undefined,
    failed: samples[index].reduce((sum, { failed }) => sum + failed, 0),
    ...Object.fromEntries(
      Object.keys(MEASURES).map((field) => [
        field,
        percentile(
          samples[index].map((sample) => sample[field]),
          0.5,
        ),
      ]),
    ),
  }));
}
