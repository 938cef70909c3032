import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { aborted } from '../../support/app.js';
import { startInstance } from '../../support/instances.js';
import { until } from '../../support/processes.js';
import { cluster, oneServer, redlock, replicated, TOPOLOGIES } from './deployments.js';
import { flushAll, HOME, moveSlot, restartAll } from './events.js';
import { boot, bootAndWarm, deployFor, released } from './instances.js';

const KEY = `k${HOME}`;

const LOSSES = {
  'a flush': flushAll,
  async 'two restarts'(deployment) {
    await restartAll(deployment);
    // The first recovery has begun when the second restart comes.
    await sleep(700);
    await restartAll(deployment);
  },
};

const pairs = (ones, others) =>
  Object.keys(ones).flatMap((one) => Object.keys(others).map((other) => [one, other] as const));

/** Resolves whether the first holder still thought that it held when the rival got in. */
const challenge = (rival, first) => rival.withLock(KEY, () => first.held, { wait: '40s' });

/** Whether the promise is still open after a time that a wrong grant would not need. */
const staysOpen = (promise, time = 2000) =>
  Promise.race([promise.then(() => false), sleep(time, true)]);

/** An instance that knows of the holder, because it has been refused the key. */
async function bootWitness(deployment, options) {
  const witness = await bootAndWarm(deployment, options);
  expect(await witness.tryAcquire(KEY)).toBeNull();
  return witness;
}

describe.concurrent('a holder that is cut off', () => {
  test.for(pairs(TOPOLOGIES, LOSSES))(
    'on %s is told before anyone enters, through %s',
    async ([topology, loss], context) => {
      const deployment = await deployFor(context, TOPOLOGIES[topology]);
      const [route, ttl] = [await deployment.fragileRoute(), '8s'];
      const first = await (await bootAndWarm(deployment, { route, ttl })).acquire(KEY);
      const witness = await bootWitness(deployment, { ttl });
      route.cutOff();
      await LOSSES[loss](deployment);
      const rivals = [witness, boot(deployment, { ttl })];
      expect(await Promise.all(rivals.map((rival) => challenge(rival, first)))).toEqual([
        false,
        false,
      ]);
    },
  );

  test.for(pairs(TOPOLOGIES, LOSSES))(
    'on %s keeps its lock if it returns in time, after %s',
    async ([topology, loss], context) => {
      const deployment = await deployFor(context, TOPOLOGIES[topology]);
      const [route, ttl] = [await deployment.fragileRoute(), '1h'];
      const first = await (await bootAndWarm(deployment, { route, ttl })).acquire(KEY);
      const witness = await bootWitness(deployment, { ttl });
      route.cutOff(true);
      await LOSSES[loss](deployment);
      const next = boot(deployment, { ttl }).acquire(KEY, { wait: '40s' });
      expect(await staysOpen(next, topology === 'Cluster' ? 4000 : 2000)).toBe(true);
      route.heal();
      await witness.withLock(`free${HOME}`, () => {}, { wait: '20s' });
      expect(await staysOpen(next, 300)).toBe(true);
      await first.release();
      expect((await next).fencingToken).toBeGreaterThan(first.fencingToken);
    },
  );
});

test.concurrent.for(Object.keys(LOSSES))(
  'a frozen holder keeps its lock through %s',
  async (loss, context) => {
    const deployment = await deployFor(context, oneServer);
    const holder = await startInstance({ url: deployment.primaries[0].url, ttl: '1h' });
    deployment.atEnd(() => holder.kill());
    holder.send({ hold: KEY });
    await holder.report('entered');
    const witness = await bootWitness(deployment, { ttl: '1h' });
    holder.freeze();
    await LOSSES[loss](deployment);
    const next = witness.acquire(KEY, { wait: '40s' });
    expect(await staysOpen(next)).toBe(true);
    holder.thaw();
    await witness.withLock('free', () => {}, { wait: '20s' });
    expect(await staysOpen(next, 300)).toBe(true);
    holder.send({ finish: true });
    await holder.report('resolved');
    await next;
  },
);

test.concurrent(
  'instances that boot while Redis is down do not get in ahead of the holder',
  async (context) => {
    const deployment = await deployFor(context, oneServer);
    const [server] = deployment.primaries;
    const first = await boot(deployment, { ttl: '1h' }).acquire(KEY);
    await server.stop();
    // By then the holder tries to reconnect seldom, and the newcomers often.
    await sleep(1000);
    const entries = [1, 2, 3, 4, 5].map(() => challenge(boot(deployment, { ttl: '1h' }), first));
    await server.start();
    expect(await staysOpen(Promise.race(entries))).toBe(true);
    await first.release();
    expect(await Promise.all(entries)).not.toContain(true);
  },
);

