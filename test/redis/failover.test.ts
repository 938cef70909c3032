import { setImmediate as nextTurn } from 'node:timers/promises';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { RedisLockStore } from '../../lib/index.js';
import { openService } from '../support/app.js';
import { loggedLike } from '../support/log.js';
import { freePort, until } from '../support/processes.js';
import { startProxy } from '../support/proxy.js';
import { startRedis, startReplica, startSentinelGroup } from '../support/redis.js';

/** A primary whose replication can stall, behind an address that can move to the replica. */
async function replicated() {
  const primary = await startRedis();
  const replication = await startProxy(primary.port);
  const replica = await startReplica(primary, replication.port);
  const address = await startProxy(primary.port);
  const locks = openService({ redis: `redis://127.0.0.1:${address.port}`, ttl: 3000 });
  await locks.ping();
  const promote = () => replica.call('replicaof', 'no', 'one');
  return { primary, replication, replica, address, locks, promote };
}

describe.for([
  ['follows', true],
  ['stays on the old primary', false],
] as const)('replication stalls, the replica is promoted, and the instance %s', ([, follows]) => {
  async function failOver({ promote, address, replica }) {
    await promote();
    if (!follows) return;
    address.targetPort = replica.port;
    address.cut();
  }

  test('a lock that was asked for meanwhile has one holder', async () => {
    const group = await replicated();
    group.replication.silence();
    const first = group.locks.acquire('k', { wait: 2000 }).catch(() => undefined);
    await until('the primary has it', () => group.primary.call('exists', 'lock:k'));
    await failOver(group);
    const second = await openService({ redis: group.replica.url }).tryAcquire('k');
    expect([(await first)?.held, second?.held].filter(Boolean)).toHaveLength(1);
  });

  test('a lock from before is kept or its holder is told first', async () => {
    const group = await replicated();
    const first = await group.locks.acquire('k');
    group.replication.silence();
    await failOver(group);
    const second = await openService({ redis: group.replica.url, ttl: 1000 }).tryAcquire('k', {
      wait: 4500,
    });
    expect([first.held, second !== null]).toEqual([follows, !follows]);
    if (second) expect(second.fencingToken).toBeGreaterThan(first.fencingToken);
  });
});

test('locks go on by themselves after the only replica has died', async () => {
  const { replica, locks } = await replicated();
  await replica.stop();
  // Each of these batches would block the connection with a WAIT of its own.
  for (let call = 0; call < 100; call++) {
    locks.tryAcquire(`other:${call}`).catch(() => {});
    await nextTurn();
  }
  expect(await locks.withLock('k', () => 'ran', { wait: '20s' })).toBe('ran');
});

test('a minute after a replica has been replaced, nobody asks who the primary is any more', async () => {
  const primary = await startRedis();
  const [old] = [await startReplica(primary), await startReplica(primary)];
  const [realNow, clock] = [performance.now.bind(performance), { ahead: 0 }];
  const spy = vi.spyOn(performance, 'now').mockImplementation(() => realNow() + clock.ahead);
  onTestFinished(() => spy.mockRestore());
  const locks = openService({ redis: primary.url });
  const lockUntil = (what, isSo) =>
    until(what, async () => (await locks.withLock('k', () => {}), isSo()));
  const connections = async () =>
    Number(/total_connections_received:(\d+)/.exec(await primary.call('info', 'stats'))![1]);
  await locks.withLock('k', () => {});
  await old!.stop();
  await lockUntil('it goes on', () => loggedLike(/go on with 1 confirming/).length > 0);
  expect(loggedLike(/all its replicas confirm/)).toEqual([]);

  clock.ahead = 61_000;
  await lockUntil('it is whole', () => loggedLike(/all its replicas confirm/).length > 0);
  const [before, end] = [await connections(), realNow() + 2500];
  await lockUntil('time has passed', () => realNow() > end);
  // One is the count's own, and one may have been on its way.
  expect((await connections()) - before).toBeLessThanOrEqual(2);
});

test('a demanded number of replicas is needed for every grant', async () => {
  const primary = await startRedis();
  const store = new RedisLockStore(primary.url, { replicas: 1 });
  const locks = openService({ store });
  await expect(locks.tryAcquire('k')).rejects.toThrow('only 0 of 1 replicas confirmed');
  await startReplica(primary);
  expect((await locks.acquire('k')).held).toBe(true);
});

test('a replica given as the server is named as the cause', async () => {
  const replica = await startReplica(await startRedis());
  await expect(openService({ redis: replica.url }).tryAcquire('k')).rejects.toThrow('is a replica');
});

describe('Sentinel', () => {
  test.for([
    ['a forced failover', (group) => until('it starts', () => group.failover().catch(() => false))],
    ['the death of the primary', (group) => group.servers[0].stop()],
  ] as const)('a lock outlives %s, and tokens grow', async ([, fault]) => {
    const group = await startSentinelGroup();
    const [one, other] = [
      openService({ redis: group.options }),
      openService({ redis: group.options, ttl: 1000 }),
    ];
    const first = await one.acquire('k');
    await fault(group);
    await until('the replica is primary', async () => (await group.primary()) === group.servers[1]);
    await until('the instance has followed', async () => {
      const probe = await other.tryAcquire('probe').catch(() => null);
      const hasFollowed =
        probe && (await group.servers[1]!.call('info', 'commandstats')).includes('cmdstat_eval');
      await probe?.release().catch(() => {});
      return hasFollowed;
    });
    const next = other.acquire('k', { wait: '30s' });
    await until('it waits', async () => (await one.inspect('k').catch(() => null))?.waiting);
    await first.release();
    expect((await next).fencingToken).toBeGreaterThan(first.fencingToken);
  });

  test('dead and silent Sentinels at the front of the list are passed over', async () => {
    const group = await startSentinelGroup();
    const silent = await startProxy(group.sentinels[0]!.port);
    silent.silence();
    const front = [await freePort(), silent.port].map((port) => ({ host: '127.0.0.1', port }));
    const sentinels = [...front, ...group.options.sentinels];
    const locks = openService({ redis: { ...group.options, sentinels } });
    expect(await locks.withLock('k', () => 'ran')).toBe('ran');
  });
});
