import type { Duplex } from 'node:stream';
import mysql, { type Connection, type ResultSetHeader } from 'mysql2';
import type { Request, Result, Row, Session, SessionEvents } from '../sql/database.js';
import { spellOut } from '../sql/literals.js';
import { LITERALS, namesMariaDb } from './mysql-dialect.js';
import type { MySqlSource } from './mysql-source.js';

/** One connection to MySQL or MariaDB. */
export class MySqlSession implements Session {
  readonly hears = false;
  backend: number | undefined;
  private readonly connection: Connection;
  /** The server's time-outs are whole seconds. */
  private readonly seconds: number;
  private begin = ['START TRANSACTION'];
  private afterTransaction: string[] = [];

  constructor(source: MySqlSource, events: SessionEvents, timeout: number) {
    this.connection = mysql.createConnection(source.connectionOptions());
    // Not among the options, because versions of mysql2 that always fetch it would print a warning.
    if (source.fetchesServerKey) this.connection.config.allowPublicKeyRetrieval = true;
    this.connection.on('error', () => events.ended());
    this.seconds = Math.max(Math.floor(timeout / 1000), 1);
  }

  async open(): Promise<void> {
    const { seconds } = this;
    const [identity] = await this.query([
      'SELECT CONNECTION_ID(), VERSION() LIMIT 1',
      'SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED',
      `SET autocommit = 1, completion_type = 0, sql_safe_updates = 0, sql_select_limit = ~0,
        sql_mode = 'STRICT_ALL_TABLES', innodb_lock_wait_timeout = ${seconds},
        lock_wait_timeout = ${seconds}`,
    ]);
    const [backend, version] = identity!.rows[0]!;
    this.backend = Number(backend);

    // A statement that fails leaves its transaction open, and a client that is cut off cannot end
    // it. Only MariaDB has a time-out for just that; MySQL's must be set for each transaction.
    if (namesMariaDb(version)) {
      await this.query([`SET idle_transaction_timeout = ${seconds}`]);
    } else {
      this.begin = ['START TRANSACTION', `SET wait_timeout = ${seconds}`];
      this.afterTransaction = ['SET wait_timeout = DEFAULT'];
    }
  }

  async send({ writes, reads }: Request): Promise<Result[]> {
    // A single statement is a transaction by itself.
    const before = writes.length > 1 ? this.begin : [];
    const after = writes.length > 1 ? ['COMMIT', ...this.afterTransaction] : [];
    const script = [...before, ...writes, ...after, ...reads];
    const results = await this.query(script.map((statement) => spellOut(statement, LITERALS)));
    results.splice(before.length + writes.length, after.length);
    return results.slice(before.length);
  }

  rollBack(): Promise<unknown> {
    return this.query(['ROLLBACK', ...this.afterTransaction]);
  }

  destroy(): void {
    // `end` says goodbye, which keeps the server's log quiet, but would wait for a silent server.
    this.connection.end(() => {});
    (this.connection as Connection & { stream: Duplex }).stream.destroy();
  }

  private query(statements: readonly string[]): Promise<Result[]> {
    return new Promise((resolve, reject) => {
      this.connection.query(statements.join(';'), (error, reply: unknown) => {
        if (error) return reject(error);
        const replies = statements.length === 1 ? [reply] : (reply as unknown[]);
        resolve(replies.map(toResult));
      });
    });
  }
}

function toResult(reply: unknown): Result {
  if (Array.isArray(reply)) return { rows: reply as Row[], count: 0 };
  const { affectedRows, insertId } = reply as ResultSetHeader;
  return { rows: [], count: affectedRows, reported: Number(insertId) };
}
