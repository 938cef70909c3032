import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test, vi } from 'vitest';
import { until } from '../../support/processes.js';
import { oneServer, TOPOLOGIES } from './deployments.js';
import { flushAll, restartAll, restartOneByOne } from './events.js';
import { boot, bootAndWarm, deployFor, released } from './instances.js';

vi.setConfig({ maxConcurrency: 10, testTimeout: 120_000 });

/** Longer than an instance with a `ttl` of a second has ever been waited for after its last call. */
const LONG_IDLE = 33_000;
const PATIENT = { wait: '20s' };

const TICK = { cronTime: { source: new Date(Date.now() + 600_000) } };
const runTick = (locks) => locks.oncePerTick('job', TICK, () => 'ran');

/** Takes one of each kind of kept hold. The function that it gives back checks that all stand. */
async function keepEveryKind(locks) {
  const receipt = await (await locks.acquire('seat')).detach('1h');
  await locks.withLock('mail', () => {}, { holdAtLeast: '1h' });
  await locks.withLock('read', () => {}, { holdAtLeast: '1h', shared: true });
  expect(await runTick(locks)).toBe('ran');
  return async (rival) => {
    await rival.withLock('free', () => {}, PATIENT);
    const taken = (key) => rival.withLock(key, () => key, { wait: 500 }).catch(() => []);
    expect((await Promise.all(['seat', 'mail', 'read'].map(taken))).flat()).toEqual([]);
    expect(await runTick(rival)).toBeUndefined();
    await (await rival.resume(receipt)).release();
  };
}

/** Starts the instance that replaces these, and closes them. */
async function deploy(deployment, ...old) {
  const next = await bootAndWarm(deployment);
  await Promise.all(old.map((locks) => locks.close()));
  return next;
}

describe.concurrent('the kept holds of an idle instance outlive an empty restart', () => {
  async function setUp(context) {
    const deployment = await deployFor(context, oneServer);
    const route = await deployment.fragileRoute();
    const keeper = await bootAndWarm(deployment, { route, ttl: '1s' });
    const rival = await bootAndWarm(deployment);
    return { deployment, route, keeper, rival, check: await keepEveryKind(keeper) };
  }

  test('if it has 20,000 of them', async (context) => {
    const { deployment, keeper, rival, check } = await setUp(context);
    const keys = Array.from({ length: 20_000 }, (_, index) => `many:${index}`);
    const pages = Array.from({ length: 40 }, (_, at) => keys.slice(at * 500, (at + 1) * 500));
    const keep = (key) => keeper.withLock(key, () => {}, { holdAtLeast: '1h', ttl: '3s' });
    for (const page of pages) await Promise.all(page.map(keep));
    await sleep(LONG_IDLE);
    await restartAll(deployment);
    await check(rival);
    const stored = await deployment.primaries[0].call('keys', 'lock:many:*');
    expect(stored).toHaveLength(keys.length);
  });

  test('if it is slow to come back', async (context) => {
    const { deployment, route, rival, check } = await setUp(context);
    await sleep(LONG_IDLE);
    route.cutOff();
    await restartAll(deployment);
    await check(rival);
  });

  // Alone, because the flood of 20,000 would make it seem much further away.
  test.sequential(
    'if it is far away, and the only other starts beside Redis meanwhile',
    async (context) => {
      const { deployment, route, rival, check } = await setUp(context);
      const [server] = deployment.primaries;
      await rival.close();
      route.links[0].delay = 80;
      await server.stop();
      const newcomer = boot(deployment);
      await expect(newcomer.ping()).rejects.toThrow(/unavailable/);
      await server.start();
      await check(newcomer);
    },
  );
});

