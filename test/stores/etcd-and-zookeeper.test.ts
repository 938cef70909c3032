import { Etcd3 } from 'etcd3';
import zookeeper from 'node-zookeeper-client';
import { afterAll, describe, expect, test } from 'vitest';
import { createLockService } from '../../lib/testing.js';
import { storeFromUrl } from '../../lib/url.js';
import { aborted } from '../support/app.js';
import { faultOnce, scene } from '../support/etcd-and-zookeeper.js';
import { startEtcd } from '../support/etcd.js';
import { startInstance } from '../support/instances.js';
import { until } from '../support/processes.js';
import { startZooKeeper } from '../support/zookeeper.js';

const [etcd, keeper] = await Promise.all([startEtcd(), startZooKeeper()]);
const etcdClient = new Etcd3({ hosts: `127.0.0.1:${etcd.port}` });
const keeperClient = zookeeper.createClient(`127.0.0.1:${keeper.port}`);
keeperClient.connect();
afterAll(() => [etcdClient, keeperClient].forEach((client) => client.close()));

const STORES = [
  {
    name: 'etcd',
    server: etcd,
    stored: (prefix) => etcdClient.getAll().prefix(prefix).keys(),
  },
  {
    name: 'ZooKeeper',
    server: keeper,
    stored: (prefix) =>
      new Promise<string[]>((resolve) =>
        keeperClient.getChildren(`/${prefix}queues`, (_, names) => resolve(names)),
      ),
  },
];

const waitingIs = (app, count) =>
  until(`${count} wait`, async () => (await app.inspect('key'))?.waiting === count);

