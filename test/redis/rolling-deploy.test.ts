import { setImmediate as nextTurn } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import * as redlock from '../../lib/redlock.js';
import * as testing from '../../lib/testing.js';
import { until } from '../support/processes.js';
import { startRedis } from '../support/redis.js';
import { importReleased, RELEASES } from '../support/released.js';

const servers = await Promise.all([1, 2, 3].map(() => startRedis()));
const urls = servers.map(({ url }) => url);
const STORES = {
  Redis: () => ({ redis: urls[0] }),
  Redlock: ({ RedlockStore }) => ({ store: new RedlockStore(urls) }),
};
const KINDS = {
  exclusive: {},
  shared: { shared: true },
  permits: { permits: 2 },
  fair: { fair: true },
};

const pairs = Object.keys(STORES).flatMap((store) => RELEASES.map((release) => [store, release]));
let prefixes = 0;

describe.concurrent.for(pairs)('on %s, beside an instance of %s', async ([store, release]) => {
  const today = { ...testing, ...redlock };
  const earlier = {
    ...(await importReleased(release, 'testing')),
    ...(await importReleased(release, 'redlock')),
  };
  const kinds = Object.entries(KINDS).filter(
    ([name]) => store === 'Redis' || !/permits|fair/.test(name),
  );

  /** The old instance and the new one, and then the same two the other way round. */
  async function bothWays({ onTestFinished }) {
    const options = { prefix: `deploy${prefixes++}:`, ttl: 3000, wait: '20s', shutdownGrace: 0 };
    const both: any[] = [];
    for (const library of [earlier, today]) {
      const locks = library.createLockService({ ...STORES[store!](library), ...options });
      onTestFinished(() => locks.close());
      await locks.withLock('warm-up', () => {});
      both.push(locks);
    }
    return [both, both.toReversed()];
  }

  test.for(kinds)('a %s lock is seen, waited for and handed on', async ([name, kind], context) => {
    for (const [first, second] of await bothWays(context)) {
      const held = [await first.acquire(['a', 'b'], kind)];
      if (/shared|permits/.test(name)) held.push(await second.acquire('a', kind));
      expect(await second.tryAcquire('a', name === 'shared' ? {} : kind)).toBeNull();
      expect((await second.inspect('a')).holders).toHaveLength(held.length);
      const listed = new Set();
      for await (const { key } of second.list()) listed.add(key);
      expect(listed).toEqual(new Set(['a', 'b']));

      const next = second.withLock('b', ({ fencingToken }) => [held[0].held, fencingToken]);
      if (store === 'Redis')
        await until('it waits', async () => (await first.inspect('b')).waiting);
      for (const lock of held) await lock.release();
      const [wasHeld, token] = await next;
      expect([wasHeld, token > held[0].fencingTokens.b]).toEqual([false, true]);
    }
  });

  test('a lock can be broken, and a holdAtLeast outlives its instance', async (context) => {
    const ways = await bothWays(context);
    for (const [index, [first, second]] of ways.entries()) {
      const lock = await first.acquire('k');
      expect(await second.forceRelease('k')).toBe(true);
      await expect(lock.release()).rejects.toThrow('was lost');
      await first.withLock(`kept:${index}`, () => {}, { holdAtLeast: '1h' });
      expect(await second.tryAcquire(`kept:${index}`)).toBeNull();
    }
    const [old, current] = ways[0]!;
    await old.close();
    expect(await current.tryAcquire('kept:0')).toBeNull();
  });

  test('a detached hold keeps the other out, which resumes it if it can', async (context) => {
    for (const [first, second] of await bothWays(context)) {
      // Release 0.1.0 has no detached holds.
      if (!first.resume) continue;
      const receipt = await (await first.acquire('seat')).detach('1h');
      expect(await second.tryAcquire('seat')).toBeNull();
      await (await (second.resume ? second : first).resume(receipt)).release();
      expect(await first.resume(receipt)).toBeNull();
      await second.withLock('seat', () => {});
    }
  });

  test('many callers of every kind never overlap, and tokens grow', async (context) => {
    const [both] = await bothWays(context);
    const inside: string[] = [];
    let lastToken = 0;
    async function callOften(locks, [name, kind]) {
      async function work({ fencingToken }) {
        const isAlone = /exclusive|fair/.test(name);
        inside.push(name);
        const most = Math.min(...inside.map((one) => ({ shared: 99, permits: 2 })[one] ?? 1));
        expect(inside.length).toBeLessThanOrEqual(most);
        if (isAlone) expect(fencingToken).toBeGreaterThan(lastToken);
        if (isAlone) lastToken = fencingToken;
        await nextTurn();
        inside.splice(inside.indexOf(name), 1);
      }
      for (let call = 0; call < 15; call++) await locks.withLock('hot', work, kind);
    }
    await Promise.all(both!.flatMap((locks) => kinds.map((kind) => callOften(locks, kind))));
  });
});
