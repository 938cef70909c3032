import type { PoolOptions } from 'mysql2';
import { readOptions } from '../../contract/read-options.js';
import { SqlLockStore } from '../sql/sql-lock.store.js';
import { mysqlDatabase } from './mysql-database.js';
import { readMySqlSource } from './mysql-source.js';

/** Who creates a `MySqlLockStore`'s tables. */
export interface MySqlLockStoreOptions {
  /** Set it to `false` if your migrations create the tables from `MYSQL_DDL`. Default: `true`. */
  readonly createTables?: boolean;
}

/** Locks of every kind in a MySQL 8 or MariaDB 10.6 table, which is created on first use. */
export class MySqlLockStore extends SqlLockStore {
  /**
   * @param source A `mysql://` or `mariadb://` URL, or the options of a `mysql2` pool, whose
   * `connectionLimit` defaults to 2.
   * @throws TypeError for a malformed URL or option, for a URL parameter that cannot be honoured,
   * or for a pool or connection in place of options.
   */
  constructor(source: string | PoolOptions, options?: MySqlLockStoreOptions) {
    const { createTables = true } = readOptions(options, ['createTables'], 'MySqlLockStore');
    super(mysqlDatabase(readMySqlSource(source), createTables));
  }
}
