import { COUNTERS, TICKETS, type Dialect } from '../sql/dialect.js';

/** The statements that create the tables, for a migration. Each is safe to repeat. */
export const MYSQL_DDL: readonly string[] = [
  // A second unique index would make inserts lock gaps, and so wait for other keys.
  `CREATE TABLE IF NOT EXISTS ${TICKETS} (
  owner VARBINARY(64) PRIMARY KEY,
  lock_key VARBINARY(1280) NOT NULL,
  token BIGINT NOT NULL,
  permits INT NOT NULL,
  claimed_at BIGINT NOT NULL,
  expires_at BIGINT NOT NULL,
  about VARBINARY(1800) NOT NULL,
  INDEX queue (lock_key, token)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC`,
  `CREATE TABLE IF NOT EXISTS ${COUNTERS} (
  stripe INT PRIMARY KEY,
  next_token BIGINT NOT NULL
) ENGINE = InnoDB`,
];

/** In UTC, since local time repeats an hour each year. */
const CLOCK = "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000)";

/** The server's time-outs are whole seconds. */
export const inSeconds = (milliseconds: number): number => Math.ceil(milliseconds / 1000);

/** Any other way to the rows would lock more of them. */
const lockOwners = (where: string): string =>
  `SELECT owner FROM ${TICKETS} FORCE INDEX (PRIMARY) WHERE ${where} FOR UPDATE`;

export const MYSQL: Dialect = {
  name: 'MySQL',
  clock: CLOCK,
  now: '@now',
  // A statement that fails leaves the transaction open, and a client that is cut off cannot end it.
  begin: (timeout) => [
    'START TRANSACTION',
    `SET @now = ${CLOCK}, wait_timeout = ${inSeconds(timeout)}`,
  ],
  commit: ['COMMIT', 'SET wait_timeout = DEFAULT'],
  create: MYSQL_DDL,
  bytes: (hex) => `X'${hex}'`,
  // MySQL and MariaDB spell VALUES differently.
  values(columns, [first, ...rest]) {
    const named = first!.map((value, index) => `${value} AS ${columns[index]}`);
    return `(SELECT ${[named, ...rest].map((row) => row.join()).join(' UNION ALL SELECT ')}) c`;
  },
  onDuplicate: 'ON DUPLICATE KEY UPDATE',
  change(where, set) {
    const free = `${lockOwners(where)} SKIP LOCKED`;
    // DISTINCT keeps the derived table from being merged, which would lose its SKIP LOCKED.
    const join = `(${free.replace('SELECT', 'SELECT DISTINCT')}) f
      STRAIGHT_JOIN ${TICKETS} t FORCE INDEX (PRIMARY) ON t.owner = f.owner`;
    return [free, set ? `UPDATE ${join} SET ${set}` : `DELETE t FROM ${join}`];
  },
  guard: lockOwners,
  // Locking a row that is not there locks its gap, where other keys' tickets must go.
  unguard: 'ROLLBACK AND CHAIN',
  faults: {
    ER_NO_SUCH_TABLE: 'no-table',
    ER_LOCK_DEADLOCK: 'rolled-back',
    ER_ACCESS_DENIED_ERROR: 'password',
    ER_ACCESS_DENIED_NO_PASSWORD_ERROR: 'password',
    ER_BAD_DB_ERROR: 'database',
    ER_NO_DB_ERROR: 'database',
    ER_DBACCESS_DENIED_ERROR: 'privilege',
    ER_TABLEACCESS_DENIED_ERROR: 'privilege',
    ER_COLUMNACCESS_DENIED_ERROR: 'privilege',
    ER_HOST_NOT_PRIVILEGED: 'privilege',
    ER_BAD_FIELD_ERROR: 'schema',
  },
};