test.concurrent.for([
  ['follows', false],
  ['is cut off', true],
] as const)(
  'a replica that fell behind is promoted after a crash, and a holder that it never saw %s',
  async ([, isCutOff], context) => {
    const deployment = await deployFor(context, replicated);
    const [route, ttl] = [await deployment.fragileRoute(), isCutOff ? '5s' : '1h'];
    const holder = await bootAndWarm(deployment, { route, ttl });
    const rival = await bootAndWarm(deployment, { ttl });
    deployment.replication[0].cut(true);
    const first = await holder.acquire(KEY, { wait: '20s' });
    expect(await rival.tryAcquire(KEY, { wait: 100 }).catch(() => null)).toBeNull();
    route.cutOff(true);
    await deployment.primaries[0].stop();
    await deployment.promote();
    const next = challenge(rival, first);
    if (!isCutOff) {
      expect(await staysOpen(next)).toBe(true);
      route.heal();
      await rival.withLock('free', () => {}, { wait: '20s' });
      await first.release();
    }
    expect(await next).toBe(false);
  },
);

describe.concurrent.for(pairs({ 'one server': 0, Redlock: 0 }, LOSSES))(
  'on %s, after %s,',
  ([topology, loss]) => {
    /** The first holder's lock is broken while it cannot hear of it. */
    async function breakUnheard(context) {
      const deployment = await deployFor(context, TOPOLOGIES[topology]);
      const route = await deployment.fragileRoute();
      const first = await (await bootAndWarm(deployment, { route, ttl: '1h' })).acquire(KEY);
      const other = await bootWitness(deployment, { ttl: '1h', wait: '20s' });
      route.cutOff(true);
      expect(await other.forceRelease(KEY)).toBe(true);
      async function forgetAndHeal() {
        await LOSSES[loss](deployment);
        route.heal();
        await other.withLock('free', () => {});
        await until('the first holder is told', () => first.signal.aborted);
      }
      return { other, forgetAndHeal };
    }

    test('a lock that was broken does not come back', async (context) => {
      const { other, forgetAndHeal } = await breakUnheard(context);
      await forgetAndHeal();
      expect(await other.withLock(KEY, () => 'entered')).toBe('entered');
    });

    test('a lock that was taken over stays with its new holder', async (context) => {
      const { other, forgetAndHeal } = await breakUnheard(context);
      const second = await other.acquire(KEY);
      await forgetAndHeal();
      const { holders } = await other.inspect(KEY);
      expect(holders).toMatchObject([{ fencingToken: second.fencingToken }]);
      await second.release();
    });

    test('a lock that was taken over and released does not come back', async (context) => {
      const { other, forgetAndHeal } = await breakUnheard(context);
      await other.withLock(KEY, () => {});
      await forgetAndHeal();
      expect(await other.inspect(KEY)).toBeNull();
    });
  },
);

test.concurrent('a holder that returns after others have had its key is told', async (context) => {
  const deployment = await deployFor(context, oneServer);
  const route = await deployment.fragileRoute();
  const first = await (await bootAndWarm(deployment, { route, ttl: '1h' })).acquire(KEY);
  const other = await bootWitness(deployment, { ttl: '1s', wait: '20s' });
  route.cutOff(true);
  await flushAll(deployment);
  // A ttl shorter than the absent holder's is the documented way in.
  await other.withLock(KEY, () => {});
  route.heal();
  expect(await aborted(first.signal)).toMatchObject({ name: 'LockLostError' });
});

describe.concurrent('beside an instance of release 0.1', () => {
  const ttl = '5s';

  test.for([
    ['one server', oneServer],
    ['Redlock', redlock],
  ] as const)(
    'on %s, an old instance waits for a new holder through a restart',
    async ([, deploy], context) => {
      const deployment = await deployFor(context, deploy);
      const library = await released('0.1.0');
      const first = await (await bootAndWarm(deployment, { ttl })).acquire(KEY);
      const rival = await bootWitness(deployment, { ttl, library });
      await restartAll(deployment);
      const next = challenge(rival, first);
      await staysOpen(next, 6500);
      await first.release().catch(() => {});
      expect(await next).toBe(false);
    },
  );

  test.for(Object.keys(TOPOLOGIES))(
    'on %s, the two take turns with growing tokens',
    async (topology, context) => {
      const deployment = await deployFor(context, TOPOLOGIES[topology]);
      const both = [
        await bootAndWarm(deployment),
        await bootAndWarm(deployment, { library: await released('0.1.0') }),
      ];
      const tokens: number[] = [];
      let inside = 0;
      async function work({ fencingToken }) {
        expect(++inside).toBe(1);
        tokens.push(fencingToken);
        await sleep(1);
        inside--;
      }
      for (let round = 0; round < 40; round++)
        await Promise.all(both.map((locks) => locks.withLock(KEY, work)));
      expect(tokens).toEqual([...new Set(tokens)].sort((one, other) => one - other));
    },
  );
});

