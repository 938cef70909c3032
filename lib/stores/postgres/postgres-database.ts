import type { Refusals } from '../common/refusals.js';
import type { Database, Fault } from '../sql/database.js';
import { TLS_REFUSALS } from '../sql/tls.js';
import { postgresSafeguards, SELECT_SETTINGS } from './postgres-safeguards.js';
import { PostgresSession } from './postgres-session.js';
import type { PostgresSource } from './postgres-source.js';
import { TableFinder } from './postgres-tables.js';

const FAULTS: Record<string, Fault> = {
  '42P01': 'no-table',
  '40001': 'deadlock',
  '40P01': 'deadlock',
  '55P03': 'timed-out',
  '57014': 'timed-out',
  UNCONFIRMED: 'timed-out',
};

/** PgBouncer's refusals, and the one of `pg` for a missing password, are known only by their text. */
const REFUSALS: Refusals = [
  [
    /^28000 .*(no encryption|SSL off)|SSL required|connection is insecure/,
    'PostgreSQL does not let this user in without TLS. Add sslmode=require to the URL',
  ],
  [
    /^28000 |^28P01 |authentication failed|no such user|password must be a/,
    'PostgreSQL refused the user name or password',
  ],
  [/^3D000 |^3F000 |no such database/, 'PostgreSQL has no such database or schema'],
  [/^42501 /, 'PostgreSQL denies this user a privilege that locks need'],
  [/^42703 /, 'PostgreSQL has a lock table that does not match the exported DDL'],
  ...TLS_REFUSALS,
];

/** A PostgreSQL server and the way to it. */
export function postgresDatabase(
  source: PostgresSource,
  schema: string | undefined,
  createTables: boolean,
): Database {
  const finder = new TableFinder({ chosen: schema, suggested: source.schema });
  return {
    name: 'PostgreSQL',
    faults: FAULTS,
    refusals: REFUSALS,
    pool: source.pool,
    createTables,
    createSession: (events, timeout) => new PostgresSession(source, events, timeout),
    findTables: (send, warn) => finder.find(send, warn),
    // A backend that waits for its client is not stalled: it has only lost its connection.
    selectIfBusy: (backend, seconds) => `SELECT 1 FROM pg_stat_activity WHERE pid = ${backend}
      AND state = 'active' AND pid <> pg_backend_pid() AND wait_event_type IS DISTINCT FROM 'Client'
      AND query_start <= now() - interval '${seconds} seconds'`,
    selectSettings: SELECT_SETTINGS,
    safeguards: postgresSafeguards,
  };
}
