import { setTimeout as sleep } from 'node:timers/promises';
import { inspect } from 'node:util';
import zookeeper from 'node-zookeeper-client';
import { afterAll, describe, expect, test } from 'vitest';
import { countHolders } from '../../lib/contract/index.js';
import { blockersOf } from '../../lib/stores/zookeeper/watch-queue.js';
import { createLockService } from '../../lib/testing.js';
import { ZooKeeperLockStore } from '../../lib/zookeeper.js';
import { scene } from '../support/etcd-and-zookeeper.js';
import { until } from '../support/processes.js';
import { startZooKeeper, startZooKeeperEnsemble } from '../support/zookeeper.js';

const server = await startZooKeeper();
const admin = zookeeper.createClient(`127.0.0.1:${server.port}`);
admin.connect();
afterAll(() => admin.close());

const children = (path) =>
  new Promise<string[]>((resolve) => admin.getChildren(path, (_, names) => resolve(names)));

function open({ onTestFinished }, connectString, options = {}) {
  const store = new ZooKeeperLockStore(connectString);
  const locks = createLockService({ store, shutdownGrace: 0, storeTimeout: '10s', ...options });
  onTestFinished(() => locks.close());
  return locks;
}

/** The paths that each session has in one of the server's reports. */
const pathsBySession = (report, prefix) =>
  report
    .split(/^0x[\da-f]+:?$/m)
    .map((section) => section.split(/\s+/).filter((path) => path.startsWith(`/${prefix}`)))
    .filter((paths) => paths.length > 0);

