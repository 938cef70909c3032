import { AsyncLocalStorage } from 'node:async_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import { Redis } from 'ioredis';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { startInstance } from '../../support/instances.js';
import { until } from '../../support/processes.js';
import { oneServer, replicated, TOPOLOGIES } from './deployments.js';
import { flushAll, HOME, moveRosterSlot, restartAll } from './events.js';
import { measureFleet } from './fleet-traffic.js';
import { boot, bootAndWarm, deployFor, released } from './instances.js';

vi.setConfig({ maxConcurrency: 8, testTimeout: 120_000 });

const KEY = `k${HOME}`;
/** A call with these options fails if it has to wait out a lease. */
const LONG = { ttl: '1h', wait: '20s' };

const enter = (locks, key, options = {}) => locks.withLock(key, () => 'entered', options);

const expectBusy = (locks, key) =>
  expect(enter(locks, key, { wait: 300 })).rejects.toMatchObject({ code: 'LOCK_BUSY' });

/** It takes 8 s at most on a quiet machine. A Cluster's slots take a busy one longer to search. */
const struckOff = () => sleep(12_000);

async function failOver({ primaries, promote }) {
  await primaries[0].stop();
  await promote();
}

describe.concurrent('a pod that is gone makes only its own keys wait', () => {
  test.for([
    ['one server', 'a flush', oneServer, flushAll],
    ['one server', 'a restart', oneServer, restartAll],
    ['a primary with a replica', 'a failover', replicated, failOver],
    ['Sentinel', 'a flush', TOPOLOGIES.Sentinel, flushAll],
    ['Cluster', 'a flush', TOPOLOGIES.Cluster, flushAll],
    ['Cluster', "a move of the roster's slot", TOPOLOGIES.Cluster, moveRosterSlot],
    ['Redlock', 'a restart', TOPOLOGIES.Redlock, restartAll],
  ] as const)('on %s, after %s', async ([, , deploy, lose], context) => {
    const deployment = await deployFor(context, deploy);
    const route = await deployment.fragileRoute();
    const survivor = await bootAndWarm(deployment, LONG);
    await (await bootAndWarm(deployment, { route, ...LONG })).acquire(KEY);
    route.cutOff(true);
    await struckOff();
    await lose(deployment);
    await Promise.all(['a', 'b', 'c', 'd', 'e', 'f'].map((key) => enter(survivor, key)));
    await expectBusy(survivor, KEY);
  });

  test('if it was killed, and the only other started later and has made no call', async (context) => {
    const deployment = await deployFor(context, oneServer);
    const pod = await startInstance({ url: deployment.primaries[0].url, ttl: '1h' });
    deployment.atEnd(() => pod.kill());
    pod.send({ hold: 'once' });
    await pod.report('entered');
    pod.send({ finish: true });
    await pod.report('resolved');
    await pod.kill();
    const next = boot(deployment, LONG);
    await next.ping();
    await struckOff();
    await flushAll(deployment);
    expect(await enter(next, 'once')).toBe('entered');
  });
});

test.concurrent(
  'a frozen holder keeps its key through many losses, and is waited for again once it is back',
  async (context) => {
    const deployment = await deployFor(context, oneServer);
    const pod = await startInstance({ url: deployment.primaries[0].url, ttl: '1h' });
    deployment.atEnd(() => pod.kill());
    pod.send({ hold: KEY });
    await pod.report('entered');
    const other = await bootAndWarm(deployment, LONG);
    pod.freeze();
    await struckOff();
    for (const lose of [flushAll, restartAll, flushAll]) {
      await lose(deployment);
      await enter(other, 'free');
      await expectBusy(other, KEY);
    }
    pod.thaw();
    pod.send({ finish: true });
    await pod.report('resolved');
    pod.reports.length = 0;
    pod.send({ hold: 'later' });
    await pod.report('entered');
    await sleep(1500);

    pod.freeze();
    await flushAll(deployment);
    await expect(enter(other, 'later', { wait: 2000 })).rejects.toMatchObject({ status: 503 });
    pod.thaw();
    expect(await enter(other, KEY)).toBe('entered');
    await expectBusy(other, 'later');
  },
);

test.concurrent(
  'a pod that dies with Redis is waited for as long as its lease',
  async (context) => {
    const deployment = await deployFor(context, oneServer);
    const route = await deployment.fragileRoute();
    const survivor = await bootAndWarm(deployment, LONG);
    const first = await (await bootAndWarm(deployment, { route, ttl: '4s' })).acquire(KEY);
    route.cutOff();
    await restartAll(deployment);
    expect(await survivor.withLock(KEY, () => first.held)).toBe(false);
  },
);

test.concurrent.for(['one server', 'Sentinel', 'Cluster', 'Redlock'])(
  'on %s, a further loss does not start the wait for such a pod anew',
  async (topology, context) => {
    const deployment = await deployFor(context, TOPOLOGIES[topology]);
    const route = await deployment.fragileRoute();
    const survivor = await bootAndWarm(deployment, LONG);
    const pod = await bootAndWarm(deployment, { route, ...LONG });
    await pod.acquire(KEY);
    await expectBusy(survivor, KEY);
    async function endOfWaitAfterLoss() {
      await flushAll(deployment);
      const error = await enter(survivor, KEY, { wait: '4s' }).catch((thrown) => thrown);
      return Date.parse(/until (\S+) at the latest/.exec(error.message)![1]!);
    }
    route.cutOff(true);
    const first = await endOfWaitAfterLoss();
    await sleep(6000);
    // The losses are ten seconds apart, and its last lease may have begun 2.5 after the first.
    expect((await endOfWaitAfterLoss()) - first).toSatisfy((more) => more > 0 && more < 8000);
  },
);