test.concurrent.for(Object.keys(LOSSES))(
  'the ACL that the last release documented keeps a rival out through %s',
  async (loss, context) => {
    const rules =
      '~lock:* &lock:* +eval +evalsha +time +get +set +del +pexpire +pttl +hget +hmget +hset +hdel ' +
      '+hscan +hrandfield +zadd +zrem +zrangebylex +zlexcount +publish +subscribe +ping +info +wait';
    const user = ['--user', 'shop', 'on', '>password', ...rules.split(' ')];
    const deployment = await deployFor(context, () => oneServer(user));
    const login = (route) => ({
      source: { ...route.source, username: 'shop', password: 'password' },
    });
    const [route, ttl] = [await deployment.fragileRoute(), '4s'];
    const first = await (await bootAndWarm(deployment, { route: login(route), ttl })).acquire(KEY);
    const rival = await bootWitness(deployment, { route: login(deployment.route()), ttl });
    route.cutOff();
    await LOSSES[loss](deployment);
    expect(await challenge(rival, first)).toBe(false);
  },
);

test.concurrent(
  'a resume that only the old primary saw neither loses nor frees the hold',
  async (context) => {
    const deployment = await deployFor(context, replicated);
    const options = { ttl: '1h', wait: '20s' };
    const [first, second] = [
      await bootAndWarm(deployment, options),
      await bootAndWarm(deployment, options),
    ];
    const receipt = await (await first.acquire(KEY)).detach('1h');
    await deployment.promote();
    const resumed = await until('it is answered', () =>
      second.resume(receipt).then(
        (lock) => ({ lock }),
        () => undefined,
      ),
    );
    await first.withLock('free', () => {});
    expect(await first.tryAcquire(KEY)).toBeNull();
    await resumed.lock.release();
  },
);

test.concurrent.for([
  ['is flushed', false],
  ['restarts while the holder is cut off', true],
] as const)(
  'a lock whose slot has just moved is safe when its new node %s',
  async ([, isCutOff], context) => {
    const deployment = await deployFor(context, cluster);
    const [route, ttl] = [await deployment.fragileRoute(), '1h'];
    const first = await boot(deployment, { route, ttl }).acquire(KEY);
    const witness = boot(deployment, { ttl });
    await witness.ping();
    await moveSlot(deployment);
    const [, target] = deployment.primaries;
    if (isCutOff) route.cutOff(true);
    await (isCutOff ? target.restart() : target.call('flushall'));
    const next = challenge(witness, first);
    expect(await staysOpen(next, 5000)).toBe(true);
    route.heal();
    await first.release();
    await next;
  },
);

test.concurrent.for(['one server', 'Redlock'])(
  'on %s, a resume waits for a recovery that may bring its hold back',
  async (topology, context) => {
    const deployment = await deployFor(context, TOPOLOGIES[topology]);
    const [route, ttl] = [await deployment.fragileRoute(), '1h'];
    const first = await bootAndWarm(deployment, { route, ttl });
    const receipt = await (await first.acquire(KEY)).detach('1h');
    const second = await bootWitness(deployment, { ttl, wait: '20s' });
    route.cutOff(true);
    await flushAll(deployment);
    const resumed = second.resume(receipt);
    expect(await staysOpen(resumed)).toBe(true);
    route.heal();
    expect(await resumed).toMatchObject({ held: true });
  },
);

test.concurrent(
  'a broken lock does not come back if its breaker never hears the news',
  async (context) => {
    const deployment = await deployFor(context, TOPOLOGIES['one server']);
    const [route, breakersRoute] = [
      await deployment.fragileRoute(),
      await deployment.fragileRoute(),
    ];
    const first = await (await bootAndWarm(deployment, { route, ttl: '1h' })).acquire(KEY);
    const breaker = await bootWitness(deployment, { route: breakersRoute, ttl: '1h', wait: '20s' });
    route.cutOff(true);
    const [proxy] = breakersRoute.links;
    proxy.onRequest = (request) => (/subscribe/i.test(request) ? 'cut' : undefined);
    for (const link of proxy.links) if (/subscribe/i.test(link.sent)) link.destroy();
    expect(await breaker.forceRelease(KEY)).toBe(true);
    breakersRoute.cutOff(true);
    proxy.onRequest = undefined;
    await deployment.primaries[0].restart();
    breakersRoute.heal();
    await until('the breaker is back', () =>
      deployment.primaries[0].call('exists', 'lock:\0records'),
    );
    route.heal();
    expect(await breaker.withLock(KEY, () => first.held)).toBe(false);
  },
);
