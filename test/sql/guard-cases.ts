import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, onTestFinished, test } from 'vitest';
import { LockLostError, TicketBusyError } from '../../lib/index.js';
import { startInstance } from '../support/instances.js';
import { loggedLike } from '../support/log.js';
import { until } from '../support/processes.js';
import { lockOf, sameStripe, sqlBench } from './bench.js';
import { ORMS } from './orms.js';

const rowsOf = (result) => result.rows ?? result[0];

/** `guardTransaction`, for either dialect. */
export function guardCases(target) {
  const { server } = target;

  async function stoppedWriter(stop) {
    const bench = sqlBench(target);
    const table = `writes_${stop}`;
    await server.query(`CREATE TABLE ${table} (token bigint)`);
    const config = { url: server.url, prefix: bench.prefix, ttl: 1000, table, stop };
    const writer = await startInstance(config, 'sql-guard');
    onTestFinished(() => writer.kill());
    await writer.report('stopping');
    return { ...bench, writer, writes: () => server.query(`SELECT token FROM ${table}`) };
  }

  test('a holder stopped after the guard keeps its successor out until it commits', async () => {
    const { writer, writes, app } = await stoppedWriter('after');
    const locks = app();
    await until('its lease has ended', async () => (await locks.inspect('key')) === null);
    expect(await locks.tryAcquire('key')).toBeNull();
    await expect(locks.acquire('key', { wait: 300 })).rejects.toThrow(/is busy/);
    const seenBySuccessor = locks.withLock('key', writes);
    writer.thaw();
    expect((await writer.report('ended')).outcome).toBe('committed');
    expect(await seenBySuccessor).toHaveLength(1);
  });

  test('a holder stopped before the guard cannot commit', async () => {
    const { writer, writes, app } = await stoppedWriter('before');
    const locks = app();
    await locks.withLock('key', () => {});
    writer.thaw();
    expect((await writer.report('ended')).outcome).toBe('LockLostError');
    expect(await writes()).toHaveLength(0);
  });

  test('a guard that finds no row is in nobody’s way, even before the rollback', async () => {
    const { bare, store, transaction } = sqlBench(target);
    const { connection, ticket } = bare(2000);
    await connection.ping();
    const gone = ticket('key');
    const lock = lockOf(gone);
    await expect(store.guardTransaction(await transaction(), lock)).rejects.toThrow(LockLostError);
    const neighbour = ticket('other', { owner: `${gone.owner}x` });
    expect((await connection.claim(neighbour, true)).held).toBe(true);
  });

  test('a guarded row neither fails nor delays other keys in its batch', async () => {
    const { app, bare, store, transaction, prefix } = sqlBench(target);
    // With this time-out, one wait for the row would outlast the test.
    const { connection, ticket } = bare(600_000);
    const guarded = ticket('key', { ttl: 300_000 });
    await connection.claim(guarded, true);
    const guarding = await transaction();
    await store.guardTransaction(guarding, lockOf(guarded));
    const [renewed, released, fresh] = sameStripe(prefix, 'key', 3).map((key) => ticket(key));
    for (const neighbour of [renewed, released]) await connection.claim(neighbour, true);
    const outcomes = await Promise.allSettled([
      connection.renew(guarded),
      connection.release(guarded, 0),
      connection.claim(guarded, true),
      connection.claim(ticket('key'), false),
      connection.renew(renewed),
      connection.release(released, 0),
      connection.claim(fresh, true),
    ]);
    const unknown = { reason: { message: expect.stringContaining('guarded transaction') } };
    expect(outcomes).toMatchObject([
      target.renewsWhileGuarded ? { value: 300_000 } : unknown,
      unknown,
      { value: { held: true } },
      { value: { held: false } },
      { value: 30_000 },
      { value: true },
      { value: { held: true } },
    ]);
    await expect(app().forceRelease('key')).rejects.toThrow(/guarded transaction/);
    expect(loggedLike(/is unavailable/)).toEqual([]);
    await guarding.query('COMMIT');
    expect(await connection.release(guarded, 0)).toBe(true);
  });

  test.for(['READ COMMITTED', 'REPEATABLE READ', 'SERIALIZABLE'])(
    'under %s it passes a renewed lock and refuses a broken one',
    async (level) => {
      const { app, bare, store, transaction } = sqlBench(target);
      const locks = app();
      const [kept, broken] = [await locks.acquire(['a', 'b']), await locks.acquire(['c', 'd'])];
      const connection = await transaction(level);
      await connection.query('SELECT * FROM snapshots');
      await bare().connection.renew(kept.tickets[0]!);
      // Behind the holder's back, so that only the database knows.
      await bare().connection.release(broken.tickets[1]!, 0);
      await store.guardTransaction(connection, kept);
      await expect(store.guardTransaction(connection, broken)).rejects.toThrow(LockLostError);
      await connection.query('ROLLBACK');
    },
  );

  test('it refuses a connection with no transaction, and a released lock', async () => {
    const { app, store, transaction } = sqlBench(target);
    const connection = await transaction();
    const lock = await app().acquire('key', { holdAtLeast: 1000 });
    await connection.query('COMMIT');
    await expect(store.guardTransaction(connection, lock)).rejects.toThrow(/open transaction/);
    await lock.release();
    await connection.query('BEGIN');
    await expect(store.guardTransaction(connection, lock)).rejects.toThrow(LockLostError);
  });

  test('callers of one instance stay out between the release and the commit', async () => {
    const { app, store, transaction } = sqlBench(target);
    await server.query('CREATE TABLE tally (total int)');
    await server.query('INSERT INTO tally VALUES (0)');
    const locks = app();
    const addTen = async () => {
      const connection = await transaction('READ COMMITTED');
      for (let round = 0; round < 10; round++) {
        await locks.withLock('key', async (lock) => {
          const [{ total }] = rowsOf(await connection.query('SELECT total FROM tally'));
          await connection.query(`UPDATE tally SET total = ${total + 1}`);
          await store.guardTransaction(connection, lock);
        });
        // Time for a caller who was let in too early to read the old total.
        await sleep(20);
        await connection.query('COMMIT AND CHAIN');
      }
    };
    await Promise.all([addTen(), addTen()]);
    expect(await server.query('SELECT total FROM tally')).toEqual([{ total: 20 }]);
  });

  test('a guarded hold cannot be detached, nor given up by any other way', async () => {
    const { bare, store, transaction } = sqlBench(target);
    const { connection, ticket } = bare();
    const guarded = ticket('key');
    await connection.claim(guarded, true);
    const guarding = await transaction();
    await store.guardTransaction(guarding, lockOf(guarded));
    const keeper = ticket('key').owner;
    await expect(connection.detach(guarded, keeper, 1)).rejects.toThrow(TicketBusyError);
    await Promise.allSettled([connection.release(guarded, 1), connection.claim(guarded, false)]);
    for (const queue of [false, true]) {
      expect((await connection.claim(ticket('key'), queue)).held).toBe(false);
    }
    await guarding.query('COMMIT');
  });

  test("forceRelease waits out the store's own brief lock on the row", async () => {
    const { app, transaction } = sqlBench(target);
    const lock = await app().acquire('key');
    const operator = app();
    await operator.ping();
    // It stands for a renewal whose commit is slow.
    const renewal = await transaction('READ COMMITTED');
    await renewal.query(`UPDATE distributed_locks SET expires_at = expires_at + 1
      WHERE owner = '${lock.tickets[0]!.owner}'`);
    const broken = operator.forceRelease('key');
    await Promise.race([broken, sleep(100)]);
    await renewal.query('COMMIT');
    expect(await broken).toBe(true);
  });

  test('forceRelease blames no guard under traffic', async () => {
    const { app } = sqlBench(target);
    const [operator, ...apps] = [app(), app(), app()];
    let running = true;
    const callers = [...apps, ...apps].map(async (locks) => {
      while (running) await locks.withLock('key', () => sleep(1), { fair: true }).catch(() => {});
    });
    try {
      for (let round = 0; round < 200; round++) await operator.forceRelease('key');
    } finally {
      running = false;
      await Promise.all(callers);
    }
  });

  test('it finds the table from another store object and another schema', async () => {
    const { app, transaction } = sqlBench(target);
    const lock = await app().acquire('key');
    const connection = await transaction('READ COMMITTED');
    await connection.query(target.leaveSchema);
    await new target.Store(server.url).guardTransaction(connection, lock);
    await expect(app().forceRelease('key')).rejects.toThrow(/guarded transaction/);
    await connection.query('COMMIT');
  });

  describe.for(Object.keys(ORMS))('through %s', (name) => {
    test('it guards, refuses a broken lock, and refuses to run outside a transaction', async () => {
      const { app, bare, store } = sqlBench(target);
      const locks = app();
      const orm = await ORMS[name](server.url);
      onTestFinished(() => orm.close());
      const [kept, broken] = [await locks.acquire('kept'), await locks.acquire('broken')];
      await orm.transaction(async (connection) => {
        await store.guardTransaction(connection, kept);
        await expect(app().forceRelease('kept')).rejects.toThrow(/guarded transaction/);
      });
      const afterSnapshot = orm.transaction(async (connection) => {
        await connection.query('SELECT * FROM snapshots');
        await bare().connection.release(broken.tickets[0]!, 0);
        await store.guardTransaction(connection, broken);
      });
      await expect(afterSnapshot).rejects.toThrow(LockLostError);
      await expect(store.guardTransaction(orm.outside, kept)).rejects.toThrow(/open transaction/);
      await kept.release();
    });
  });

  test('it accepts a wrapper that resolves bare rows', async () => {
    const { app, store, transaction } = sqlBench(target);
    const connection = await transaction();
    const query = (sql) => connection.query(sql).then(rowsOf);
    const lock = await app().acquire(['a', 'b']);
    await store.guardTransaction({ query }, lock);
    const forgetful = { query: (sql) => query(sql).then(() => {}) };
    await expect(store.guardTransaction(forgetful, lock)).rejects.toThrow(/resolves the .* rows/);
    await connection.query('COMMIT');
  });
}