describe.concurrent.for(STORES)('$name', ({ server, stored }) => {
  const { url } = server;

  test('a ticket that is not renewed ends, while its neighbour is kept', async (context) => {
    const { bare } = scene(context);
    const [{ connection, ticket, win }, rival] = [await bare(url), await bare(url)];
    const [kept, dropped] = [ticket('kept', { ttl: 1000 }), ticket('dropped', { ttl: 1000 })];
    await Promise.all([win(kept), win(dropped)]);
    await until('the key is free', async () => {
      expect(await connection.renew(kept)).toBeTruthy();
      return (await rival.connection.claim(rival.ticket('dropped'), false)).held;
    });
    expect(await connection.renew(dropped)).toBe(false);
  });

  test('a claim whose reply was lost leaves no orphan to wait behind', async (context) => {
    const { app, proxy, prefix } = scene(context);
    const link = await proxy(server);
    const [locks, other] = [await app(link.url), await app(url)];
    const options = { ttl: '5m', wait: '4s', label: 'Lost.reply' };
    const onFreeKey = faultOnce(link, options.label, 'lose-reply');
    await (await locks.acquire('key', options)).release();
    const holder = await other.acquire('key');
    const onTakenKey = faultOnce(link, options.label, 'lose-reply');
    const next = locks.acquire('key', options);
    await until('the reply is lost', () => onTakenKey.struck);
    await holder.release();
    await (await next).release();
    expect(onFreeKey.struck).toBe(true);
    expect(await stored(prefix)).toEqual([]);
  });

  test.for(['lose-reply', 'cut'])(
    'a release that fails (%s) is no loss',
    async (fault, context) => {
      const { app, proxy } = scene(context);
      const link = await proxy(server);
      const [locks, other] = [await app(link.url), await app(url)];
      const lock = await locks.acquire('key', { ttl: '5m' });
      const state = faultOnce(link, lock.tickets[0]!.owner, fault);
      await lock.release();
      expect(state.struck).toBe(true);
      await other.acquire('key');
    },
  );

  test('a holder keeps its lock, and a waiter its wake-up, over a cut', async (context) => {
    const { app, proxy } = scene(context);
    const link = await proxy(server);
    const [holder, waiter] = [await app(link.url), await app(link.url)];
    const lock = await holder.acquire('key', { ttl: '5m' });
    const next = waiter.acquire('key', { ttl: '5m' });
    await waitingIs(holder, 1);
    link.cut();
    await until('it has reconnected', () =>
      holder.ping().then(
        () => true,
        () => false,
      ),
    );
    await lock.release();
    const releasedAt = performance.now();
    await next;
    expect(performance.now() - releasedAt).toBeLessThan(3000);
  });

  test('a ticket that is broken before its claim is answered joins again', async (context) => {
    const { bare, proxy } = scene(context);
    const link = await proxy(server);
    const [{ connection, ticket, win }, other] = [await bare(link.url), await bare(url)];
    await win(ticket('key', { limit: 2 }));
    const mine = ticket('key', { limit: 2 });
    faultOnce(link, mine.owner, 'stall-reply');
    const answer = connection.claim(mine, false);
    await until('it is broken', () => other.connection.forceRelease(mine.key, mine.owner));
    link.heal();
    expect(await answer).toMatchObject({ held: true });
  });

  test('a claim that is repeated before its answer shares it, less the delay', async (context) => {
    const { bare, proxy } = scene(context);
    const link = await proxy(server);
    const { connection, ticket, win } = await bare(link.url);
    await win(ticket('other'));
    const mine = ticket('key');
    const sent = faultOnce(link, mine.owner, 'stall-reply');
    const first = connection.claim(mine, true);
    await until('it is sent', () => sent.struck);
    const second = connection.claim(mine, true);
    link.heal();
    const [early, late]: any[] = await Promise.all([first, second]);
    expect(late.validFor).toBeLessThan(early.validFor);
  });

  test('a claim of several steps has its whole lease after the last one', async (context) => {
    const { bare, proxy } = scene(context);
    const link = await proxy(server);
    const { connection, ticket, win } = await bare(link.url);
    const terms = { limit: 2, ttl: 20_000, holdAtLeast: 1 };
    await win(ticket('key', terms));
    const mine = ticket('key', terms);
    const sent = faultOnce(link, mine.owner, 'stall-reply');
    const calledAt = performance.now();
    const answer = connection.claim(mine, true);
    const underWayAt = performance.now();
    await until('it is sent', () => sent.struck);
    const stalledFor = performance.now() - underWayAt;
    link.heal();
    const { validFor }: any = await answer;
    const took = performance.now() - calledAt;
    const lease = Number(await connection.renew(mine));
    expect(validFor).toBeGreaterThan(lease + stalledFor);
    expect(validFor).toBeLessThan(lease + took);
  });

  test('fair callers of one tick keep their order, and their tokens grow', async (context) => {
    const { app, prefix } = scene(context);
    const apps = [await app(url), await app(url)];
    const entered: number[][] = [[], []];
    let lastToken = 0;
    const calls = Array.from({ length: 300 }, (_, index) =>
      apps[index % 2]!.withLock(
        'key',
        ({ fencingToken }) => {
          expect(fencingToken).toBeGreaterThanOrEqual(lastToken + 16);
          lastToken = fencingToken;
          entered[index % 2]!.push(index);
        },
        { fair: true, ttl: '5m', wait: '50s' },
      ),
    );
    await Promise.all(calls);
    for (const order of entered) expect(order).toEqual(order.toSorted((a, b) => a - b));
    expect(await stored(prefix)).toEqual([]);
  });

  test('readers behind a writer are woken, whoever stands between', async (context) => {
    const { app } = scene(context);
    const apps = [await app(url), await app(url), await app(url)];
    const writer = await apps[0]!.acquire('key');
    const readers: Promise<unknown>[] = [];
    for (const reader of apps.slice(1)) {
      readers.push(reader.acquire('key', { shared: true, ttl: '5m' }));
      await waitingIs(apps[0], readers.length);
    }
    await writer.release();
    const releasedAt = performance.now();
    await Promise.all(readers);
    expect(performance.now() - releasedAt).toBeLessThan(3000);
  });

  test('a broken lock does not fail the others in its batch', async (context) => {
    const { connection, ticket, win } = await scene(context).bare(url);
    const tickets = Array.from({ length: 40 }, (_, index) => ticket(`key:${index}`));
    await Promise.all(tickets.map(win));
    await connection.forceRelease(tickets[7]!.key, tickets[7]!.owner);
    const expected = tickets.map((_, index) => index !== 7);
    const renewed = await Promise.all(tickets.map((one) => connection.renew(one)));
    expect(renewed.map(Boolean)).toEqual(expected);
    expect(await Promise.all(tickets.map((one) => connection.release(one, 0)))).toEqual(expected);
  });

  test('keys that differ only in what encodes them are different locks', async (context) => {
    const { app, prefix } = scene(context);
    const locks = await app(url);
    const keys = [
      '\0',
      '\x01',
      '\x010',
      '\x011',
      '\x01\0',
      '%2E',
      '.',
      '%3A',
      ':',
      '\0'.repeat(1024),
    ];
    const held = await Promise.all(keys.map((key) => locks.acquire(key, { wait: 0 })));
    const listed: string[] = [];
    for await (const { key } of locks.list()) listed.push(key);
    expect(listed.sort()).toEqual(keys.sort());
    await Promise.all(held.map((lock) => lock.release()));
    expect(await stored(prefix)).toEqual([]);
  });

  test('list gives each key once, even one whose queue spans pages', async (context) => {
    const { bare, prefix } = scene(context);
    const { connection, ticket } = await bare(url);
    const keys = [...Array.from({ length: 900 }, (_, index) => `a${index}`), 'c'];
    const tickets = [...keys, ...Array(200).fill('b')].map((key) => ticket(key));
    await Promise.all(tickets.map((one) => connection.claim(one, true)));
    const pages: any[] = [];
    for await (const page of connection.list(prefix)) pages.push(page);
    expect(pages.length).toBeGreaterThan(1);
    expect(pages.flat().length).toBe(902);
    expect(pages.flat().find(({ key }) => key === `${prefix}b`).waiting).toBe(199);
  });

  test('nothing is left once holdAtLeast has passed', async (context) => {
    const { app, prefix } = scene(context);
    await (await app(url)).withLock('key', () => {}, { holdAtLeast: 1000 });
    expect(await stored(prefix)).toHaveLength(1);
    await until('nothing is stored', async () => (await stored(prefix)).length === 0);
  });

  test('an application starts while the server is down, and recovers', async (context) => {
    const { proxy, prefix } = scene(context);
    const link = await proxy(server);
    link.cut(true);
    const locks = createLockService({ store: await storeFromUrl(link.url), prefix });
    context.onTestFinished(() => locks.close());
    await expect(locks.acquire('key', { wait: 300 })).rejects.toMatchObject({
      name: 'LockUnavailableError',
      message: expect.stringContaining(`127.0.0.1:${link.port}`),
    });
    link.heal();
    await (await locks.acquire('key')).release();
  });

  test('a server that is down is passed over, even by a call that does not wait', async (context) => {
    const { proxy, prefix } = scene(context);
    const dead = await proxy(server);
    dead.cut(true);
    const store = await storeFromUrl(`${dead.url},127.0.0.1:${server.port}`);
    for (let round = 0; round < 8; round++) {
      const locks = createLockService({ store, prefix, storeTimeout: '10s' });
      await locks.withLock('key', () => {}, { wait: 0 }).finally(() => locks.close());
    }
  });

  test.for(['before', 'after'])(
    'a process ends when its application closes, with the server silent %s it connects',
    async (when, context) => {
      const { proxy, prefix } = scene(context);
      const link = await proxy(server);
      if (when === 'before') link.silence();
      const options = { url: link.url, prefix, shutdownGrace: 0, storeTimeout: 1000 };
      const holder = await startInstance(options);
      holder.send({ hold: 'key', options: { wait: when === 'after' ? '20s' : 0 } });
      if (when === 'after') {
        await holder.report('entered');
        link.silence();
        holder.send({ finish: true });
      }
      await holder.report(when === 'after' ? 'resolved' : 'rejected');
      holder.child.disconnect();
      await until('it exits', () => holder.child.exitCode !== null);
      expect(holder.child.exitCode).toBe(0);
    },
  );

  test('close ends a call to a silent server at once', async (context) => {
    const { bare, proxy } = scene(context);
    const link = await proxy(server);
    const { connection } = await bare(link.url);
    link.silence();
    const sent = faultOnce(link, 'lock:', undefined);
    const ping = connection.ping().catch(() => performance.now());
    await until('it is sent', () => sent.struck);
    const closedAt = performance.now();
    await connection.close();
    expect((await ping)! - closedAt).toBeLessThan(2500);
  });

  test('cut off for too long, a holder is told and a waiter joins again', async (context) => {
    const { app, proxy } = scene(context);
    const link = await proxy(server);
    const [locks, other] = [await app(link.url), await app(url)];
    const lock = await locks.acquire('key', { ttl: 1000 });
    const waiter = locks.acquire('key', { ttl: 1000, fair: true });
    await waitingIs(other, 1);
    link.cut(true);
    const successor = await other.acquire('key');
    await aborted(lock.signal);
    link.heal();
    await expect(lock.release()).rejects.toMatchObject({ name: 'LockLostError' });
    await successor.release();
    expect((await waiter).fencingToken).toBeGreaterThan(successor.fencingToken);
  });
});
