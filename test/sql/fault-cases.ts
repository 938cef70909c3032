import { expect, test } from 'vitest';
import { stripeOf } from '../../lib/stores/sql/stripes.js';
import { until } from '../support/processes.js';
import { inStripe, proxied, sameStripe, sqlBench } from './bench.js';

const lockCounter = (connection, key) =>
  connection.query(
    `SELECT * FROM distributed_lock_counters WHERE stripe = ${stripeOf(key)} FOR UPDATE`,
  );

/** What goes wrong with a server or the way to it, for either dialect. */
export function faultCases(target) {
  const { server } = target;

  test('a crash of the server keeps the holder, the waiter and the order of tokens', async () => {
    const { app } = sqlBench(target);
    const [holder, rival] = [app(), app()];
    const lock = await holder.acquire('key');
    const next = rival.acquire('key', { wait: '50s' });
    await until('it waits', async () => (await holder.inspect('key'))?.waiting === 1);
    await server.stop();
    await expect(rival.tryAcquire('other')).rejects.toThrow(/unavailable/);
    await server.start();
    // After a slow restart the waiter must join again.
    await expect
      .poll(() => rival.inspect('key'), { timeout: 20_000 })
      .toMatchObject({ holders: [{ fencingToken: lock.fencingToken }], waiting: 1 });
    await lock.release();
    expect((await next).fencingToken).toBeGreaterThan(lock.fencingToken);
  });

  test('connections that are killed under load lose no lock and let no two in', async () => {
    const { app } = sqlBench(target);
    const apps = [app(), app()];
    const held = await apps[0]!.acquire('held', { ttl: 2000 });
    let [inside, entered, running] = [0, 0, true];
    const callers = Array.from({ length: 8 }, async (_, index) => {
      while (running) {
        await apps[index % 2]!.withLock('key', async () => {
          expect(++inside).toBe(1);
          await new Promise(setImmediate);
          inside--;
          entered++;
        });
      }
    });
    for (let round = 0; round < 8; round++) {
      await target.killSessions();
      const before = entered;
      await until('the work goes on', () => entered > before + 40);
    }
    running = false;
    await Promise.all(callers);
    await held.release();
  });

  test('a claim or release whose reply is lost leaves no orphan and no false loss', async () => {
    const { proxy, url } = await proxied(server);
    const locks = sqlBench(target, url).app({ ttl: '5m' });
    const loseNext = (word) => {
      proxy.onRequest = (text) => {
        if (!text.includes(word)) return;
        proxy.onRequest = undefined;
        return 'lose-reply';
      };
    };
    loseNext('INSERT');
    const lock = await locks.acquire('key');
    expect(proxy.onRequest).toBeUndefined();
    expect(await locks.inspect('key')).toMatchObject({ holders: [{}], waiting: 0 });
    loseNext('DELETE');
    await lock.release();
    expect(await locks.inspect('key')).toBeNull();
  });

  test('a client that hears no more replies holds no row that others need', async () => {
    const { proxy, url } = await proxied(server);
    const { app, prefix } = sqlBench(target);
    const deaf = sqlBench(target, url).app({ prefix, storeTimeout: '10 min' });
    proxy.onRequest = (text) => (text.includes('INSERT') ? 'stall-reply' : undefined);
    deaf.acquire('key').catch(() => {});
    const locks = app();
    await until('its claim has landed', () => locks.inspect('key'));
    expect(await locks.tryAcquire(sameStripe(prefix, 'key', 1))).not.toBeNull();
    proxy.onRequest = undefined;
    proxy.heal();
  });

  test('the victim of a deadlock is run again', async () => {
    const { bare, prefix, transaction } = sqlBench(target);
    const { connection, ticket } = bare();
    // Even stripes share a connection.
    const [low, high] = [inStripe(prefix, 2), inStripe(prefix, 4)];
    const claimBoth = () =>
      [low, high].map((key) => connection.claim(ticket(key, { limit: 9 }), true));
    await Promise.all(claimBoth());
    const rival = await transaction('READ COMMITTED');
    await target.winDeadlocks(rival);
    await lockCounter(rival, prefix + high);
    const answers = Promise.all(claimBoth());
    await until('the batch waits for the second row', target.countBlocked);
    await lockCounter(rival, prefix + low);
    await rival.query('ROLLBACK');
    expect(await answers).toMatchObject([{ held: true }, { held: true }]);
  });

  cutOffCase(target);

  test.for([false, true])(
    'a claim that waited sees the ticket before it (queue: %s)',
    async (queue) => {
      const { bare, prefix, transaction } = sqlBench(target);
      await bare().connection.claim(bare().ticket(sameStripe(prefix, 'key', 1)[0]), true);
      const blocker = await transaction('READ COMMITTED');
      await lockCounter(blocker, `${prefix}key`);
      const answers = Array.from({ length: 8 }, () => bare()).map(({ connection, ticket }) =>
        connection.claim(ticket('key'), queue),
      );
      await until('they all wait', async () => (await target.countBlocked()) >= 8);
      await blocker.query('COMMIT');
      expect((await Promise.all(answers)).filter(({ held }) => held)).toHaveLength(1);
      const waiting = queue ? 7 : 0;
      expect(await bare().connection.inspect(`${prefix}key`)).toMatchObject({ waiting });
    },
  );

  test('a silent connection is replaced, and close does not wait for it', async () => {
    const { proxy, url } = await proxied(server);
    const { bare } = sqlBench(target, url);
    const { connection, ticket } = bare(1000);
    await until('it answers', () =>
      connection.ping().then(
        () => true,
        () => false,
      ),
    );
    proxy.silence();
    // One batch after the other, these would outlast the test.
    const flood = Array.from({ length: 40_000 }, () => connection.claim(ticket('key'), true));
    for (const outcome of new Set(
      (await Promise.allSettled(flood)).map((one: any) => one.reason),
    )) {
      expect(outcome.message).toMatch(/no answer/);
    }
    // The old connections stay stuck; only new ones get through.
    proxy.silent = false;
    expect((await connection.claim(ticket('key'), true)).held).toBe(true);

    const [connected, connecting] = [bare(600_000).connection, bare(600_000).connection];
    await connected.ping();
    proxy.silence();
    const links = proxy.links.size;
    const pings = Promise.allSettled([connected.ping(), connecting.ping()]);
    await until('it is connecting', () => proxy.links.size > links);
    await Promise.all([connected.close(), connecting.close()]);
    expect(await pings).toMatchObject([{ status: 'rejected' }, { status: 'rejected' }]);
  });

  test('tokens grow although every row is deleted, the tables dropped or the clock behind', async () => {
    const locks = sqlBench(target).app();
    const token = () => locks.withLock('key', ({ fencingToken }) => fencingToken);
    let last = await token();
    for (const statement of [
      'DELETE FROM distributed_lock_counters',
      'DROP TABLE distributed_locks, distributed_lock_counters',
    ]) {
      await server.query(statement);
      expect(await token()).toBeGreaterThan(last + 15);
      last = await token();
    }
    await server.query('UPDATE distributed_lock_counters SET next_token = next_token + 3600000000');
    expect(await token()).toBeGreaterThan(last + 3_600_000_000);
  });
}

export function cutOffCase(target) {
  const { server } = target;

  test('a batch that fails after its client is cut off leaves no row locked', async () => {
    const { proxy, url } = await proxied(server);
    const { app, prefix, transaction } = sqlBench(target);
    const keys = [inStripe(prefix, 2), inStripe(prefix, 4)];
    const locks = app();
    await locks.withLock(keys, () => {});
    const blocker = await transaction('READ COMMITTED');
    await lockCounter(blocker, prefix + keys[1]);
    const cutOff = sqlBench(target, url).app({ prefix, storeTimeout: 1000 });
    cutOff.tryAcquire(keys).catch(() => {});
    await until('the batch waits for the second row', target.countBlocked);
    proxy.silence();
    expect(await locks.tryAcquire(keys[0])).not.toBeNull();
    await blocker.query('COMMIT');
  });
}