describe.concurrent('faults', () => {
  test('claims that found no connection leave no releases for new calls to wait behind', async (context) => {
    const { bare, proxy: proxyTo } = scene(context);
    const proxy = await proxyTo(server);
    const { connection, ticket, win } = await bare(proxy.url);
    proxy.cut(true);
    // The first claim may still be written to the connection that has just been cut.
    await expect(connection.claim(ticket('first'), true)).rejects.toThrow();
    const failed = ticket('unsent');
    await expect(connection.claim(failed, true)).rejects.toThrow();
    // The server is still out of reach, so this answer needed no request.
    expect(await connection.release(failed, 0)).toBe(false);
    proxy.heal();
    await win(ticket('unsent'));
  });

  test('holders and waiters outlive a restart, and a server without its data is used again', async (context) => {
    const { app, bare } = scene(context);
    const own = await startZooKeeper();
    context.onTestFinished(() => own.stop());
    const [holder, waiter] = [await app(own.url), await app(own.url)];
    const { connection, ticket, win } = await bare(own.url);
    const mine = ticket('key');
    const { fencingToken } = await win(mine);
    const next = waiter.acquire('key', { wait: '50s' });
    await until('it waits', async () => (await holder.inspect('key'))?.waiting === 1);
    await own.stop();
    await own.start();
    expect(await connection.renew(mine)).toBeTruthy();
    expect(await connection.release(mine, 0)).toBe(true);
    expect((await next).fencingToken).toBeGreaterThan(fencingToken);

    const forgotten = ticket('other');
    await win(forgotten);
    await own.stop();
    own.wipe();
    await own.start();
    expect(await connection.renew(forgotten)).toBe(false);
    await holder.acquire('other');
  });

  test('a hold outlives the leader of three, and is not renewed without a quorum', async (context) => {
    const { bare, prefix } = scene(context);
    const { servers, url } = await startZooKeeperEnsemble();
    for (const one of servers) context.onTestFinished(() => one.stop());
    const leaderOf = async (group) => {
      const reports = await Promise.all(group.map((one) => one.ask('srvr')));
      return group[reports.findIndex((report) => report.includes('Mode: leader'))];
    };
    const { connection, ticket, win } = await bare(url);
    const mine = ticket('key');
    const { fencingToken } = await win(mine);
    const first = await leaderOf(servers);
    await first.stop();
    const rest = servers.filter((one) => one !== first);
    const second = await until('another leads', () => leaderOf(rest));
    await until('it is renewed', () => connection.renew(mine).catch(() => false));
    await connection.release(mine, 0);

    const follower = rest.find((one) => one !== second)!;
    const settings = {
      prefix,
      instanceId: 'instanceId12',
      timeout: 1500,
      ttl: 30_000,
      nudge() {},
      warn() {},
      log() {},
    };
    const cutOff = new ZooKeeperLockStore(follower.url).open(settings);
    context.onTestFinished(() => cutOff.close());
    const next = ticket('key');
    const grant: any = await until('it answers', () => cutOff.claim(next, true).catch(() => false));
    expect(grant.fencingToken).toBeGreaterThan(fencingToken);
    second.freeze();
    await expect(cutOff.renew(next)).rejects.toThrow(/no answer/);
  });

  test("a dead application's nodes are swept, though nobody asks for their keys", async (context) => {
    const { app, bare, prefix } = scene(context);
    const dead = await bare(server.url);
    await dead.win(dead.ticket('held', { ttl: 1000 }));
    await dead.win(dead.ticket('kept', { ttl: 1000, holdAtLeast: 1000 }));
    await dead.connection.close();
    await until(
      'its session ends',
      async () => (await children(`/${prefix}queues/held`)).length === 0,
    );
    await (await app(server.url)).acquire('other');
    await until(
      'they are gone',
      async () => (await children(`/${prefix}queues`)).join() === 'other',
    );
  });

  test('holdAtLeast outlives the session, and its end wakes a waiter', async (context) => {
    const { app, bare } = scene(context);
    const [dead, next] = [await bare(server.url), await app(server.url)];
    const startedAt = performance.now();
    await dead.win(dead.ticket('key', { ttl: 1000, holdAtLeast: 4000 }));
    await dead.connection.close();
    await next.acquire('key', { ttl: '5m' });
    expect(performance.now() - startedAt).toBeGreaterThan(3995);
  });

  test('a waiter leaves a silent server before its short session has expired', async (context) => {
    const { app, proxy, prefix } = scene(context);
    const links = [await proxy(server), await proxy(server)];
    const holder = await app(server.url);
    const lock = await holder.acquire('key');
    const servers = links.map(({ port }) => `127.0.0.1:${port}`).join();
    const waiter = open(context, servers, { prefix, storeTimeout: 500, ttl: '5m', wait: '50s' });
    const next = waiter.acquire('key');
    await until('it waits', async () => (await holder.inspect('key'))?.waiting === 1);
    const traffic = () => links.map(({ bytes }) => bytes).join();
    await until('its claim has been answered', async () => {
      const earlier = traffic();
      await sleep(200);
      return traffic() === earlier;
    });
    const before = await children(`/${prefix}queues/key`);
    links.find((link) => link.links.size > 0)!.silence();
    await sleep(7500);
    expect(await children(`/${prefix}queues/key`)).toEqual(before);
    await lock.release();
    await next;
  });

  test('a lease is never said to be longer than the session that the server grants', async (context) => {
    const { ticket, win } = await scene(context).bare(server.url);
    expect((await win(ticket('key', { ttl: 2 ** 31 - 1 }))).validFor).toBeLessThan(40_000);
  });

  test('each waiter watches only the ticket before it', async (context) => {
    const { app, prefix } = scene(context);
    for (let count = 0; count < 5; count++) {
      const locks = await app(server.url);
      locks.acquire('key').catch(() => {});
      await until('it has joined', async () => (await locks.inspect('key'))?.waiting === count);
    }
    // The server lists only watches on data, so the requests are read off the wire instead.
    const link = await scene(context).proxy(server);
    const asked = new Set<string>();
    link.onRequest = (request) => {
      // A byte after the path says whether to watch.
      for (const [, sequence, watch] of request.matchAll(/~(\d{10})(.)/gs))
        if (watch === '\x01') asked.add(sequence);
    };
    open(context, link.url, { prefix })
      .acquire('key')
      .catch(() => {});
    await until('it watches', () => asked.size > 0);
    expect([...asked]).toEqual(['0000000004']);
  });

  test('an error code that the client does not know fails the call, not the process', async (context) => {
    const strict = await startZooKeeper({
      sessionRequireClientSASLAuth: true,
      'authProvider.1': 'org.apache.zookeeper.server.auth.SASLAuthenticationProvider',
    });
    context.onTestFinished(() => strict.stop());
    await expect(open(context, strict.url, { wait: '1h' }).acquire('key')).rejects.toThrow(
      /demands a login/,
    );
  });
});

