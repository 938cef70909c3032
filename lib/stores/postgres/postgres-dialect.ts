import { COUNTERS, TICKETS, type Dialect } from '../sql/dialect.js';

/** The channel on which instances wake each other. */
export const CHANNEL = TICKETS;

/** The statements that create the tables, for a migration. Each is safe to repeat. */
export const POSTGRES_DDL: readonly string[] = [
  `CREATE TABLE IF NOT EXISTS ${TICKETS} (
  owner bytea PRIMARY KEY,
  lock_key bytea NOT NULL,
  token bigint NOT NULL,
  permits integer NOT NULL,
  claimed_at bigint NOT NULL,
  expires_at bigint NOT NULL,
  about bytea NOT NULL,
  UNIQUE (lock_key, token)
)`,
  `CREATE TABLE IF NOT EXISTS ${COUNTERS} (
  stripe integer PRIMARY KEY,
  next_token bigint NOT NULL
)`,
];

const NOW = "floor(date_part('epoch', now()) * 1000)::bigint";

export const POSTGRES: Dialect = {
  name: 'PostgreSQL',
  clock: NOW,
  now: NOW,
  // Set for each transaction, because a pooler does not keep a session's settings.
  begin: (timeout) => [
    'BEGIN ISOLATION LEVEL READ COMMITTED',
    'SET LOCAL synchronous_commit = on',
    `SET LOCAL lock_timeout = ${timeout}`,
  ],
  commit: ['COMMIT'],
  // IF NOT EXISTS alone fails for all but one of the sessions that race.
  create: [
    'BEGIN ISOLATION LEVEL READ COMMITTED',
    `SELECT pg_advisory_xact_lock(hashtext('${TICKETS}'))`,
    ...POSTGRES_DDL,
    'COMMIT',
  ],
  bytes: (hex) => `E'\\\\x${hex}'::bytea`,
  values: (columns, rows) =>
    `(VALUES ${rows.map((row) => `(${row.join()})`).join()}) c (${columns.join()})`,
  onDuplicate: 'ON CONFLICT (stripe) DO UPDATE SET',
  change: (where, set) => [
    `${set ? `UPDATE ${TICKETS} SET ${set}` : `DELETE FROM ${TICKETS}`}
      WHERE owner = ANY (ARRAY(SELECT owner FROM ${TICKETS} WHERE ${where}
      FOR ${set ? 'NO KEY UPDATE' : 'UPDATE'} SKIP LOCKED)) RETURNING owner`,
  ],
  publish: (from) => `SELECT pg_notify('${CHANNEL}', c.message) FROM ${from}`,
  // FOR UPDATE would fail a REPEATABLE READ transaction whenever the lease was renewed during it.
  guard: (where) => `SELECT owner FROM ${TICKETS} WHERE ${where} FOR KEY SHARE`,
  wasDeleted(error) {
    const { code, routine } = error as { code?: string; routine?: string };
    return code === '40001' && routine === 'ExecLockRows';
  },
  faults: {
    '42P01': 'no-table',
    '40001': 'rolled-back',
    '40P01': 'rolled-back',
    '28000': 'password',
    '28P01': 'password',
    '3D000': 'database',
    '3F000': 'database',
    '42501': 'privilege',
    '42703': 'schema',
  },
};
