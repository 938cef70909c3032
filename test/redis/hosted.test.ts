import { Cluster } from 'ioredis';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { RedisLockStore } from '../../lib/index.js';
import { Session } from '../../lib/stores/redis/primary/session.js';
import { conformanceCases } from '../stores/cases/conformance-cases.js';
import { openService } from '../support/app.js';
import { logged, loggedLike } from '../support/log.js';
import { freePort, until } from '../support/processes.js';
import { startProxy } from '../support/proxy.js';
import { startRedis, startReplica, storedFor } from '../support/redis.js';

/** A Cluster of one node answers as a sharded service behind one address does. */
async function startSharded() {
  const ports = ['--cluster-port', `${await freePort()}`, '--cluster-announce-ip', '127.0.0.1'];
  const server = await startRedis(['--cluster-enabled', 'yes', ...ports]);
  await server.call('cluster', 'addslotsrange', 0, 16383);
  await until('it serves', async () => /state:ok/.test(await server.call('cluster', 'info')));
  return server;
}

async function startRestricted(...rules) {
  const user = ['--user', 'shop', 'on', '>password', '~*', '&*', '+@all', ...rules];
  const server = await startRedis(user);
  return { ...server, url: `redis://shop:password@127.0.0.1:${server.port}` };
}

/** Until the test ends, the store sees `INFO` without the lines that a service leaves out. */
function hideFromInfo(lines, replacement = '') {
  const readInfo = Reflect.get(Session.prototype, 'readInfo');
  const spy = vi.spyOn(Session.prototype as any, 'readInfo');
  spy.mockImplementation(async function (this: any, ...args: any[]) {
    return (await readInfo.apply(this, args)).replace(lines, replacement);
  });
  onTestFinished(() => spy.mockRestore());
}

async function safeguardsOf(source, options?) {
  const quiet = { nudge() {}, warn() {}, log() {} };
  const context = { prefix: 'lock:', instanceId: 'instance-one', ttl: 30_000, timeout: 5000 };
  const connection = new RedisLockStore(source, options).open({ ...context, ...quiet });
  onTestFinished(() => connection.close());
  return connection.safeguards!();
}

const thoseOff = (safeguards) =>
  Object.fromEntries(safeguards.filter(({ on }) => !on).map(({ name, detail }) => [name, detail]));

describe('a sharded service behind one address', async () => {
  const server = await startSharded();

  // Those that list would ask each of 16,384 slots many times, as they do in the Cluster's run.
  conformanceCases(
    () => new RedisLockStore(server.url),
    (name) => !/list|byte|prefixes/.test(name),
  );

  test('works with the default prefix, lists, and excludes a Cluster client', async () => {
    const byUrl = openService({ redis: server.url });
    const nodes = [{ host: '127.0.0.1', port: server.port }];
    const byCluster = openService({ redis: new Cluster(nodes, { lazyConnect: true }) });
    const lock = await byUrl.acquire(['a', '{b}c']);
    expect([await byCluster.tryAcquire('a'), await byCluster.tryAcquire('{b}c')]).toEqual([
      null,
      null,
    ]);
    const listed = new Set();
    for await (const { key } of openService({ redis: server.url }).list()) listed.add(key);
    expect(listed).toEqual(new Set(['a', '{b}c']));
    await server.call('flushall');
    expect(await byCluster.tryAcquire('a', { wait: 3000 })).toBeNull();
    await lock.release();
    expect(await storedFor(server)).toEqual([]);
  });
});

test('where PUBLISH fails in scripts, waiters poll, and one line says so', async () => {
  const { url } = await startRestricted('-publish');
  const [one, other] = [openService({ redis: url }), openService({ redis: url })];
  const holder = await one.acquire('k');
  await other.ping();
  // A waiter that counts on a wake-up asks again only after 2 s.
  const entered = other.withLock('k', () => 'entered', { wait: 1800 });
  await until('it waits', async () => (await one.inspect('k'))?.waiting);
  await holder.release();
  expect(await entered).toBe('entered');
  expect(logged).toEqual([1, 2].map(() => expect.stringMatching(/pub\/sub.*waiters poll/)));
});

test('where INFO hides the replicas, one line says what is not covered', async () => {
  hideFromInfo(/^(role|connected_slaves|slave\d+):.*$/gm);
  const { url } = await startRedis();
  expect(await openService({ redis: url }).withLock('k', () => 'ran')).toBe('ran');
  expect(logged).toEqual([expect.stringMatching(/does not list its replicas.*failover/)]);
  expect(thoseOff(await safeguardsOf(url))).toEqual({
    'replica confirmation': expect.stringContaining('Set the option replicas'),
  });
});