test.concurrent.for([
  ['a flush', flushAll],
  ['a restart', restartAll],
] as const)(
  'beside release 0.2, %s lets in no second holder, and one roll call each is enough',
  async ([, lose], context) => {
    const deployment = await deployFor(context, oneServer);
    const [server] = deployment.primaries;
    const old = await bootAndWarm(deployment, { ttl: '5s', library: await released('0.2.0') });
    const today = await bootAndWarm(deployment, { ttl: '5s' });
    const [ofOld, ofToday] = [await old.acquire('old'), await today.acquire('today')];
    await lose(deployment);
    const next = today.withLock('old', () => ofOld.held, { wait: '20s' });
    // The old instance gives its lock up, unless it has yet to notice the new one.
    await Promise.race([next, sleep(6500)]);
    await ofOld.release().catch(() => {});
    expect(await next).toBe(false);
    const epochs = () => server.call('hmget', 'lock:\0records', '\0epoch', '\0rollCall');
    const before = await epochs();
    await enter(old, 'free');
    await expectBusy(old, 'today');
    await Promise.all([enter(today, 'free'), enter(old, 'free'), ofToday.release()]);
    expect(await epochs()).toEqual(before);
    expect(before).not.toContain(null);
  },
);

test.concurrent("nonsense on the roster's channel is ignored", async (context) => {
  const deployment = await deployFor(context, oneServer);
  const [server] = deployment.primaries;
  const locks = await bootAndWarm(deployment, LONG);
  const held = await locks.acquire(KEY);
  const epoch = await server.call('hget', 'lock:\0records', '\0rollCall');
  const changes = [null, 7, [], ['instance:x', 1, 9e6, null], ['hold:x', 1, 9e6, { key: 1 }]];
  const messages = [
    null,
    7,
    [],
    'text',
    { facts: { x: null } },
    { facts: { 'ended:x': null } },
    { facts: 1 },
    ...[{}, ...changes.map((change) => [change])].map((one) => {
      return { home: 0, epoch, from: 0, version: 999, serverTime: Date.now(), changes: one };
    }),
  ].map((message) => JSON.stringify(message));
  for (const message of ['{', ...messages])
    expect(await server.call('publish', 'lock:\0roster:0', message)).toBe(1);
  await enter(locks, 'free');
  expect(await server.call('hget', 'lock:\0records', '\0rollCall')).toBe(epoch);
  await flushAll(deployment);
  await enter(locks, 'free');
  await held.release();
});

test("a step back of the server's clock does not prolong a roll call", async (context) => {
  const deployment = await deployFor(context, oneServer);
  const [server] = deployment.primaries;
  const clock = 'local now = time[1] * 1000';
  // The clock is 15 s behind once a roll call has been opened, and for as long as it has.
  const stepped = `${clock} - 15000 * math.min(call('HLEN', KEYS[1]), 1)`;
  const sendCommand = Reflect.get(Redis.prototype, 'sendCommand');
  let steps = 0;
  Redis.prototype.sendCommand = function (command: any) {
    if (command.name === 'eval' && command.args[0].includes(clock) && ++steps)
      command.args[0] = command.args[0].replace(clock, stepped);
    return sendCommand.call(this, command);
  };
  onTestFinished(() => void (Redis.prototype.sendCommand = sendCommand));
  const veteran = await bootAndWarm(deployment, { wait: '7s' });
  await server.call('flushall');
  const both = [veteran, boot(deployment, { wait: '7s' })];
  expect(await Promise.all(both.map((one) => enter(one, KEY)))).toEqual(['entered', 'entered']);
  expect(steps).toBeGreaterThan(0);
});

test("stamps and lists are sent in no caller's context", async (context) => {
  const deployment = await deployFor(context, oneServer);
  const [locks, storage] = [boot(deployment), new AsyncLocalStorage()];
  await locks.ping();
  // The first rounds of upkeep, which no caller has started, must be over.
  await sleep(2500);
  const seen: unknown[] = [];
  const sendCommand = Reflect.get(Redis.prototype, 'sendCommand');
  Redis.prototype.sendCommand = function (command: any) {
    if (/"(stamp|facts)":/.test(command.args.join())) seen.push(storage.getStore());
    return sendCommand.call(this, command);
  };
  onTestFinished(() => void (Redis.prototype.sendCommand = sendCommand));
  await storage.run('a caller', async () => {
    await (await locks.acquire('seat')).detach('1h');
    await locks.forceRelease('seat');
  });
  await until('it has stamped', () => seen.length >= 4);
  expect(new Set(seen)).toEqual(new Set([undefined]));
});

// Apart from the others, whose searches of every slot would use up the five seconds that it has.
test.concurrent.for(['one server', 'Cluster', 'Redlock'])(
  'on %s, a pod that closes as Redis restarts signs off when Redis is back',
  async (topology, context) => {
    const deployment = await deployFor(context, TOPOLOGIES[topology]);
    const [leaving, staying] = [await bootAndWarm(deployment), await bootAndWarm(deployment)];
    await enter(staying, 'warm-up');
    await Promise.all(deployment.primaries.map((server) => server.stop('SIGTERM')));
    const closed = leaving.close();
    // A Cluster node takes connections at once, but refuses all commands for two seconds.
    await sleep(topology === 'Cluster' ? 0 : 2500);
    await Promise.all(deployment.primaries.map((server) => server.start()));
    await closed;
    await enter(staying, 'warm-up', { wait: '15s' });
    expect(await enter(staying, KEY, { wait: '15s' })).toBe('entered');
  },
);

test('100 instances cost Redis little, for a call and for a recovery', async () => {
  const { bytesPerCall, recoveryBytes } = await measureFleet(100, 5000);
  expect(bytesPerCall).toBeLessThan(10_000);
  expect(recoveryBytes).toBeLessThan(10_000_000);
});
