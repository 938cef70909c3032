import pg from 'pg';
import { afterAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { POSTGRES_DDL, PostgresLockStore } from '../../lib/postgres.js';
import { aborted, deferred } from '../support/app.js';
import { connectPostgres, startPgBouncer, startPostgres } from '../support/postgres.js';
import { deployCases } from '../stores/cases/deploy-cases.js';
import { queueCases } from '../stores/cases/queue-cases.js';
import { connectionCases } from './connection-cases.js';
import { detachCases } from './detach-cases.js';
import { faultCases } from './fault-cases.js';
import { guardCases } from './guard-cases.js';
import { postgresCases } from './postgres-cases.js';
import { releasedCases } from './released-cases.js';
import { schemaCases } from './schema-cases.js';
import { setupCases } from './setup-cases.js';
import { tableCases } from './table-cases.js';
import { tlsCases } from './tls-cases.js';
import { acrossProcesses, conformance, createCertificate, sqlBench, urlWith } from './bench.js';

const certificate = createCertificate('localhost');
// Defaults that the store must not depend on.
const server = await startPostgres(
  [
    'default_transaction_isolation=serializable',
    'synchronous_commit=off',
    'wal_writer_delay=10s',
    'standard_conforming_strings=off',
    'timezone=Asia/Kolkata',
  ],
  certificate,
);
// After SIGKILL it would leave shared memory behind.
afterAll(() => server.stop());
const bouncer = await startPgBouncer(server);
await server.query('CREATE TABLE snapshots (id int)');

const target = {
  server,
  Store: PostgresLockStore,
  ddl: POSTGRES_DDL,
  connect: connectPostgres,
  certificate,
  entryPoint: 'postgres',
  renewsWhileGuarded: true,
  poolOptions: (connectionString, idleTimeoutMillis) => ({ connectionString, idleTimeoutMillis }),
  leaveSchema: 'SET search_path = information_schema',
  lockTables: ['BEGIN', 'LOCK TABLE distributed_locks'],
  selectBackends: (database) => `SELECT pid AS id FROM pg_stat_activity
    WHERE datname = '${database}' AND backend_type = 'client backend'`,
  tls: {
    unchecked: [
      'sslmode=no-verify',
      'sslmode=require&sslaccept=accept_invalid_certs',
      'sslmode=require&uselibpqcompat=true',
    ],
    checked: [
      'sslmode=require',
      'sslMode=Require',
      'ssl-mode=REQUIRED',
      'ssl=true',
      'ssl=true&sslmode=require&uselibpqcompat=true',
      'sslaccept=strict',
      'channel_binding=require',
      'sslmode=verify-full',
    ],
  },
  begin: (level) => [`BEGIN ISOLATION LEVEL ${level}`],
  grantee: (user) => user,
  createUser: (user, password) => [`CREATE USER ${user} PASSWORD '${password}'`],
  killSessions: () =>
    server.query(`SELECT pg_terminate_backend(pid) FROM pg_stat_activity
      WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()`),
  winDeadlocks: (connection) => connection.query("SET deadlock_timeout = '1h'"),
  countBlocked: async () => (await server.query('SELECT 1 FROM pg_locks WHERE NOT granted')).length,
};

conformance('through a URL', () => new PostgresLockStore(server.url));
conformance(
  'behind PgBouncer in transaction mode, through pool options',
  () => new PostgresLockStore({ connectionString: bouncer.url, max: 1 }),
);
describe.concurrent('in a rolling deploy', () => deployCases(server));
queueCases(server);
acrossProcesses(server);
describe('guardTransaction', () => guardCases(target));
describe('set-up', () => setupCases(target));
describe('the table', () => tableCases(target));
describe('connections', () => connectionCases(target));
describe('the schema', () => schemaCases(target));
describe('PostgreSQL alone', () => postgresCases(target));
describe('TLS', () => tlsCases(target));
describe('detach and resume', () => detachCases(target));
describe('after an earlier release', () => releasedCases(target));

test('a release and a broken lock are pushed to other instances', async () => {
  const { app, bare } = sqlBench(target);
  const holder = app({ ttl: '5m' });
  const lock = await holder.acquire('key');
  const nudged = deferred();
  const { connection, ticket } = bare(10_000, nudged.resolve);
  const waiter = ticket('key');
  // With its timers stopped, only a notification can make the store look at the queue.
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
  await connection.claim(waiter, true).finally(() => vi.useRealTimers());
  await lock.release();
  expect(await nudged.promise).toBe(waiter.owner);

  // Its next renewal is due long after this test's time-out.
  const { signal } = await holder.acquire('other');
  await app().forceRelease('other');
  await aborted(signal);
});

describe('behind PgBouncer', () => {
  test('100 locks are renewed while the application’s own pool is exhausted', async () => {
    const pool = new pg.Pool({ connectionString: bouncer.url, max: 1 });
    const busy = await pool.connect();
    onTestFinished(() => {
      busy.release();
      return pool.end();
    });
    await busy.query('BEGIN');
    const { app } = sqlBench(target, bouncer.url);
    const [holder, rival] = [app({ ttl: 1000 }), app()];
    const locks = await Promise.all(
      Array.from({ length: 100 }, (_, at) => holder.acquire(`${at}`)),
    );
    await expect(rival.acquire('0', { wait: 2500 })).rejects.toThrow(/is busy/);
    await Promise.all(locks.map((lock) => lock.release()));
    await busy.query('COMMIT');
  });

  test('no setting or subscription is left for its other clients', async () => {
    await sqlBench(target, bouncer.url)
      .app()
      .withLock('key', () => {});
    const state = `SELECT current_setting('enable_seqscan') AS scans,
      current_setting('lock_timeout') AS timeout, ARRAY(SELECT pg_listening_channels()) AS channels`;
    const expected = [{ scans: 'on', timeout: '0', channels: [] }];
    expect(await server.query(state, bouncer.url)).toEqual(expected);
  });

  test.for([
    [{ pathname: 'missing' }, /no such database/],
    [{ password: 'wrong' }, /user name or password/],
  ] as const)('its refusal of %o is named', async ([parts, cause]) => {
    const { app } = sqlBench(target, urlWith(bouncer.url, parts));
    await expect(app().acquire('key', { wait: Infinity })).rejects.toThrow(cause);
  });
});

describe('faults', () => faultCases(target));