test('no session has more paths than fit in the transaction that ends it', async (context) => {
  const { bare, prefix } = scene(context);
  const { connection, ticket } = await bare(server.url);
  const tickets = Array.from({ length: 9000 }, (_, index) => ticket(`${index}:`.padEnd(100, 'k')));
  await Promise.all(tickets.map((one) => connection.claim(one, false)));
  const sessions = pathsBySession(await server.ask('dump'), prefix);
  expect(sessions.flat()).toHaveLength(9000);
  for (const paths of sessions) expect(paths.join('1234').length).toBeLessThan(2 ** 20);
});

test('a waiter stays out until one of the places that it watches has gone', () => {
  const queues = (length) =>
    length === 0
      ? [[]]
      : queues(length - 1).flatMap((queue) =>
          [1, 2, 3, Infinity].map((limit) => [...queue, { limit }]),
        );
  for (const queue of queues(5)) {
    if (countHolders(queue) === queue.length) continue;
    const waiter = queue.at(-1);
    const watched = blockersOf(queue.slice(0, -1), waiter.limit);
    const rest = queue.filter((place) => place === waiter || watched.includes(place));
    expect(countHolders(rest)).toBeLessThan(rest.length);
  }
});

describe.concurrent('settings', () => {
  test('a login guards its nodes, and a wrong one is named without its password', async (context) => {
    const as = (login) =>
      open(context, `${login}127.0.0.1:${server.port}/apps/shop`, { wait: '1h' });
    await as(`app:${encodeURIComponent('p@ss,/word')}@`).withLock('key', () => {}, {
      holdAtLeast: 1,
    });
    for (const login of ['app:hunter2@', '']) {
      const error = await as(login)
        .acquire('key')
        .catch((reason) => inspect(reason, { depth: 9 }));
      expect(error).toMatch(/denies access/);
      expect(error).not.toMatch(/hunter2/);
    }
    expect(await children('/')).toContain('apps');
  });

  test('the safeguards say whether the server grants the default ttl', async (context) => {
    const { bare } = scene(context);
    const bounded = await startZooKeeper({ maxSessionTimeout: 4000 });
    context.onTestFinished(() => bounded.stop());
    const safeguardsOf = async ({ url }) => (await bare(url)).connection.safeguards!();
    expect(await safeguardsOf(server)).toMatchObject([{ on: true }]);
    expect(await safeguardsOf(bounded)).toMatchObject([
      { on: false, detail: expect.stringMatching(/grants 4000 ms.*maxSessionTimeout/) },
    ]);
  });

  test.for(['a', 'a:1,b:2/x/y', 'zookeeper://u:p@[::1]:2181/'])('accepts %s', (text) =>
    expect(() => new ZooKeeperLockStore(text)).not.toThrow(),
  );

  test.for([
    '',
    'etcd://u:hunter2@a',
    'u:hunter2@',
    'a:0',
    'a/x,b',
    'a/..',
    'a//x',
    'a/x y',
    undefined,
  ])('refuses a bad connect string without repeating it (%#)', (text: any) => {
    expect(() => new ZooKeeperLockStore(text)).toThrow(/^The ZooKeeper connect string(?!.*ter2)/);
  });
});
