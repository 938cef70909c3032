import { setTimeout as sleep } from 'node:timers/promises';
import { Logger } from '@nestjs/common';
import { oneServer } from '../test/redis/events/deployments.js';
import { EVENTS, restartAll } from '../test/redis/events/events.js';
import { Traffic } from '../test/redis/events/traffic.js';
import { CONTENDERS } from './availability-peers.js';
import { table } from './report.js';

/** More than a whole lease, so that a lock which the event has doomed is seen to be lost. */
const WATCH_FOR = 35_000;
/** The processors are mostly idle, so two events do not disturb each other. */
const EVENTS_AT_ONCE = 2;
/** Between one caller's calls. A pause cannot be measured more finely than this. */
const REST_TIME = 40;

const CRASH = { deploy: oneServer, happen: restartAll, isOutage: true };

/** `podDiedAgo` is how many milliseconds before the event an instance with a lock has died. */
const POD_EVENTS = [
  { ...CRASH, name: 'An empty restart, 10 s after a pod died holding a lock', podDiedAgo: 10_000 },
  { ...CRASH, name: 'An empty restart, and a pod with a lock dies with Redis', podDiedAgo: 0 },
];

/** How each library's calls and holders fare through each event, as a Markdown table. */
export async function availabilityTable(): Promise<string> {
  Logger.overrideLogger(false);
  // In a pod that is cut off for good, redis-semaphore's refresh rejects with nobody to hear it.
  process.on('unhandledRejection', (error) => console.error(`Unhandled: ${String(error)}`));
  const events = [...EVENTS.filter(({ published }) => published), ...POD_EVENTS];
  const rows: unknown[] = [];
  while (events.length > 0)
    rows.push(...(await Promise.all(events.splice(0, EVENTS_AT_ONCE).map(measure))));
  return table(['Event', ...Object.keys(CONTENDERS)], rows);
}

/** Each contender gets one more instance, which takes a lock and is never heard of again. */
async function letPodsDie(deployment) {
  const route = await deployment.fragileRoute();
  const entries = Object.values(CONTENDERS).map((open) => {
    const pod = open({ ...deployment, route: () => route });
    return new Promise<void>((entered) => {
      const work = () => new Promise((resolve) => (entered(), deployment.atEnd(() => resolve(0))));
      pod.withLock('doomed', work).catch(() => {});
    });
  });
  await Promise.all(entries);
  route.cutOff(true);
}

/** All contenders meet the same event on the same servers. A fourth instance joins after it. */
async function measure({ name, deploy, happen, isOutage = false, podDiedAgo = -1 }) {
  console.error(name);
  const deployment = await deploy();
  const runs = Object.values(CONTENDERS).map((open) => ({
    open: () => open(deployment),
    traffic: new Traffic(REST_TIME),
  }));
  await Promise.all(runs.map(({ open, traffic }) => traffic.start([open(), open(), open()])));
  if (podDiedAgo >= 0) await letPodsDie(deployment).then(() => sleep(podDiedAgo));

  const beganAt = performance.now();
  await happen(deployment);
  const countFrom = isOutage ? performance.now() : beganAt;
  for (const { open, traffic } of runs) traffic.join(open());
  await sleep(WATCH_FOR);

  const pauses = runs.map(({ traffic }) => traffic.longestPauseSince(countFrom));
  await Promise.all(runs.map(({ traffic }) => traffic.stop()));
  await deployment.stop();
  return [name, ...runs.map(({ traffic }, index) => describe(pauses[index]! - REST_TIME, traffic))];
}

function describe(pause, { failedCalls, lostLocks, overlaps }) {
  const harms = Object.entries({
    failed: failedCalls.length,
    lost: lostLocks.size,
    shared: new Set(overlaps).size,
  }).flatMap(([harm, count]) => (count > 0 ? `${count} ${harm}` : []));
  const length = pause >= WATCH_FOR - 1000 ? 'did not end' : `${(pause / 1000).toFixed(1)} s`;
  return [length, ...harms].join(', ');
}
