import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import mysql from 'mysql2/promise';
import { findProgram } from '../../scripts/servers.mjs';
import { freePort, kill, scratchDirectory, startProcess } from './processes.js';

/** Set MYSQL_SERVER to the path of a `mysqld` to run the same tests on MySQL, not MariaDB. */
const MYSQLD = process.env.MYSQL_SERVER;

export async function connectMysql(url) {
  const connection = await mysql.createConnection(url);
  connection.on('error', () => {});
  return connection;
}

/** A throwaway server. `query` runs one statement on a new connection and gives its rows. */
export async function startMysql(settings: string[] = []) {
  const port = await freePort();
  const directory = scratchDirectory();
  const common = ['--no-defaults', `--datadir=${join(directory, 'data')}`];
  if (process.getuid!() === 0) common.push('--user=root');
  const [install, ...flags] = MYSQLD
    ? [MYSQLD, '--initialize-insecure']
    : [
        findProgram('mariadb-install-db'),
        '--auth-root-authentication-method=normal',
        '--skip-test-db',
        '--innodb-log-file-size=16M',
      ];
  execFileSync(install, [...common, ...flags], { stdio: 'pipe' });
  const args = [
    ...common,
    `--port=${port}`,
    '--bind-address=127.0.0.1',
    `--socket=${join(directory, 'socket')}`,
    MYSQLD ? '--mysqlx=off' : '--innodb-log-file-size=16M',
    ...settings,
  ];
  const root = `mysql://root@127.0.0.1:${port}`;
  const server = {
    port,
    url: `${root}/locks`,
    process: undefined as any,
    async start() {
      server.process = await startProcess(MYSQLD ?? findProgram('mariadbd'), args, () =>
        server.query('CREATE DATABASE IF NOT EXISTS locks', root).catch(() => false),
      );
    },
    /** A crash: nothing more is written, and the next start recovers from the log. */
    stop: () => kill(server.process),
    async query(sql, url?): Promise<any> {
      const connection = await connectMysql(url ?? server.url);
      return connection
        .query(sql)
        .then(([rows]) => rows)
        .finally(() => connection.end());
    },
  };
  await server.start();
  return server;
}