describe.concurrent('kept holds outlive their instance', () => {
  test.for([
    ['one server', 'a flush', flushAll],
    ['one server', 'an empty restart', restartAll],
    ['Sentinel', 'a flush', flushAll],
    ['Cluster', 'an empty restart', restartAll],
    ['Redlock', 'restarts one by one', restartOneByOne],
  ] as const)('on %s, through two deploys and %s', async ([topology, , lose], context) => {
    const deployment = await deployFor(context, TOPOLOGIES[topology]);
    const first = await bootAndWarm(deployment);
    const check = await keepEveryKind(first);
    const third = await deploy(deployment, await deploy(deployment, first));
    // The news of the close has to cross a Cluster before its nodes die.
    await sleep(1000);
    await lose(deployment);
    await check(third);
  });

  test('up to 10,000, and its close leaves no more behind', async (context) => {
    const deployment = await deployFor(context, oneServer);
    const first = await bootAndWarm(deployment, { storeTimeout: '10s' });
    const keep = (index) => first.withLock(`many:${index}`, () => {}, { holdAtLeast: '1h' });
    for (let from = 0; from < 10_500; from += 500)
      await Promise.all(Array.from({ length: 500 }, (_, index) => keep(from + index)));
    const next = await deploy(deployment, first);
    await flushAll(deployment);
    await next.withLock('free', () => {}, { ttl: '5s', ...PATIENT });
    expect(await deployment.primaries[0].call('keys', 'lock:many:*')).toHaveLength(10_000);
  });
});

describe.concurrent('a used receipt stays used', () => {
  test.for(['one server', 'Cluster', 'Redlock'])(
    'on %s, after a deploy and a crash back to a snapshot that has its hold',
    async (topology, context) => {
      const deployment = await deployFor(context, TOPOLOGIES[topology]);
      const first = await bootAndWarm(deployment);
      const receipt = await (await first.acquire('seat')).detach('1h');
      // From then on, the snapshot does not show that its instance was at work.
      await first.close();
      await Promise.all(deployment.primaries.map((server) => server.call('save')));
      const second = await bootAndWarm(deployment);
      await (await second.resume(receipt)).release();
      const third = await deploy(deployment, second);
      // The news of the close has to cross a Cluster before its nodes die, and nothing shows that.
      await sleep(1000);
      await restartAll(deployment);
      expect(await third.resume(receipt)).toBeNull();
      await third.withLock('seat', () => {});
    },
  );

  test('for an instance that was cut off while 2,000 more were used', async (context) => {
    const deployment = await deployFor(context, oneServer);
    const route = await deployment.fragileRoute();
    const [away, shop] = [await bootAndWarm(deployment, { route }), await bootAndWarm(deployment)];
    const detach = async (locks, key) => (await locks.acquire(key)).detach('1h');
    const use = async (receipt) => (await shop.resume(receipt)).release();
    const receipt = await detach(away, 'seat');
    route.cutOff(true);
    await use(receipt);
    await sleep(5);
    await Promise.all(Array.from({ length: 2600 }, (_, at) => detach(shop, `${at}`).then(use)));
    const [server] = deployment.primaries;
    const remembers = async () => JSON.stringify(await server.call('hvals', 'lock:\0roster'));
    await until('the first is forgotten', async () => !(await remembers()).includes('lock:seat'));
    route.heal();
    await away.withLock('free', () => sleep(2500), PATIENT);
    await flushAll(deployment);
    expect(await shop.resume(receipt)).toBeNull();
  });

  test.for([
    ['made', 0, 1],
    ['used', 1, 0],
  ] as const)('if release 0.2 has %s it', async ([, maker, user], context) => {
    const deployment = await deployFor(context, oneServer);
    const old = await bootAndWarm(deployment, { library: await released('0.2.0') });
    const both = [old, await bootAndWarm(deployment)];
    const receipt = await (await both[maker].acquire('seat')).detach('1h');
    await sleep(1500);
    await (await both[user].resume(receipt)).release();
    await old.close();
    const next = await deploy(deployment, both[1]);
    await flushAll(deployment);
    expect(await next.resume(receipt)).toBeNull();
  });
});
