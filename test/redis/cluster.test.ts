import fc from 'fast-check';
import { Cluster, Redis } from 'ioredis';
import { expect, onTestFinished, test } from 'vitest';
import { openService } from '../support/app.js';
import { logged, loggedLike } from '../support/log.js';
import { until } from '../support/processes.js';
import { startCluster, storedFor } from '../support/redis.js';

const cluster = await startCluster();
const open = (options = {}) =>
  openService({ redis: new Cluster(cluster.nodes, { lazyConnect: true }), ...options });

async function homeOf(key) {
  for (const server of cluster.servers)
    if (await server.call('exists', key).catch(() => 0)) return server;
  throw new Error(`no node has ${key}`);
}

test('an instance that joins a Cluster after its roll calls never looks like an absentee', async () => {
  const prefix = 'joining:';
  const lockEverywhere = () => open({ prefix }).withLock('a b c d e f g h'.split(' '), () => {});
  await lockEverywhere();
  const listener = new Redis(cluster.servers[0]!.url);
  onTestFinished(() => listener.disconnect());
  const [answered, unanswered] = [new Set(), [] as string[]];
  listener.on('message', (_, news) => {
    const { home, changes = [] } = JSON.parse(news);
    for (const [name, , , { epoch }] of changes) {
      if (epoch === '') unanswered.push(name);
      else if (epoch) answered.add(home);
    }
  });
  await listener.subscribe(`${prefix}\0roster:0`);
  // The newcomer is then active on two nodes before it has read the third one's roster.
  await cluster.servers[2]!.call('client', 'pause', 300, 'write');
  await lockEverywhere();
  await until('it is on every roster', () => answered.size === 3);
  expect(unanswered).toEqual([]);
});

test.for(['lock:', '{locks}:', 'lo{ck:', 'lo}ck:'])(
  'any braces work under the prefix %s',
  async (prefix) => {
    const locks = open({ prefix });
    const key = fc.string({
      unit: fc.constantFrom('{', '}', 'a', '7', '\0', 'é'),
      minLength: 1,
      maxLength: 6,
    });
    const property = fc.asyncProperty(
      fc.array(key, { minLength: 1 }),
      fc.boolean(),
      (keys, shared) =>
        locks.withLock(keys, async () => (await locks.tryAcquire(keys[0]!)) === null, { shared }),
    );
    await fc.assert(property, { seed: 1, numRuns: 150 });
    expect(logged).toEqual([]);
    for (const server of cluster.servers) expect(await storedFor(server)).toEqual([]);
  },
);

test('nothing is left in any slot once holdAtLeast has passed', async () => {
  const locks = open();
  const keep = (key) => locks.withLock(`kept:${key}`, () => {}, { holdAtLeast: 1000 });
  await Promise.all(Array.from({ length: 50 }, (_, key) => keep(key)));
  const stored = async () => (await Promise.all(cluster.servers.map(storedFor))).flat();
  await until('the records are gone', async () => (await stored()).length === 0);
});

test('a lock and its waiter survive the move of their slot', async () => {
  const [one, other] = [open({ ttl: 3000 }), open({ ttl: 3000 })];
  const holder = await one.acquire('moved');
  const next = other.acquire('moved', { wait: '30s' });
  await until('it waits', async () => (await one.inspect('moved'))?.waiting);
  const source = await homeOf('lock:moved');
  const target = cluster.servers.find((server) => server !== source)!;
  const slot = await source.call('cluster', 'keyslot', 'lock:moved');
  const [from, to] = await Promise.all(
    [source, target].map((server) => server.call('cluster', 'myid')),
  );
  await target.call('cluster', 'setslot', slot, 'importing', from);
  await source.call('cluster', 'setslot', slot, 'migrating', to);
  await source.call('config', 'resetstat');
  for (const [index, key] of (await source.call('cluster', 'getkeysinslot', slot, 10)).entries()) {
    await source.call('migrate', '127.0.0.1', target.port, key, 0, 5000);
    if (index > 0) continue;
    await until('a request meets the half-moved slot', async () =>
      /ASK|TRYAGAIN/.test(await source.call('info', 'errorstats')),
    );
  }
  for (const server of [target, source]) await server.call('cluster', 'setslot', slot, 'node', to);
  expect(await one.tryAcquire('moved', { wait: 3500 })).toBeNull();
  await holder.release();
  expect((await next).fencingToken).toBeGreaterThan(holder.fencingToken);
});

test('a holder follows its keys to a node that does not serve their slot yet', async () => {
  const holder = await open({ ttl: 1500 }).acquire('early');
  const source = await homeOf('lock:early');
  const target = cluster.servers.find((server) => server !== source)!;
  const slot = await source.call('cluster', 'keyslot', 'lock:early');
  const [from, to] = await Promise.all([source, target].map((one) => one.call('cluster', 'myid')));
  await target.call('cluster', 'setslot', slot, 'importing', from);
  await source.call('cluster', 'setslot', slot, 'migrating', to);
  const keys = await source.call('cluster', 'getkeysinslot', slot, 10);
  await source.call('migrate', '127.0.0.1', target.port, '', 0, 5000, 'keys', ...keys);
  await until('it has renewed there for longer than its ttl', async () =>
    /cmdstat_asking:calls=([4-9]|\d\d)/.test(await target.call('info', 'commandstats')),
  );
  await holder.release();
  for (const server of [target, source]) await server.call('cluster', 'setslot', slot, 'node', to);
});

test('one node given as a URL is named as the cause', async () => {
  const locks = openService({ redis: cluster.servers[0]!.url });
  await expect(locks.acquire('k')).rejects.toThrow('pass an ioredis Cluster');
});

test('locks go on without a dead replica, on the word of the other primaries', async () => {
  const own = await startCluster();
  const locks = openService({ redis: new Cluster(own.nodes, { lazyConnect: true }) });
  const replica = await own.addReplica(own.servers[2]);
  const holder = await locks.acquire('k');
  await until('the replica confirms', async () => {
    await locks.withLock('{lock:k}', () => {});
    return (await own.servers[2]!.call('info', 'commandstats')).includes('cmdstat_wait');
  });
  await replica.stop();
  expect(await locks.withLock('{lock:k}', () => 'ran')).toBe('ran');
  expect(loggedLike(/has a replica that does not confirm/)).toHaveLength(1);
  await holder.release();
  await Promise.all(own.servers.map((server) => server.stop()));
});

test('a lock outlives the death of its primary', async () => {
  const first = open();
  const home = await first.withLock('k', () => homeOf('lock:k'));
  await cluster.addReplica(home);
  for (const server of cluster.servers)
    await until('all know the replica', async () =>
      /slave/.test(await server.call('cluster', 'nodes')),
    );
  const [one, other] = [open(), open()];
  const holder = await one.acquire('k');
  await home.stop();
  const next = other.acquire('k', { wait: '40s' });
  await until('it waits', async () => (await one.inspect('k').catch(() => null))?.waiting);
  await holder.release();
  expect((await next).fencingToken).toBeGreaterThan(holder.fencingToken);
});
