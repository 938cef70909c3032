import { StoreRefusedError } from '../../contract/index.js';
import type { Refusals } from '../common/refusals.js';
import { LONGEST_ABOUT, TICKETS } from '../sql/database.js';
import type { Database, Fault, Send, Tables } from '../sql/database.js';
import { TLS_REFUSALS } from '../sql/tls.js';
import { createTables, mysqlDialect, namesMariaDb, WIDEN_ABOUT } from './mysql-dialect.js';
import { mysqlSafeguards, SHOW_SETTINGS } from './mysql-safeguards.js';
import { MySqlSession } from './mysql-session.js';
import type { MySqlSource } from './mysql-source.js';

const FAULTS: Record<string, Fault> = {
  ER_NO_SUCH_TABLE: 'no-table',
  ER_LOCK_DEADLOCK: 'deadlock',
  ER_CHECKREAD: 'deadlock',
  ER_LOCK_WAIT_TIMEOUT: 'timed-out',
};

const REFUSALS: Refusals = [
  [
    /insecure transport/,
    'MySQL does not let this user in without TLS. Add ssl-mode=REQUIRED to the URL',
  ],
  [
    /needs the server's RSA public key/,
    "MySQL's login needs a safe way to send the password. Add ssl-mode=VERIFY_IDENTITY to the " +
      "URL, with ssl-ca if its authority is private, or pass the server's key as serverPublicKey",
  ],
  [
    /^(AUTH_SWITCH_PLUGIN_ERROR|MYSQL_CLEAR_PASSWORD_NOT_ENABLED|ER_NOT_SUPPORTED_AUTH_MODE|ER_PLUGIN_IS_NOT_LOADED) |unknown plugin/,
    "mysql2 cannot log in by this user's authentication plugin",
  ],
  [
    /^ER_(ACCOUNT_HAS_BEEN_LOCKED|MUST_CHANGE_PASSWORD\w*) |account is locked/,
    'this MySQL account is locked, or its password has expired',
  ],
  [/^ER_ACCESS_DENIED(_NO_PASSWORD)?_ERROR /, 'MySQL refused the user name or password'],
  [/^ER_BAD_DB_ERROR /, 'MySQL has no such database'],
  [
    /^ER_((DB|TABLE|COLUMN)ACCESS_DENIED_ERROR|HOST_NOT_PRIVILEGED) /,
    'MySQL denies this user a privilege that locks need',
  ],
  [/^ER_BAD_FIELD_ERROR /, 'MySQL has a lock table that does not match the exported DDL'],
  ...TLS_REFUSALS,
];

const SELECT_LONGEST_ABOUT = `SELECT CHARACTER_MAXIMUM_LENGTH FROM information_schema.COLUMNS
  WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = '${TICKETS}' AND COLUMN_NAME = 'about'`;

/** A MySQL or MariaDB server and the way to it. */
export function mysqlDatabase(source: MySqlSource, mayCreate: boolean): Database {
  let widening: Promise<unknown> | undefined;
  return {
    name: 'MySQL',
    faults: FAULTS,
    refusals: REFUSALS,
    pool: source.pool,
    createTables: mayCreate,
    createSession: (events, timeout) => new MySqlSession(source, events, timeout),
    async findTables(send, warn) {
      let tables = await readTables(send);
      if (mayCreate && isNarrow(tables)) {
        // Only once, because every request waits behind it while a guard keeps it waiting.
        await (widening ??= send({ writes: [], reads: [WIDEN_ABOUT] }).catch(() => {}));
        tables = await readTables(send);
      }
      if (isNarrow(tables)) {
        warn(
          `The column about of ${TICKETS} is too short, so some deadlocks may go unnoticed. ` +
            'Run the exported DDL again.',
        );
      }
      return tables;
    },
    // A thread that waits for its client is not stalled: it has only lost its connection.
    selectIfBusy: (backend, seconds) => `SELECT 1 FROM information_schema.PROCESSLIST
      WHERE ID = ${backend} AND ID <> CONNECTION_ID() AND COMMAND IN ('Query', 'Killed')
      AND TIME >= ${seconds} AND COALESCE(STATE, '') NOT IN ('Writing to net', 'Sending to client')`,
    selectSettings: SHOW_SETTINGS,
    safeguards: mysqlSafeguards,
  };
}

const isNarrow = ({ dialect }: Tables): boolean => dialect.longestAbout < LONGEST_ABOUT;

async function readTables(send: Send): Promise<Tables> {
  const [current, setting, column] = await send({
    writes: [],
    reads: [
      'SELECT DATABASE(), VERSION()',
      "SHOW VARIABLES LIKE 'innodb_snapshot_isolation'",
      SELECT_LONGEST_ABOUT,
    ],
  });
  const [database, version] = current!.rows[0] as (string | Buffer | null)[];
  if (database === null) {
    throw new StoreRefusedError('MySQL needs a database for the lock tables. Name it in the URL');
  }
  const dialect = mysqlDialect(String(database), {
    isMariaDb: namesMariaDb(version),
    hasSnapshotIsolation: setting!.rows.length > 0,
    longestAbout: Math.min(Number(column!.rows[0]?.[0] ?? Infinity), LONGEST_ABOUT),
  });
  // A CREATE commits by itself, so these need no transaction.
  return {
    dialect,
    create: { writes: [], reads: createTables(dialect.tickets, dialect.counters) },
  };
}
