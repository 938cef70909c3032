import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import mysql from 'mysql2/promise';
import { findProgram } from '../../scripts/servers.mjs';
import { freePort, kill, scratchDirectory, startProcess } from './processes.js';

export async function connectMysql(url) {
  const connection = await mysql.createConnection(url);
  connection.on('error', () => {});
  return connection;
}

/** Set MYSQL_SERVER to the path of MySQL's `mysqld` to run the same tests on it. */
const { MYSQL_SERVER } = process.env;
export const isMariaDb = !MYSQL_SERVER;

/** A throwaway server. `query` runs one statement on a new connection and gives its rows. */
export async function startMysql(settings: string[] = []) {
  const port = await freePort();
  const directory = scratchDirectory();
  const common = [
    '--no-defaults',
    `--datadir=${join(directory, 'data')}`,
    ...(isMariaDb ? ['--innodb-log-file-size=32M'] : ['--mysqlx=OFF', '--secure-file-priv=NULL']),
  ];
  if (process.getuid!() === 0) common.push('--user=root');
  const install = [...common, '--auth-root-authentication-method=normal', '--skip-test-db'];
  if (isMariaDb) execFileSync(findProgram('mariadb-install-db'), install, { stdio: 'pipe' });
  else execFileSync(MYSQL_SERVER!, [...common, '--initialize-insecure'], { stdio: 'pipe' });
  const args = [
    ...common,
    `--port=${port}`,
    '--bind-address=127.0.0.1',
    `--socket=${join(directory, 'socket')}`,
    ...settings,
  ];
  const root = `mysql://root@127.0.0.1:${port}`;
  const server = {
    port,
    url: `${root}/locks`,
    process: undefined as any,
    async start() {
      server.process = await startProcess(MYSQL_SERVER ?? findProgram('mariadbd'), args, () =>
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
