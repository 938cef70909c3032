import type { PoolOptions } from 'mysql2';
import { checkSource, readConnections } from '../sql/source.js';
import { SqlLockStore } from '../sql/sql-lock.store.js';
import { MYSQL } from './mysql-dialect.js';
import { MySqlSession } from './mysql-session.js';

/** Locks of every kind in a MySQL 8 or MariaDB 10.6 table, which is created on first use. */
export class MySqlLockStore extends SqlLockStore {
  /**
   * @param source A `mysql://` or `mariadb://` URL, or the options of a `mysql2` pool, whose
   * `connectionLimit` defaults to 2.
   * @throws TypeError for a malformed URL or `connectionLimit`, or for a pool or connection in
   * place of options.
   */
  constructor(source: string | PoolOptions) {
    checkSource(source, 'MySqlLockStore', ['mysql', 'mariadb']);
    const options = typeof source === 'string' ? { uri: source.trim() } : source;
    super({
      dialect: MYSQL,
      connections: readConnections(options.connectionLimit, 'MySqlLockStore: connectionLimit'),
      connect: (events, timeout) => new MySqlSession(options, events, timeout),
    });
  }
}
