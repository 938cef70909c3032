import { COUNTERS, LONGEST_ABOUT, TICKETS, type Dialect, type Values } from '../sql/database.js';
import { aboutRows, among } from '../sql/literals.js';

/** The channel on which instances wake each other. */
export const CHANNEL = TICKETS;

const CLOCK = "floor(date_part('epoch', now()) * 1000)::bigint";

export const LITERALS: Values = {
  bytes: (hex) => `E'\\\\x${hex}'::bytea`,
  number: (value) => `${Number(value)}`,
};

export const quoteName = (name: string): string => `"${name.replaceAll('"', '""')}"`;

export function createTables(tickets: string, counters: string): string[] {
  return [
    `CREATE TABLE IF NOT EXISTS ${tickets} (
  owner bytea PRIMARY KEY,
  lock_key bytea NOT NULL,
  token bigint NOT NULL,
  permits integer NOT NULL,
  claimed_at bigint NOT NULL,
  expires_at bigint NOT NULL,
  about bytea NOT NULL,
  UNIQUE (lock_key, token)
)`,
    `CREATE TABLE IF NOT EXISTS ${counters} (
  stripe integer PRIMARY KEY,
  next_token bigint NOT NULL
)`,
  ];
}

/**
 * The statements that create the tables in the first schema of the search path, for a migration.
 * Each is safe to repeat.
 */
export const POSTGRES_DDL: readonly string[] = createTables(TICKETS, COUNTERS);

export function postgresDialect(schema: string): Dialect {
  const tickets = `${quoteName(schema)}.${TICKETS}`;
  return {
    tickets,
    counters: `${quoteName(schema)}.${COUNTERS}`,
    clock: CLOCK,
    literals: LITERALS,
    longestAbout: LONGEST_ABOUT,
    derivedTable: (columns, rows) =>
      `(VALUES ${rows.map((row) => `(${row.join()})`).join()}) c (${columns.join()})`,
    onDuplicate: 'ON CONFLICT (stripe) DO UPDATE SET',
    change: ({ owners, where, set, movesRow }) => [
      aboutRows(owners.length, LITERALS, (values) => {
        // The weaker row lock goes with a guard's, so a guarded lock can still be renewed.
        const strength = set && !movesRow ? 'NO KEY UPDATE' : 'UPDATE';
        return `${set ? `UPDATE ${tickets} SET ${set(CLOCK, values)}` : `DELETE FROM ${tickets}`}
          WHERE owner = ANY (ARRAY(SELECT owner FROM ${tickets}
          WHERE ${among(values, 'owner', owners)} AND ${where(CLOCK, values)}
          FOR ${strength} SKIP LOCKED)) RETURNING owner`;
      }),
    ],
    publish: (message) => `pg_notify('${CHANNEL}', ${message}::text)`,
    // FOR UPDATE would fail a REPEATABLE READ transaction whenever the lease was renewed during it.
    guard: (where) => `SELECT owner FROM ${tickets} WHERE ${where} FOR KEY SHARE`,
  };
}
