import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { faultOnce, scene } from '../support/etcd-and-zookeeper.js';
import { startEtcd } from '../support/etcd.js';
import { startZooKeeper } from '../support/zookeeper.js';

const [etcd, zooKeeper] = await Promise.all([startEtcd(), startZooKeeper()]);
const STORES = [
  { name: 'etcd', server: etcd },
  { name: 'ZooKeeper', server: zooKeeper },
];

const newKeeper = () => randomBytes(18).toString('base64url');

/** Takes `key` and detaches it. */
async function detach({ connection, ticket, win }, keepFor = 60_000, terms = {}) {
  const [first, keeper] = [ticket('key', terms), newKeeper()];
  await win(first);
  expect(await connection.detach(first, keeper, keepFor)).toBe(true);
  return { first, keeper };
}

const ownerOf = async ({ connection }, { key }) =>
  (await connection.inspect(key))?.holders[0].owner;

describe.concurrent.for(STORES)('a detached hold on $name', ({ server }) => {
  const { url } = server;

  test('is beyond the reach of its earlier owners', async (context) => {
    const instance: any = await scene(context).bare(url);
    const { connection, ticket } = instance;
    const { first, keeper } = await detach(instance, 60_000, { holdAtLeast: 5000 });
    const second = ticket('key');
    const expectNoPowerOf = async (stale, owner) => {
      expect(await connection.renew(stale)).toBe(false);
      expect(await connection.detach(stale, newKeeper(), 1000)).toBe(false);
      expect(await connection.release(stale, 0)).toBe(false);
      expect(await connection.forceRelease(stale.key, stale.owner)).toBe(false);
      expect(await ownerOf(instance, stale)).toBe(owner);
    };
    await expectNoPowerOf(first, keeper);
    await connection.resume(keeper, second);
    await expectNoPowerOf(first, second.owner);
    const next = newKeeper();
    await connection.detach(second, next, 60_000);
    await expectNoPowerOf(second, next);
    expect(await connection.resume(keeper, ticket('key'))).toBe(false);
    expect(await connection.forceRelease(first.key, next)).toBe(true);
    expect(await connection.resume(next, ticket('key'))).toBe(false);
  });

  test('is released by its owner, through a connection that has never seen it', async (context) => {
    const { bare } = scene(context);
    const [instance, other]: any[] = [await bare(url), await bare(url)];
    const { first, keeper } = await detach(instance);
    expect(await other.connection.release({ ...first, owner: keeper }, 0)).toBe(true);
    const resumed = instance.ticket('key');
    await instance.connection.resume((await detach(instance)).keeper, resumed);
    expect(await other.connection.release(resumed, 0)).toBe(true);
    expect(await other.connection.inspect(first.key)).toBeNull();
  });

  test('goes to one of many, whether or not they share a transaction', async (context) => {
    const { bare } = scene(context);
    const instances: any[] = [await bare(url), await bare(url)];
    let { keeper } = await detach(instances[0]);
    for (const rivals of [[instances[0]], instances, [instances[1]], instances]) {
      const tries = rivals.flatMap(({ connection, ticket }) =>
        Array.from({ length: 6 }, () => ({ connection, mine: ticket('key') })),
      );
      const answers = await Promise.all(
        tries.map((one) => one.connection.resume(keeper, one.mine)),
      );
      const winners = tries.filter((_, index) => answers[index]);
      expect(winners).toHaveLength(1);
      const { connection, mine } = winners[0]!;
      expect(await connection.detach(mine, (keeper = newKeeper()), 60_000)).toBe(true);
    }
  });

  test('is handed over although the replies are lost', async (context) => {
    const { bare, proxy } = scene(context);
    const lossy = await proxy(server);
    const instance: any = await bare(lossy.url);
    const { connection, ticket, win } = instance;
    const [first, keeper, second] = [ticket('key'), newKeeper(), ticket('key')];
    await win(first);
    faultOnce(lossy, keeper, 'lose-reply');
    await expect(connection.detach(first, keeper, 60_000)).rejects.toThrow();
    expect(await connection.detach(first, keeper, 60_000)).toBe(true);
    faultOnce(lossy, second.owner, 'lose-reply');
    await expect(connection.resume(keeper, second)).rejects.toThrow();
    expect(await connection.resume(keeper, second)).toBeGreaterThan(0);
    expect(await connection.release(second, 0)).toBe(true);
    expect(await connection.inspect(first.key)).toBeNull();
  });

  test("is not freed by a ticket that does not know of its own detach's success", async (context) => {
    const { bare, proxy } = scene(context);
    const lossy = await proxy(server);
    const [unaware, other]: any[] = [await bare(lossy.url), await bare(url)];
    const [first, keeper, second] = [unaware.ticket('key'), newKeeper(), other.ticket('key')];
    await unaware.win(first);
    const behind = unaware.ticket('key');
    await unaware.connection.claim(behind, true);
    faultOnce(lossy, keeper, 'lose-reply');
    await expect(unaware.connection.detach(first, keeper, 60_000)).rejects.toThrow();
    await other.connection.resume(keeper, second);
    expect(await unaware.connection.renew(first)).toBe(false);
    expect(await unaware.connection.release(first, 0)).toBe(false);
    expect((await unaware.connection.claim(behind, true)).held).toBe(false);
    expect(await other.connection.renew(second)).toBeGreaterThan(0);
  });

  test('outlives its connection and its ttl, and then ends', async (context) => {
    const { app, bare } = scene(context);
    const [dead, next] = [await bare(url), await app(url)];
    const startedAt = performance.now();
    const { keeper } = await detach(dead, 4000, { ttl: 1000 });
    await dead.connection.close();
    await next.acquire('key');
    expect(performance.now() - startedAt).toBeGreaterThan(3995);
    const late: any = await bare(url);
    expect(await late.connection.resume(keeper, late.ticket('key'))).toBe(false);
  });

  test('once resumed, lasts while it is renewed and no longer', async (context) => {
    const { bare } = scene(context);
    const [instance, rival]: any[] = [await bare(url), await bare(url)];
    const { keeper } = await detach(instance, 600_000);
    const mine = instance.ticket('key', { ttl: 2000 });
    await instance.connection.resume(keeper, mine);
    const theirs = rival.ticket('key');
    for (const end = performance.now() + 4000; performance.now() < end; await sleep(100)) {
      expect(await instance.connection.renew(mine)).toBe(2000);
      expect((await rival.connection.claim(theirs, true)).held).toBe(false);
    }
    await rival.win(theirs);
    expect(await instance.connection.renew(mine)).toBe(false);
  });
});

test('on ZooKeeper, a hold that has ended stops none of those who find it together', async (context) => {
  const { bare } = scene(context);
  const instances: any[] = await Promise.all([1, 2, 3, 4].map(() => bare(zooKeeper.url)));
  for (let round = 0; round < 2; round++) {
    await detach(instances[0], 1);
    // To look whether it has ended would remove it.
    await sleep(1000);
    const readers = instances.map(({ ticket }) => ticket('key', { limit: Infinity }));
    const forAll = (call) =>
      Promise.all(instances.map(({ connection }, index) => call(connection, readers[index])));
    const answers = await forAll((connection, reader) => connection.claim(reader, false));
    expect(answers.map(({ held }) => held)).toEqual([true, true, true, true]);
    await forAll((connection, reader) => connection.release(reader, 0));
  }
});
