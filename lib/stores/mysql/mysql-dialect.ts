import { COUNTERS, LONGEST_ABOUT, TICKETS } from '../sql/database.js';
import type { Dialect, RowChange, Values } from '../sql/database.js';
import { among } from '../sql/literals.js';

/** In UTC, since local time repeats an hour each year. */
const CLOCK = "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000)";

export const LITERALS: Values = {
  bytes: (hex) => `X'${hex}'`,
  number: (value) => `${Number(value)}`,
};

export function createTables(tickets: string, counters: string): string[] {
  return [
    // A second unique index would make inserts lock gaps, and so wait for other keys.
    `CREATE TABLE IF NOT EXISTS ${tickets} (
  owner VARBINARY(64) PRIMARY KEY,
  lock_key VARBINARY(1280) NOT NULL,
  token BIGINT NOT NULL,
  permits INT NOT NULL,
  claimed_at BIGINT NOT NULL,
  expires_at BIGINT NOT NULL,
  about VARBINARY(${LONGEST_ABOUT}) NOT NULL,
  INDEX queue (lock_key, token)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC`,
    `CREATE TABLE IF NOT EXISTS ${counters} (
  stripe INT PRIMARY KEY,
  next_token BIGINT NOT NULL
) ENGINE = InnoDB`,
  ];
}

/** Earlier releases made the column shorter. No row is rewritten. */
export const WIDEN_ABOUT = `ALTER TABLE ${TICKETS} MODIFY about VARBINARY(${LONGEST_ABOUT}) NOT NULL`;

/** The statements that create or update the tables, for a migration. Each is safe to repeat. */
export const MYSQL_DDL: readonly string[] = [...createTables(TICKETS, COUNTERS), WIDEN_ABOUT];

/** What sets one server and its tables apart from the others of their family. */
export interface Flavour {
  readonly isMariaDb: boolean;
  /** Whether it knows MariaDB's `innodb_snapshot_isolation`. */
  readonly hasSnapshotIsolation: boolean;
  readonly longestAbout: number;
}

/** `version` is the server's `VERSION()`. */
export const namesMariaDb = (version: unknown): boolean => String(version).includes('MariaDB');

export function mysqlDialect(database: string, flavour: Flavour): Dialect {
  const quoted = `\`${database.replaceAll('`', '``')}\``;
  const tickets = `${quoted}.${TICKETS}`;
  // With that setting on, a renewal after the transaction's snapshot would fail the guard.
  const guardSettings = flavour.hasSnapshotIsolation
    ? 'SET STATEMENT innodb_snapshot_isolation = OFF FOR '
    : '';
  return {
    tickets,
    counters: `${quoted}.${COUNTERS}`,
    clock: CLOCK,
    literals: LITERALS,
    longestAbout: flavour.longestAbout,
    // MySQL and MariaDB spell VALUES differently.
    derivedTable(columns, [first, ...rest]) {
      const named = first!.map((value, index) => `${value} AS ${columns[index]}`);
      return `(SELECT ${[named, ...rest].map((row) => row.join()).join(' UNION ALL SELECT ')}) c`;
    },
    onDuplicate: 'ON DUPLICATE KEY UPDATE',
    change: (change) => changeRows(tickets, change, flavour),
    report: (value) => `0 * LAST_INSERT_ID(${value})`,
    guard: (where) => `${guardSettings}SELECT owner ${lockRows(tickets, where)}`,
    // Locking a row that is not there locks its gap, where other keys' tickets must go.
    unguard: 'ROLLBACK AND CHAIN',
  };
}

/** Any other way to the rows would lock more of them. */
function lockRows(tickets: string, where: string): string {
  return `FROM ${tickets} FORCE INDEX (PRIMARY) WHERE ${where} FOR UPDATE`;
}

function changeRows(tickets: string, change: RowChange, { isMariaDb }: Flavour): string[] {
  const { owners, where, set } = change;
  // There is no RETURNING. Several owners are selected first, and both steps must see one time.
  const now = owners.length === 1 ? CLOCK : '@now';
  const matching = `${among(LITERALS, 'owner', owners)} AND ${where(now, LITERALS)}`;
  const free = `${lockRows(tickets, matching)} SKIP LOCKED`;
  const assignments = set?.(now, LITERALS);

  // MariaDB lets a statement select from the table that it changes, which saves a temporary table.
  if (owners.length === 1 && isMariaDb) {
    const head = set ? `UPDATE ${tickets} SET ${assignments}` : `DELETE FROM ${tickets}`;
    return [`${head} WHERE owner = (SELECT owner ${free})`];
  }
  // DISTINCT keeps the derived table from being merged, which would lose its SKIP LOCKED.
  const join = `(SELECT DISTINCT owner AS free_owner ${free}) f
    STRAIGHT_JOIN ${tickets} t FORCE INDEX (PRIMARY) ON t.owner = f.free_owner`;
  const write = set ? `UPDATE ${join} SET ${assignments}` : `DELETE t FROM ${join}`;
  return owners.length === 1 ? [write] : [`SET @now = ${CLOCK}`, `SELECT owner ${free}`, write];
}
