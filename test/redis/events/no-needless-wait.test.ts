import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { RedisLockStore } from '../../../lib/index.js';
import { createLockService } from '../../../lib/testing.js';
import { loggedLike } from '../../support/log.js';
import { until } from '../../support/processes.js';
import { oneServer, replicated, TOPOLOGIES } from './deployments.js';
import { flushAll, restartAll } from './events.js';
import { boot, bootAndWarm, deployFor } from './instances.js';

/** A call with these options fails if it has to wait out a lease. */
const LONG = { ttl: '1h', wait: '20s' };

/** On a busy machine, an instance that closes may need this long to reach a restarted server. */
const PATIENT = { ...LONG, storeTimeout: '10s' };

const enter = (locks, key = 'k') => locks.withLock(key, () => 'entered');
const failureOf = (promise) =>
  promise.then(
    () => undefined,
    (error) => error,
  );

/** Commands that the servers have run, those inside scripts too, but for this question's own. */
async function commandCounts({ primaries }) {
  const stats = await Promise.all(primaries.map((server) => server.call('info', 'commandstats')));
  const calls = stats.map((text) => [...text.matchAll(/:calls=(\d+)/g)].map(([, count]) => +count));
  return calls.map((counts) => counts.reduce((sum, count) => sum + count, 0));
}

describe.concurrent('after a long quiet', { timeout: 120_000 }, () => {
  test.for(['one server', 'Cluster'])(
    'an idle instance on %s has been nearly silent, and is still safe',
    async (topology, context) => {
      const deployment = await deployFor(context, TOPOLOGIES[topology]);
      const idle = await bootAndWarm(deployment, { ttl: '1s' });
      await sleep(10_000);
      // Asking costs commands too, so two counts in a row show how many.
      const [first, second] = [await commandCounts(deployment), await commandCounts(deployment)];
      await sleep(30_000);
      const third = await commandCounts(deployment);
      const sent = third.map(
        (count, node) => count - second[node]! - (second[node]! - first[node]!),
      );
      expect(Math.max(...sent)).toBeLessThanOrEqual(2);

      const held = await boot(deployment, LONG).acquire('k');
      await flushAll(deployment);
      expect(await idle.withLock('free', () => 'entered', LONG)).toBe('entered');
      expect(await idle.tryAcquire('k', { ttl: '1h' })).toBeNull();
      await held.release();
    },
  );
});

describe.concurrent('no call waits out a lease', () => {
  test.for(Object.keys(TOPOLOGIES))(
    'on %s for the first lock, or for an instance that has closed',
    async (topology, context) => {
      const deployment = await deployFor(context, TOPOLOGIES[topology]);
      const [leaving, staying] = [boot(deployment, LONG), boot(deployment, LONG)];
      const lock = await leaving.acquire('k');
      await until(
        'the other has seen it',
        async () => !(await staying.tryAcquire('k').catch(() => true)),
      );
      await lock.release();
      await leaving.close();
      expect(await enter(staying)).toBe('entered');
      // The news of the close has to cross a Cluster before its nodes die, and nothing shows that.
      await sleep(1000);
      await restartAll(deployment);
      expect(await enter(staying)).toBe('entered');
    },
  );

  test('for an instance that closed during a recovery', async (context) => {
    const deployment = await deployFor(context, oneServer);
    const [leaving, staying] = [
      await bootAndWarm(deployment, PATIENT),
      await bootAndWarm(deployment, LONG),
    ];
    await deployment.primaries[0].stop();
    await deployment.primaries[0].start();
    await until('the recovery has begun', () => deployment.primaries[0].call('dbsize'));
    await leaving.close();
    expect(await enter(staying)).toBe('entered');
  });

  test.for(Object.keys(TOPOLOGIES))(
    'on %s for an instance that closed before it had reconnected',
    async (topology, context) => {
      const deployment = await deployFor(context, TOPOLOGIES[topology]);
      const route = await deployment.fragileRoute();
      const staying = await bootAndWarm(deployment, LONG);
      const leaving = await bootAndWarm(deployment, { route, ...PATIENT });
      route.cutOff(true);
      await restartAll(deployment);
      const closed = leaving.close();
      route.heal();
      await closed;
      expect(await enter(staying, 'warm-up')).toBe('entered');
    },
  );

  test('for an instance that closed while its connection was down', async (context) => {
    const deployment = await deployFor(context, oneServer);
    const route = await deployment.fragileRoute();
    const staying = await bootAndWarm(deployment, LONG);
    const leaving = await bootAndWarm(deployment, { route, ...PATIENT });
    route.cutOff(true);
    await enter(staying);
    const closed = leaving.close();
    route.heal();
    await closed;
    await flushAll(deployment);
    expect(await enter(staying)).toBe('entered');
  });

  test('for a lock that was released before a snapshot brought it back', async (context) => {
    const deployment = await deployFor(context, oneServer);
    const [first, second] = [
      await bootAndWarm(deployment, LONG),
      await bootAndWarm(deployment, LONG),
    ];
    await first.withLock('k', () => deployment.primaries[0].call('save'));
    await restartAll(deployment);
    expect(await enter(second)).toBe('entered');
  });

  test('for a lock that a snapshot brought back after its instance had closed', async (context) => {
    const deployment = await deployFor(context, oneServer);
    const [leaving, staying] = [
      await bootAndWarm(deployment, LONG),
      await bootAndWarm(deployment, LONG),
    ];
    await leaving.withLock('k', () => deployment.primaries[0].call('save'));
    await leaving.close();
    await enter(staying);
    await restartAll(deployment);
    expect(await enter(staying)).toBe('entered');
  });

  test('for a lock whose release only the old primary saw', async (context) => {
    const deployment = await deployFor(context, replicated);
    const [first, second] = [
      await bootAndWarm(deployment, LONG),
      await bootAndWarm(deployment, LONG),
    ];
    await first.withLock('k', () => deployment.promote());
    deployment.address.cut();
    expect(await enter(second)).toBe('entered');
  });

  test('for a lock that was released while Redis had forgotten it', async (context) => {
    const deployment = await deployFor(context, oneServer);
    const [first, second] = [
      await bootAndWarm(deployment, LONG),
      await bootAndWarm(deployment, LONG),
    ];
    await first.withLock('k', () => flushAll(deployment));
    expect(await enter(second)).toBe('entered');
  });
});

