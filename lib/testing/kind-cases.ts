import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { LockDeadlockError, type LockFeature } from '../contract/index.js';
import { until, type Cases } from './conformance-bench.js';
import { DETACH_CASES } from './detach-cases.js';

const shared: Cases = {
  async 'readers run together and exclude a writer'(bench) {
    const [one, other] = [await bench.app(), await bench.app()];
    const readers = [
      await one.acquire('key', { shared: true }),
      await other.acquire('key', { shared: true }),
    ];
    assert.equal((await one.inspect('key'))?.holders.length, 2);
    await readers[0]!.release();
    assert.equal(await one.tryAcquire('key'), null);
    await readers[1]!.release();
    const writer = await one.acquire('key');
    assert.equal(await other.tryAcquire('key', { shared: true }), null);
    assert.ok(readers.every(({ fencingToken }) => fencingToken < writer.fencingToken));
  },

  async 'a waiting writer goes before later readers, if the store keeps order'(bench) {
    const [reading, writing] = [await bench.app(), await bench.app()];
    const reader = await reading.acquire('key', { shared: true });
    const writer = writing.acquire('key');
    if (!bench.store.unsupported?.fair) {
      await until('the writer waits', async () => (await reading.inspect('key'))?.waiting === 1);
      assert.equal(await reading.tryAcquire('key', { shared: true }), null);
    }
    await reader.release();
    assert.ok((await writer).held);
  },

  async 'of three transactions that wait in a circle, exactly one gives up'(bench) {
    const apps = [await bench.app(), await bench.app(), await bench.app()];
    let holding = 0;
    const transactions = apps.map((app, index) =>
      app.keepLocksDuring(async () => {
        await app.withLock(`key:${index}`, () => holding++);
        await until('all hold their first key', () => holding === 3);
        await app.withLock(`key:${(index + 1) % 3}`, () => {});
      }),
    );
    const errors = (await Promise.allSettled(transactions)).flatMap((outcome) =>
      outcome.status === 'rejected' ? [outcome.reason as unknown] : [],
    );
    assert.equal(errors.length, 1);
    assert.ok(errors[0] instanceof LockDeadlockError, String(errors[0]));
    assert.deepEqual(errors[0].cycle.toSorted(), ['key:0', 'key:1', 'key:2']);
  },

  async 'the watchdog keeps each reader, and forceRelease can break just one'(bench) {
    const [app, operator] = [await bench.app(), await bench.app()];
    const options = { shared: true, ttl: bench.ttl };
    const [kept, broken] = [await app.acquire('key', options), await app.acquire('key', options)];
    await operator.forceRelease('key', { owner: broken.tickets[0]!.owner });
    assert.equal(await operator.tryAcquire('key', { wait: 2 * bench.ttl }), null);
    await until('the broken reader is told', () => broken.signal.aborted);
    await kept.release();
  },
};

const permits: Cases = {
  async 'as many hold as there are permits, and no more'(bench) {
    const apps = [await bench.app(), await bench.app()];
    let inside = 0;
    let wasFull = false;
    const calls = Array.from({ length: 40 }, (_, index) =>
      apps[index % 2]!.withLock(
        'key',
        async () => {
          assert.ok(++inside <= 3);
          await until('every permit is in use', () => (wasFull ||= inside === 3));
          await sleep(2);
          inside--;
        },
        { permits: 3 },
      ),
    );
    await Promise.all(calls);
  },

  async 'a dead holder frees only its own permit'(bench) {
    const [app, dead] = [await bench.app(), await bench.bare()];
    const survivor = await app.acquire('key', { permits: 2 });
    await dead.win(dead.ticket('key', { limit: 2, ttl: bench.ttl }));
    await dead.connection.close();
    await app.acquire('key', { permits: 2 });
    assert.equal(await app.tryAcquire('key', { permits: 2 }), null);
    await survivor.release();
  },

  async 'the smallest limit among the holders and the caller applies'(bench) {
    const app = await bench.app();
    await app.acquire('key', { permits: 5 });
    const strict = await app.acquire('key', { permits: 2 });
    assert.equal(await app.tryAcquire('key', { permits: 5 }), null);
    await strict.release();
    await app.acquire('key', { permits: 5 });
    assert.equal(await app.tryAcquire('key', { permits: 2 }), null);
  },
};

const fair: Cases = {
  async 'without the option, calls that have waited long stay ahead of a later one'(bench) {
    const [busy, other] = [await bench.app(), await bench.app()];
    const holder = await other.acquire('key');
    const entered: string[] = [];
    const calls = Array.from({ length: 20 }, () =>
      busy.withLock('key', () => entered.push('early')),
    );
    await until('each has a place', async () => (await other.inspect('key'))?.waiting === 20);
    calls.push(other.withLock('key', () => entered.push('late')));
    await until('it waits too', async () => (await other.inspect('key'))?.waiting === 21);
    await holder.release();
    await Promise.all(calls);
    assert.equal(entered.indexOf('late'), 20);
  },

  async 'callers enter in order of arrival, past one who gave up'(bench) {
    const apps = [await bench.app(), await bench.app(), await bench.app()];
    const holder = await apps[0]!.acquire('key', { fair: true });
    const waitingIs = (count: number): Promise<unknown> =>
      until(`${count} wait`, async () => (await apps[0]!.inspect('key'))?.waiting === count);
    const quitter = new AbortController();
    const entered: number[] = [];
    const calls: Promise<unknown>[] = [];
    for (const [place, app] of [0, 0, 1, 2, 1, 0, 2, 2].entries()) {
      const options = { fair: true, signal: place === 2 ? quitter.signal : undefined };
      calls.push(apps[app]!.withLock('key', () => entered.push(place), options).catch(() => {}));
      await waitingIs(place + 1);
    }
    quitter.abort();
    await waitingIs(7);
    await holder.release();
    await Promise.all(calls);
    assert.deepEqual(entered, [0, 1, 3, 4, 5, 6, 7]);
  },
};

const holdAtLeast: Cases = {
  async 'the key stays taken after the call returns and its application closes'(bench) {
    const [first, second] = [await bench.app(), await bench.app()];
    const startedAt = performance.now();
    await first.withLock('key', () => {}, { holdAtLeast: 2 * bench.ttl });
    await first.close();
    await second.acquire('key');
    assert.ok(performance.now() - startedAt >= 2 * bench.ttl - 5);
  },

  async 'it outlasts a shorter ttl, a renewal and a crash'(bench) {
    const [dead, next] = [await bench.bare(), await bench.app()];
    const startedAt = performance.now();
    const ticket = dead.ticket('key', { ttl: bench.ttl, holdAtLeast: 3 * bench.ttl });
    await dead.win(ticket);
    assert.ok(await dead.connection.renew(ticket));
    await dead.connection.close();
    await next.acquire('key');
    assert.ok(performance.now() - startedAt >= 3 * bench.ttl - 5);
  },

  async 'a release with nothing to keep frees the key at once'(bench) {
    const { connection, ticket, win } = await bench.bare();
    const mine = ticket('key', { holdAtLeast: 300_000 });
    await win(mine);
    assert.equal(await connection.release(mine, 200_000), true);
    assert.equal((await connection.claim(ticket('key'), false)).held, false);
    await connection.release(mine, 0);
    assert.ok((await win(ticket('key'))).held);
  },
};

/** The cases for each option that a store may refuse. */
export const KIND_CASES: Record<LockFeature, Cases> = {
  shared,
  permits,
  fair,
  holdAtLeast,
  detach: DETACH_CASES,
};
