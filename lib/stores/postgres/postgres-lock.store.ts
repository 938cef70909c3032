import type { PoolConfig } from 'pg';
import { readOptions } from '../../contract/read-options.js';
import { SqlLockStore } from '../sql/sql-lock.store.js';
import { postgresDatabase } from './postgres-database.js';
import { readPostgresSource, readSchema } from './postgres-source.js';

/** Where a `PostgresLockStore` keeps its tables, and who creates them. */
export interface PostgresLockStoreOptions {
  /**
   * The schema of the lock tables. By default it is the one that already has them, or else the
   * URL's `?schema=`, or else the first of the user's search path.
   */
  readonly schema?: string;
  /** Set it to `false` if your migrations create the tables from `POSTGRES_DDL`. Default: `true`. */
  readonly createTables?: boolean;
}

/** Locks of every kind in a PostgreSQL table, which is created on first use. */
export class PostgresLockStore extends SqlLockStore {
  /**
   * @param source A `postgres://` URL, or the options of a `pg` pool, whose `max` defaults to 2.
   * @throws TypeError for a malformed URL or option, for a URL parameter that cannot be honoured,
   * or for a pool or client in place of options.
   */
  constructor(source: string | PoolConfig, options?: PostgresLockStoreOptions) {
    const clean = readOptions(options, ['schema', 'createTables'], 'PostgresLockStore');
    const { schema, createTables = true } = clean;
    super(postgresDatabase(readPostgresSource(source), readSchema(schema), createTables));
  }
}
