import type { Duplex } from 'node:stream';
import mysql, { type Connection, type ConnectionOptions } from 'mysql2';
import type { Row, Session, SessionEvents } from '../sql/dialect.js';
import { inSeconds } from './mysql-dialect.js';

/** What the store relies on, whatever the application's options say. */
const FIXED = {
  multipleStatements: true,
  rowsAsArray: true,
  typeCast: true,
  nestTables: undefined,
  namedPlaceholders: false,
  queryFormat: undefined,
  trace: false,
} satisfies ConnectionOptions;

/** One connection to MySQL or MariaDB. */
export class MySqlSession implements Session {
  readonly ready: Promise<boolean>;
  private readonly connection: Connection;

  constructor(options: ConnectionOptions, events: SessionEvents, timeout: number) {
    this.connection = mysql.createConnection({ ...options, ...FIXED });
    this.connection.on('error', () => events.ended());
    const seconds = inSeconds(timeout);
    this.ready = this.run([
      'SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED',
      `SET autocommit = 1, completion_type = 0, sql_safe_updates = 0, sql_select_limit = ~0,
        sql_mode = 'STRICT_ALL_TABLES', innodb_lock_wait_timeout = ${seconds},
        lock_wait_timeout = ${seconds}`,
    ]).then(() => false);
  }

  run(statements: readonly string[]): Promise<Row[][]> {
    return new Promise((resolve, reject) => {
      this.connection.query(statements.join(';'), (error, result: unknown) => {
        if (error) return reject(error);
        const results = statements.length === 1 ? [result] : (result as unknown[]);
        resolve(results.map((rows) => (Array.isArray(rows) ? (rows as Row[]) : [])));
      });
    });
  }

  destroy(): void {
    // `end` says goodbye, which keeps the server's log quiet, but would wait for a silent server.
    this.connection.end(() => {});
    (this.connection as Connection & { stream: Duplex }).stream.destroy();
  }
}
