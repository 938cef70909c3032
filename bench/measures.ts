import { Agent, get } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { sharedNow } from '../test/support/clock.js';

export const MEASURES = {
  throughput: { title: 'calls/s', higherIsBetter: true },
  p99: { title: 'p99 wait, ms' },
  added: { title: 'median time added, ms' },
  addedMean: { title: 'mean time added, ms' },
  addedP99: { title: 'p99 time added, ms' },
  idle: { title: 'idle between holders, ms' },
  clientCpu: { title: 'client CPU per call, µs' },
  serverCpu: { title: 'Redis CPU per call, µs' },
  cpu: { title: 'client and Redis CPU, ms/s' },
  heap: { title: 'heap per lock, bytes' },
};

export const percentile = (values, share) =>
  Float64Array.from(values).sort()[Math.floor((values.length - 1) * share)]!;

const sum = (results, field) => results.reduce((total, result) => total + result[field], 0);

async function redisCpu(server) {
  const info = (await server.call?.('info', 'cpu')) ?? '';
  return [...info.matchAll(/^used_cpu_(?:sys|user):([\d.]+)/gm)].reduce(
    (total, [, seconds]) => total + seconds * 1000,
    0,
  );
}

/** Throws if more were inside than the lock allows. Answers the time for which nobody was. */
function checkExclusion(holds, limit, name) {
  const leaving = new Map();
  let [idle, lastExit] = [0, holds[0][1]];
  for (const [, enteredAt, exitedAt, keys] of holds) {
    idle += Math.max(enteredAt - lastExit, 0);
    lastExit = Math.max(lastExit, exitedAt);
    for (const key of limit < Infinity ? keys : []) {
      leaving.set(key, [...(leaving.get(key) ?? []).filter((exit) => exit > enteredAt), exitedAt]);
      if (leaving.get(key).length > limit) throw new Error(`${name} let too many holders in`);
    }
  }
  return idle;
}

let rounds = 0;

/** Runs a step in all of a contestant's processes at once. Only calls that succeed count. */
async function runLoad(contestant, step, load) {
  const { server } = contestant;
  const cpuBefore = await redisCpu(server);
  const startAt = sharedNow() + 30;
  const results = await contestant.ask(step, { name: `r${rounds++}`, startAt, ...load });
  const calls = sum(results, 'calls');
  const measured = {
    failed: sum(results, 'failed'),
    throughput: calls / ((Math.max(...results.map(({ endedAt }) => endedAt)) - startAt) / 1000),
    clientCpu: (sum(results, 'cpu') * 1000) / calls,
    serverCpu: (((await redisCpu(server)) - cpuBefore) * 1000) / calls,
  };
  return { results, measured };
}

/** One round of calls at random times, in processes that have had no load before. */
export async function measureOrdinary(contestant, load) {
  const { results, measured } = await runLoad(contestant, 'callAtRandom', load);
  const added = results.flatMap((result) => result.added);
  const addedMean = added.reduce((total, one) => total + one) / added.length;
  return {
    ...measured,
    added: percentile(added, 0.5),
    addedMean,
    addedP99: percentile(added, 0.99),
  };
}

/** One round in which this process sends requests to the contestant's endpoint. */
export async function measureRequests(contestant, { warmUp, duration, callers }) {
  contestant.url ??= (await contestant.ask('listen'))[0].url;
  const [agent, name] = [new Agent({ keepAlive: true }), `r${rounds++}`];
  const request = (key) =>
    new Promise((resolve, reject) => {
      get(`${contestant.url}/${contestant.route}/${key}`, { agent }, (response) =>
        response.resume().on('end', () => resolve(response.statusCode)),
      ).on('error', reject);
    });
  const startAt = sharedNow() + warmUp;
  let [sent, served, failed] = [0, 0, 0];
  async function caller() {
    while (sharedNow() < startAt + duration) {
      if ((await request(`${name}:${sent++}`)) !== 200) failed++;
      else if (sharedNow() >= startAt) served++;
    }
  }
  await Promise.all(Array.from({ length: callers }, caller));
  agent.destroy();
  return { failed, throughput: served / ((sharedNow() - startAt) / 1000) };
}

/** One round in which callers lock again and again. */
export async function measureCalls(contestant, { warmUp = 0, ...load }) {
  if (warmUp > 0) await runLoad(contestant, 'callRepeatedly', { ...load, duration: warmUp });
  const { options = {} } = contestant;
  const { results, measured } = await runLoad(contestant, 'callRepeatedly', load);
  if (!load.hotKeys) return measured;
  const holds = results.flatMap((result) => result.holds).sort((one, other) => one[1] - other[1]);
  const waits = holds.map(([askedAt, enteredAt]) => enteredAt - askedAt);
  const idle = checkExclusion(
    holds,
    options.shared ? Infinity : (options.permits ?? 1),
    contestant.name,
  );
  return {
    ...measured,
    p99: percentile(waits, 0.99),
    idle: idle / (holds.length - 1),
  };
}

/** One round in which many locks are only kept. A lock whose key has gone counts as failed. */
export async function measureHolding(contestant, load) {
  const [{ server }, name] = [contestant, `r${rounds++}`];
  const [{ heap }] = await contestant.ask('hold', { name, ...load });
  await sleep(load.warmUp);
  const cpu = async () => (await contestant.ask('cpu'))[0].used + (await redisCpu(server));
  const before = await cpu();
  await sleep(load.window);
  const used = (await cpu()) - before;
  const kept = await server.call('eval', "return #redis.call('KEYS', ARGV[1])", 0, `*${name}:*`);
  const [{ failed }] = await contestant.ask('letGo');
  return { heap, cpu: used / (load.window / 1000), failed: Math.max(failed, load.count - kept) };
}
