import { expect, onTestFinished, test } from 'vitest';
import { releasedApp } from '../stores/cases/deploy-cases.js';
import { loggedLike } from '../support/log.js';
import { startPgBouncer } from '../support/postgres.js';
import { newDatabase, refusalOf, sqlBench, urlWith } from './bench.js';

/** Which schema gets PostgreSQL's lock tables. */
export function schemaCases(target) {
  const { server } = target;
  const prefix = 'lock:';
  const open = (url, options = {}) => sqlBench(target, url, options).app({ prefix });
  const oldApp = (url) => releasedApp('0.1.0', url, prefix, { onTestFinished });
  const schemasWithTable = async (url) => {
    const select = "SELECT schemaname FROM pg_tables WHERE tablename = 'distributed_locks'";
    return (await server.query(`${select} ORDER BY 1`, url)).map((row) => row.schemaname);
  };

  /** A database and the URLs of two roles, each of which has a schema of its own name. */
  async function twoRoles(name) {
    const url = await newDatabase(server, name);
    const urls: string[] = [];
    for (const username of [`${name}_a`, `${name}_b`]) {
      await server.query(`CREATE USER ${username} PASSWORD 'secret'`);
      await server.query(`CREATE SCHEMA AUTHORIZATION ${username}`, url);
      urls.push(urlWith(url, { username, password: 'secret' }));
    }
    return { url, first: urls[0], second: urls[1] };
  }

  test('a second role gets no table of its own unless it asks for one', async () => {
    const { url, first, second } = await twoRoles('roles');
    await open(first).acquire('key');
    expect(await refusalOf(open(second))).toMatch(/"roles_a".*Set the schema option/);
    expect(await schemasWithTable(url)).toEqual(['roles_a']);

    const sharing = open(second, { schema: 'roles_a' });
    expect(await refusalOf(sharing)).toMatch(/privilege.*roles_a/);
    await server.query('GRANT USAGE ON SCHEMA roles_a TO roles_b', url);
    await server.query('GRANT ALL ON ALL TABLES IN SCHEMA roles_a TO roles_b', url);
    expect(await sharing.tryAcquire('key')).toBeNull();

    expect(await open(second, { schema: 'roles_b' }).tryAcquire('key')).not.toBeNull();
    expect(loggedLike(/also a lock table in "roles_a"/)).toHaveLength(1);
  });

  test('two roles that start together create one table', async () => {
    const { url, first, second } = await twoRoles('racers');
    const blocker = await target.connect(url);
    onTestFinished(() => blocker.end());
    await blocker.query("SELECT pg_advisory_lock(hashtext('distributed_locks'))");
    const tries = Promise.allSettled([first, second].map((one) => open(one).tryAcquire('key')));
    await expect.poll(target.countBlocked, { timeout: 20_000 }).toBe(2);
    await blocker.query('SELECT pg_advisory_unlock_all()');
    expect((await tries).map(({ status }) => status).sort()).toEqual(['fulfilled', 'rejected']);
    expect(await schemasWithTable(url)).toHaveLength(1);
  });

  test('tables that the last release made stay in use, whatever the URL’s schema', async () => {
    const { url, first, second } = await twoRoles('split');
    for (const one of [`${first}?schema=public`, `${second}?schema=missing`]) {
      await (await oldApp(one)).acquire('key');
      expect(await open(one).tryAcquire('key')).toBeNull();
    }
    expect(await schemasWithTable(url)).toEqual(['split_a', 'split_b']);
    expect(loggedLike(/Locks stay in the table that schema "split_.*" already has/)).toHaveLength(
      2,
    );
    expect(loggedLike(/also a lock table in "split_a"/)).toHaveLength(1);
  });

  test('a table in the URL’s schema does not lure locks from the one on the search path', async () => {
    const url = `${await newDatabase(server, 'lured')}?schema=app`;
    // An ORM's migration runs in the URL's schema, which the last release did not look at.
    const migration = ['CREATE SCHEMA app', 'SET search_path = app', ...target.ddl];
    await server.query(migration.join(';'), url);
    await (await oldApp(url)).acquire('key');
    await expect(open(url).tryAcquire('key')).rejects.toThrow(/"app" and "public".*schema option/);
    expect(await open(url, { schema: 'public' }).tryAcquire('key')).toBeNull();
  });

  test('the option and the URL name a schema, which is created and stays text', async () => {
    const url = await newDatabase(server, 'named');
    const schema = `My "locks"; $1 $$ 'é\\`;
    const { app, store, transaction } = sqlBench(target, url, { schema: ` ${schema} ` });
    const lock = await app({ prefix }).acquire('key');
    const connection = await transaction('READ COMMITTED');
    await store.guardTransaction(connection, lock);
    await connection.query('COMMIT');
    expect(await open(`${url}?schema=${encodeURIComponent(schema)}`).tryAcquire('key')).toBeNull();
    expect(await open(`${url}?schema=other`, { schema }).tryAcquire('key')).toBeNull();
    await open(`${url}?schema=from_url`).ping();
    expect(await schemasWithTable(url)).toEqual([schema, 'from_url']);
  });

  test('a table that is moved away is not replaced in silence', async () => {
    const url = await newDatabase(server, 'moved');
    const locks = open(url);
    await locks.ping();
    await server.query('CREATE SCHEMA attic; ALTER TABLE distributed_locks SET SCHEMA attic', url);
    expect(await refusalOf(locks)).toMatch(/"attic".*schema option/);
  });

  test('a search path that another client of the pooler has set changes nothing', async () => {
    const url = await newDatabase(server, 'tenants');
    await server.query('CREATE SCHEMA tenant', url);
    const bouncer = await startPgBouncer(server, 'tenants', 1);
    const setPath = (path) => server.query(`SET search_path = ${path}`, bouncer.url);
    const { app, store, transaction } = sqlBench(target, bouncer.url);
    await setPath('tenant');
    const lock = await app({ prefix }).acquire('key');
    for (const path of ['public', 'tenant']) {
      await setPath(path);
      expect(await open(bouncer.url).tryAcquire('key')).toBeNull();
    }
    const connection = await transaction();
    await store.guardTransaction(connection, lock);
    await connection.query('COMMIT');
    expect(await schemasWithTable(url)).toEqual(['public']);
    expect(await server.query('SHOW search_path', bouncer.url)).toEqual([
      { search_path: 'tenant' },
    ]);

    // The last release does make a second table, and then only an operator can choose.
    await (await oldApp(bouncer.url)).ping();
    expect(await refusalOf(open(bouncer.url))).toMatch(/"public" and "tenant".*schema option/);
    await lock.release();
  });
}
