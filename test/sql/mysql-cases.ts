import { describe, expect, onTestFinished, test } from 'vitest';
import { releasedApp } from '../stores/cases/deploy-cases.js';
import { loggedLike } from '../support/log.js';
import { isMariaDb, startMysql } from '../support/mysql.js';
import { until } from '../support/processes.js';
import {
  createCertificate,
  lockOf,
  newDatabase,
  proxied,
  refusalOf,
  sqlBench,
  urlWith,
} from './bench.js';
import { bothLanes, watchBackends } from './connection-cases.js';
import { cutOffCase } from './fault-cases.js';

const SEMI_SYNC = isMariaDb ? 'rpl_semi_sync_master' : 'rpl_semi_sync_source';

/** Replicas, safeguards and the two flavours of MySQL. */
export function mysqlCases(target) {
  const { server } = target;

  async function set(name, value) {
    const [{ earlier }] = await server.query(`SELECT @@GLOBAL.${name} AS earlier`);
    const restore = () => server.query(`SET GLOBAL ${name} = ${earlier}`);
    onTestFinished(restore);
    await server.query(`SET GLOBAL ${name} = ${value}`);
    return restore;
  }

  test('while a semi-synchronous replica is away, a stalled thread gets no company', async () => {
    const url = await newDatabase(server, 'unconfirmed');
    const backends = await watchBackends(target, 'unconfirmed');
    const { claimBoth, works } = await bothLanes(target, url, 200);
    await set(`${SEMI_SYNC}_timeout`, 3_600_000);
    const bringBack = await set(`${SEMI_SYNC}_enabled`, 1);
    const stalled = expect.stringMatching(/still at work on an earlier request/);
    await expect.poll(claimBoth, { timeout: 20_000 }).toEqual([stalled, stalled]);
    await until('only the stalled ones are left', async () => (await backends()).length === 2);
    await bringBack();
    await works();
  });

  test('the safeguards follow the server', async () => {
    const { connection } = sqlBench(target).bare();
    const off = async () =>
      (await connection.safeguards()).filter(({ on }) => !on).map(({ name }) => name);
    expect(await off()).toEqual(['durability', 'replica confirmation']);
    await set('sync_binlog', 1);
    await set(`${SEMI_SYNC}_enabled`, 1);
    expect(await off()).toEqual([]);
    await set('innodb_flush_log_at_trx_commit', 2);
    expect(await off()).toEqual(['durability']);
  });

  test('a free mutex is granted without reading its queue, and with the token of its row', async () => {
    const { proxy } = await proxied(server);
    // In a table of its own, no sweep of other tests' rows shares the batch.
    const url = urlWith(await newDatabase(server, 'unread'), { port: proxy.port });
    const { connection, ticket } = sqlBench(target, url).bare();
    await connection.claim(ticket('first'), true);
    await connection.ping();
    const requests: string[] = [];
    proxy.onRequest = (text) => void requests.push(text);
    const held = ticket('key');
    const { fencingToken } = await connection.claim(held, true);
    expect(requests).toEqual([expect.stringMatching(/COMMIT(;SET [^;]*)?$/)]);
    expect((await connection.inspect(held.key)).holders).toMatchObject([{ fencingToken }]);
    for (const queue of [false, true]) {
      const answer = await connection.claim(ticket('key'), queue);
      expect(answer).toMatchObject({ held: false, blocker: held.about });
    }
  });

  test('a URL without a database is refused', async () => {
    const locks = sqlBench(target, urlWith(server.url, { pathname: '' })).app();
    expect(await refusalOf(locks)).toMatch(/needs a database/);
  });

  async function newUser(name, terms = '') {
    await server.query(`CREATE USER ${target.grantee(name)} IDENTIFIED BY 'secret' ${terms}`);
    await server.query(`GRANT ALL ON locks.* TO ${target.grantee(name)}`);
    return urlWith(server.url, { username: name, password: 'secret' });
  }

  test.for([
    ['locked', 'ACCOUNT LOCK'],
    ['expired', 'PASSWORD EXPIRE'],
  ])('an account that is %s is refused at once', async ([name, terms]) => {
    const locks = sqlBench(target, await newUser(name, terms)).app();
    expect(await refusalOf(locks)).toMatch(/account is locked, or its password has expired/);
  });

  test('a first login with a password works on this machine, and a wrong one is named', async () => {
    const url = await newUser('first');
    const wrong = sqlBench(target, urlWith(url, { password: 'wrong' })).app();
    expect(await refusalOf(wrong)).toMatch(/refused the user name or password/);
    expect(await sqlBench(target, url).app().tryAcquire('key')).not.toBeNull();
  });

  // MariaDB has no login that needs the server's key.
  if (!isMariaDb) {
    test("a login that may not fetch the server's key is told the remedy, which works", async () => {
      const url = `${await newUser('remote')}?allowPublicKeyRetrieval=false`;
      expect(await refusalOf(sqlBench(target, url).app())).toMatch(/Add ssl-mode=VERIFY_IDENTITY/);
      const secure = `${urlWith(url, { hostname: 'localhost' })}&ssl-mode=VERIFY_IDENTITY`;
      await sqlBench(target, `${secure}&ssl-ca=${target.certificate.cert}`).app().ping();
    });
  }

  test('a narrow table that the store may not widen still works, and a warning says how to', async (context) => {
    const url = await newDatabase(server, 'narrow');
    await (await releasedApp('0.2.0', url, 'lock:', context)).ping();
    const { app, bare } = sqlBench(target, url, { createTables: false });
    await app().ping();
    expect(loggedLike(/Run the exported DDL again/)).toHaveLength(1);
    const aboutAfter = async (key) => {
      const { connection, ticket } = bare();
      const note = ticket(key, { about: 'x'.repeat(8192) });
      await connection.claim(note, false);
      return (await connection.inspect(note.key)).holders[0].about;
    };
    expect(await aboutAfter('before')).toHaveLength(1800);
    for (const statement of target.ddl) await server.query(statement, url);
    expect(await aboutAfter('after')).toHaveLength(8192);
  });

  // The store then sends only what MySQL itself understands.
  describe('on a server that calls itself MySQL', async () => {
    const { cert, key } = createCertificate('elsewhere.invalid');
    const other = await startMysql([
      ...(isMariaDb ? ['--version=8.0.40'] : []),
      `--ssl-cert=${cert}`,
      `--ssl-key=${key}`,
    ]);
    const countBlocked = () => target.countBlocked(other);
    const plain = { ...target, server: other, countBlocked };

    cutOffCase(plain);

    test('a hold is renewed and released, and a guarded one is not waited for', async () => {
      const { bare, store, transaction } = sqlBench(plain);
      const { connection, ticket } = bare(600_000);
      const held = ticket('key');
      await connection.claim(held, true);
      expect(await connection.renew(held)).toBe(held.ttl);
      const guarding = await transaction();
      await store.guardTransaction(guarding, lockOf(held));
      await expect(connection.release(held, 0)).rejects.toThrow(/guarded transaction/);
      await guarding.query('COMMIT');
      expect(await connection.release(held, 0)).toBe(true);
      expect(await connection.release(held, 0)).toBe(false);
    });

    test('only the strictest modes check the host’s name', async () => {
      const open = (mode) => {
        const url = urlWith(other.url, { hostname: 'localhost' });
        return sqlBench(plain, `${url}?${mode}&ssl-ca=${cert}`).app();
      };
      await open('ssl-mode=VERIFY_CA').ping();
      for (const mode of [
        'ssl-mode=VERIFY_IDENTITY',
        'sslaccept=strict',
        'ssl=true&ssl-mode=REQUIRED',
        'ssl=Amazon+RDS&ssl-mode=VERIFY_IDENTITY',
      ]) {
        expect(await refusalOf(open(mode))).toMatch(/not trusted.*altnames/);
      }
    });
  });
}
