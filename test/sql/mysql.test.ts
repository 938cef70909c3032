import { describe, expect, test } from 'vitest';
import { MYSQL_DDL, MySqlLockStore } from '../../lib/mysql.js';
import { connectMysql, isMariaDb, startMysql } from '../support/mysql.js';
import { deployCases } from '../stores/cases/deploy-cases.js';
import { queueCases } from '../stores/cases/queue-cases.js';
import { connectionCases } from './connection-cases.js';
import { detachCases } from './detach-cases.js';
import { faultCases } from './fault-cases.js';
import { guardCases } from './guard-cases.js';
import { mysqlCases } from './mysql-cases.js';
import { releasedCases } from './released-cases.js';
import { setupCases } from './setup-cases.js';
import { tableCases } from './table-cases.js';
import { tlsCases } from './tls-cases.js';
import { acrossProcesses, conformance, createCertificate, sqlBench } from './bench.js';

const certificate = createCertificate('localhost');
// Defaults that the store must not depend on.
const server = await startMysql([
  '--transaction-isolation=SERIALIZABLE',
  '--default-time-zone=+05:30',
  '--character-set-server=utf8mb4',
  '--collation-server=utf8mb4_general_ci',
  '--sql-mode=ANSI,NO_BACKSLASH_ESCAPES',
  isMariaDb ? '--innodb-snapshot-isolation=ON' : '--plugin-load-add=semisync_source.so',
  '--sync-binlog=0',
  '--log-bin=binlog',
  `--ssl-cert=${certificate.cert}`,
  `--ssl-key=${certificate.key}`,
]);
await server.query('CREATE TABLE snapshots (id int)');

const grantee = (user) => `${user}@'127.0.0.1'`;
const target = {
  server,
  Store: MySqlLockStore,
  ddl: MYSQL_DDL,
  connect: connectMysql,
  certificate,
  entryPoint: 'mysql',
  renewsWhileGuarded: false,
  poolOptions: (uri, idleTimeout) => ({ uri, idleTimeout }),
  leaveSchema: 'USE information_schema',
  lockTables: ['LOCK TABLES distributed_locks WRITE'],
  selectBackends: (database) =>
    `SELECT ID AS id FROM information_schema.PROCESSLIST WHERE DB = '${database}'`,
  tls: {
    unchecked: [
      'ssl-mode=REQUIRED',
      'sslmode=require',
      'sslMode=preferred',
      'sslaccept=accept_invalid_certs',
      'ssl={"rejectUnauthorized":false}',
    ],
    checked: [
      'sslaccept=strict',
      'ssl-mode=VERIFY_CA',
      'ssl-mode=VERIFY_IDENTITY',
      'ssl=true',
      'ssl=true&ssl-mode=REQUIRED',
      'ssl=true&ssl-mode=PREFERRED',
      'useSSL=true',
      'tls=true',
    ],
  },
  begin: (level) => [`SET TRANSACTION ISOLATION LEVEL ${level}`, 'BEGIN'],
  grantee,
  createUser: (user, password, database) => [
    `CREATE USER ${grantee(user)} IDENTIFIED BY '${password}'`,
    `GRANT SELECT ON ${database}.* TO ${grantee(user)}`,
  ],
  async killSessions() {
    for (const { Id, db } of await server.query('SHOW PROCESSLIST')) {
      if (db === 'locks') await server.query(`KILL ${Id}`).catch(() => {});
    }
  },
  // InnoDB rolls back the transaction that has changed fewer rows.
  winDeadlocks: (connection) =>
    connection.query(`INSERT INTO snapshots VALUES ${Array(100).fill('(1)').join()}`),
  countBlocked: async (on = server) =>
    Number((await on.query("SHOW STATUS LIKE 'Innodb_row_lock_current_waits'"))[0].Value),
};

conformance('through a URL', () => new MySqlLockStore(server.url.replace('mysql', 'mariadb')));
describe.concurrent('in a rolling deploy', () => deployCases(server));
queueCases(server);
acrossProcesses(server);
describe('guardTransaction', () => guardCases(target));
describe('set-up', () => setupCases(target));
describe('the table', () => tableCases(target));
describe('connections', () => connectionCases(target));
describe('MySQL alone', () => mysqlCases(target));
describe('TLS', () => tlsCases(target));
describe('detach and resume', () => detachCases(target));
describe('after an earlier release', () => releasedCases(target));

test('keys that differ only in case, accent or trailing space are different locks', async () => {
  // The application's own options for reading rows must not reach the store.
  const options = { uri: server.url, charset: 'latin1', nestTables: true, typeCast: () => null };
  const store = new MySqlLockStore({ ...options, connectionLimit: 1, bigNumberStrings: true });
  const locks = sqlBench(target).app({ store });
  for (const key of ['resume', 'Resume', 'résumé', 'resume ']) {
    expect(await locks.tryAcquire(key)).not.toBeNull();
    expect((await locks.inspect(key))?.holders).toHaveLength(1);
  }
});

describe('faults', () => faultCases(target));