describe('where INFO lists a placeholder for the replicas', () => {
  const placeholder =
    'connected_slaves:1\r\nslave0:ip=replica,port=1,state=online,offset=0,lag=0\r\n';
  const showPlaceholder = () =>
    hideFromInfo(/^connected_slaves:.*\r\n(slave.*\r\n)*/m, placeholder);

  test('WAIT shows that they confirm, and then no lock is granted without them', async () => {
    const primary = await startRedis();
    const replication = await startProxy(primary.port);
    await startReplica(primary, replication.port);
    showPlaceholder();
    const locks = openService({ redis: primary.url });
    // A busy machine can make the first probe time out.
    await until('doctor is content', async () =>
      (await safeguardsOf(primary.url)).every(({ on }) => on),
    );
    await until('they confirm', async () => {
      await locks.withLock('k', () => {});
      await primary.call('config', 'resetstat');
      await locks.withLock('k', () => {});
      return (await primary.call('info', 'commandstats')).includes('cmdstat_wait');
    });
    replication.silence();
    await expect(locks.tryAcquire('k')).rejects.toThrow('only 0 of 1 replicas confirmed');
  });

  test('if none confirms, locks go on, and the log and the safeguards say so', async () => {
    showPlaceholder();
    const server = await startRedis();
    const locks = openService({ redis: server.url });
    for (let call = 0; call < 20; call++) await locks.withLock('k', () => {});
    expect(await server.call('info', 'commandstats')).toMatch(/cmdstat_wait:calls=[123],/);
    expect(logged).toEqual([expect.stringMatching(/replica that confirms no WAIT.*failover/)]);
    expect(thoseOff(await safeguardsOf(server.url))).toEqual({
      'replica confirmation': expect.stringContaining('none confirms a WAIT'),
    });
  });
});

test('with no run_id, a restart from an old snapshot is noticed by its token', async () => {
  hideFromInfo(/^run_id:.*$/gm);
  const server = await startRedis();
  const [one, other] = [openService({ redis: server.url }), openService({ redis: server.url })];
  await Promise.all([one.ping(), other.ping()]);
  await server.call('save');
  const lock = await one.acquire('k');
  expect(await other.tryAcquire('k')).toBeNull();
  await server.restart();
  await other.withLock('free', () => {});
  expect(await other.tryAcquire('k')).toBeNull();
  await lock.release();
  expect(loggedLike(/Recovery .* has ended/)).not.toEqual([]);
});

test('locks outlive the eviction of the records hash', async () => {
  const server = await startRedis();
  const [one, other] = [openService({ redis: server.url }), openService({ redis: server.url })];
  const held = [
    await one.acquire('plain'),
    await one.acquire('seats', { permits: 2 }),
    await other.acquire('seats', { permits: 2 }),
  ];
  await server.call('del', 'lock:\0records', 'lock:plain');
  expect(await other.tryAcquire('plain', { wait: 1500 })).toBeNull();
  expect(await other.tryAcquire('seats', { permits: 2 })).toBeNull();
  for (const lock of held) await lock.release();
  expect(await storedFor(server)).toEqual([]);
});

test('a receipt that has been used stays used when a snapshot brings its hold back', async () => {
  const server = await startRedis();
  const [one, other] = [openService({ redis: server.url }), openService({ redis: server.url })];
  const receipt = await (await one.acquire('k')).detach('1h');
  await server.call('save');
  await one.close();
  await (await other.resume(receipt))!.release();
  await server.restart();
  await other.withLock('free', () => {});
  expect(await other.resume(receipt)).toBeNull();
});

describe('safeguards', () => {
  test('are all on for a primary with a replica', async () => {
    const primary = await startRedis();
    await startReplica(primary);
    const names = ['recovery', 'replica confirmation', 'eviction', 'wake-ups', 'clock'];
    expect(await safeguardsOf(primary.url)).toMatchObject(
      names.map((name) => ({ name, on: true })),
    );
    expect(thoseOff(await safeguardsOf(primary.url, { replicas: 0 }))).toEqual({
      'replica confirmation': expect.stringContaining('Leave it out'),
    });
  });

  test.for([
    ['-publish', { recovery: '+publish', 'wake-ups': 'PUBLISH in scripts' }],
    ['-subscribe', { recovery: '+subscribe', 'wake-ups': 'refuses SUBSCRIBE' }],
    ['-wait', { 'replica confirmation': '+wait' }],
    ['-info', { recovery: '+info', 'replica confirmation': '+info', eviction: 'maxmemory-policy' }],
  ] as const)('name what %s gives up, and the remedy', async ([rule, remedies]) => {
    const server = await startRestricted(rule);
    if (rule === '-wait') await startReplica(server);
    const expected = Object.entries(remedies).map(([name, text]) => [
      name,
      expect.stringContaining(text),
    ]);
    expect(thoseOff(await safeguardsOf(server.url))).toEqual(Object.fromEntries(expected));
  });

  test('name an allkeys policy, and a clock that is off', async () => {
    const server = await startRedis(['--maxmemory', '1gb', '--maxmemory-policy', 'allkeys-lru']);
    vi.useFakeTimers({ toFake: ['Date'], now: Date.now() + 60_000, shouldAdvanceTime: true });
    onTestFinished(() => void vi.useRealTimers());
    expect(thoseOff(await safeguardsOf(server.url))).toEqual({
      eviction: expect.stringContaining('allkeys-lru'),
      clock: expect.stringContaining('NTP'),
    });
  });
});