test.concurrent('a single try on a new Redis gets its lock', async (context) => {
  const deployment = await deployFor(context, oneServer);
  expect(await boot(deployment, { ttl: '1h' }).tryAcquire('k')).not.toBeNull();
});

test.concurrent('a lock and its release take one request each', async (context) => {
  const deployment = await deployFor(context, oneServer);
  const route = await deployment.fragileRoute();
  const locks = await bootAndWarm(deployment, { route });
  let requests = 0;
  route.links[0].onRequest = () => {
    requests++;
  };
  for (let call = 0; call < 100; call++) await enter(locks, `k${call}`);
  // The rest is room for upkeep, which goes by the clock and not by the call.
  expect(requests).toBeGreaterThanOrEqual(200);
  expect(requests).toBeLessThan(250);
});

describe.concurrent('with replicas: 1 and a silent replica', () => {
  async function setUp(context) {
    const deployment = await deployFor(context, replicated);
    const services = [1, 2].map(() =>
      createLockService({ store: new RedisLockStore(deployment.route().source, { replicas: 1 }) }),
    );
    for (const locks of services) {
      deployment.atEnd(() => locks.close());
      await enter(locks);
    }
    deployment.replication[0].silence();
    return services;
  }

  test('nothing is granted, however long it lasts', async (context) => {
    const [locks] = await setUp(context);
    expect(await failureOf(locks!.acquire('k', { wait: '8s' }))).toMatchObject({ status: 503 });
  });

  test('a grant that was not confirmed does not make the key look busy', async (context) => {
    const [first, second] = await setUp(context);
    let isWaiting = true;
    void failureOf(first!.acquire('k', { wait: '3s' })).then(() => (isWaiting = false));
    await sleep(100);
    do expect(await failureOf(second!.tryAcquire('k'))).toMatchObject({ status: 503 });
    while (isWaiting);
  });
});

test.concurrent('on a full Redis only new claims and ping fail', async (context) => {
  const deployment = await deployFor(context, oneServer);
  const [server] = deployment.primaries;
  const [locks, other] = [
    await bootAndWarm(deployment, { ttl: '3s' }),
    await bootAndWarm(deployment),
  ];
  const kept = await locks.acquire('kept', { holdAtLeast: '1h' });
  const held = [await locks.acquire('plain'), await locks.acquire('read', { shared: true })];
  await locks.acquire('broken');
  await server.call('config', 'set', 'maxmemory', 1);
  const full = { status: 503, message: expect.stringMatching(/memory/i) };
  expect(await failureOf(other.tryAcquire('new'))).toMatchObject(full);
  expect(await failureOf(other.ping())).toMatchObject(full);
  expect(await other.forceRelease('broken')).toBe(true);
  await sleep(3500);
  for (const lock of [kept, ...held]) await lock.release();
  await server.call('config', 'set', 'maxmemory', 0);
  expect(await other.tryAcquire('kept')).toBeNull();
  expect(await other.withLock(['plain', 'read', 'broken'], () => 'entered')).toBe('entered');
});

test('while a recovery waits for an instance, ping and the log say so', async (context) => {
  const deployment = await deployFor(context, oneServer);
  const route = await deployment.fragileRoute();
  const absent = await bootAndWarm(deployment, { route, ...LONG });
  await absent.acquire('held');
  const locks = await bootAndWarm(deployment, LONG);
  const [{ owner }] = (await locks.inspect('held')).holders;
  route.cutOff(true);
  await flushAll(deployment);
  const entered = enter(locks);
  await until('the log names the start', () => loggedLike(/recover/i).length > 0);
  const whom = new RegExp(`${owner.slice(0, 12)}|\\b${process.pid}\\b`);
  await until('the log names whom it waits for', () => loggedLike(whom).length > 0);
  expect((await failureOf(locks.ping()))?.message).toMatch(/recover.*(until|at most).*\d/is);
  const linesSoFar = loggedLike(/recover/i).length;
  route.heal();
  expect(await entered).toBe('entered');
  await until('the log names the end', () => loggedLike(/recover/i).length > linesSoFar);
  await locks.ping();
});
