import { setTimeout as sleep } from 'node:timers/promises';
import { describe, test } from 'vitest';
import { scene } from '../../support/etcd-and-zookeeper.js';
import { until } from '../../support/processes.js';
import { importReleased, RELEASES } from '../../support/released.js';

/** An application of an earlier release, which is closed when the test ends. */
export async function releasedApp(release, url, prefix, { onTestFinished }) {
  const { createLockService } = await importReleased(release, 'testing');
  const store = await (await importReleased(release, 'url')).storeFromUrl(url);
  const options = { prefix, shutdownGrace: 0, storeTimeout: '10s', wait: '30s' };
  const locks = createLockService({ store, ...options });
  onTestFinished(() => locks.close());
  return locks;
}

/** A rolling deploy from each earlier release, for a store that keeps its queues on `server`. */
export function deployCases({ url }) {
  async function pair(release, context) {
    const { app, prefix } = scene(context);
    return [await releasedApp(release, url, prefix, context), await app(url)];
  }
  const waitingIs = (app, count) =>
    until(`${count} wait`, async () => (await app.inspect('key'))?.waiting === count);

  describe.concurrent.for(RELEASES)('beside release %s', (release) => {
    test('callers of both never overlap, and their tokens grow', async (context) => {
      const apps = await pair(release, context);
      let [inside, lastToken] = [0, 0];
      const work = async ({ fencingToken }) => {
        context.expect([++inside, fencingToken > lastToken]).toEqual([1, true]);
        lastToken = fencingToken;
        await sleep(1);
        inside--;
      };
      const callers = [...apps, ...apps, ...apps].map(async (locks) => {
        for (let round = 0; round < 15; round++) await locks.withLock('key', work, { fair: true });
      });
      await Promise.all(callers);
    });

    test('each respects the readers, permits and holdAtLeast of the other', async (context) => {
      const [old, current] = await pair(release, context);
      for (const [index, [one, other]] of [
        [old, current],
        [current, old],
      ].entries()) {
        const [read, pool, kept] = ['read', 'pool', 'kept'].map((name) => `${name}:${index}`);
        await one.acquire(read, { shared: true });
        await other.acquire(read, { shared: true });
        await one.acquire(pool, { permits: 2 });
        await other.acquire(pool, { permits: 2 });
        await one.withLock(kept, () => {}, { holdAtLeast: '1m' });
        context.expect(await other.tryAcquire(read)).toBeNull();
        context.expect(await one.tryAcquire(pool, { permits: 2 })).toBeNull();
        context.expect(await other.tryAcquire(kept)).toBeNull();
      }
    });

    test('waiters of both keep their order through a long wait', async (context) => {
      const [old, current] = await pair(release, context);
      const lock = await old.acquire('key');
      const entered: number[] = [];
      const calls: Promise<unknown>[] = [];
      for (const [place, locks] of [current, old, current, old].entries()) {
        calls.push(locks.withLock('key', () => entered.push(place), { fair: true }));
        await waitingIs(old, place + 1);
      }
      await sleep(7000);
      await lock.release();
      await Promise.all(calls);
      context.expect(entered).toEqual([0, 1, 2, 3]);
    });

    test('its waiter stays out through every detach and resume', async (context) => {
      const [old, current] = await pair(release, context);
      let lock = await current.acquire('key');
      const { fencingToken } = lock;
      let entered = false;
      const waiter = old.acquire('key', { ttl: '3s' }).finally(() => (entered = true));
      await waitingIs(old, 1);
      for (let round = 0; round < 5; round++) {
        const receipt = await lock.detach('1m');
        context.expect(await old.tryAcquire('key', { shared: true })).toBeNull();
        context.expect((await old.inspect('key')).holders).toMatchObject([{ fencingToken }]);
        lock = await current.resume(receipt);
      }
      context.expect(entered).toBe(false);
      await lock.release();
      context.expect((await waiter).fencingToken).toBeGreaterThan(fencingToken);
    });
  });

  // Release 0.1.0 has no receipts.
  test.concurrent.for(RELEASES.slice(1))(
    'receipts pass to and from %s',
    async (release, context) => {
      const apps = await pair(release, context);
      let lock = await apps[0].acquire(['a', 'b']);
      const { fencingTokens } = lock;
      for (let round = 1; round <= 4; round++) {
        const receipt = await lock.detach('1m');
        context.expect(await apps[round % 2].tryAcquire('b')).toBeNull();
        lock = await apps[round % 2].resume(receipt);
        context.expect(lock.fencingTokens).toEqual(fencingTokens);
        for (const locks of apps) context.expect(await locks.resume(receipt)).toBeNull();
      }
      await lock.release();
      context.expect(await apps[1].tryAcquire(['a', 'b'])).not.toBeNull();
    },
  );
}
