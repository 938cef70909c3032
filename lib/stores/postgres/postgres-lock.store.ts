import type { PoolConfig } from 'pg';
import { checkSource, readConnections } from '../sql/source.js';
import { SqlLockStore } from '../sql/sql-lock.store.js';
import { POSTGRES } from './postgres-dialect.js';
import { PostgresSession } from './postgres-session.js';

/** Locks of every kind in a PostgreSQL table, which is created on first use. */
export class PostgresLockStore extends SqlLockStore {
  /**
   * @param source A `postgres://` URL, or the options of a `pg` pool, whose `max` defaults to 2.
   * @throws TypeError for a malformed URL or `max`, or for a pool or client in place of options.
   */
  constructor(source: string | PoolConfig) {
    checkSource(source, 'PostgresLockStore', ['postgres', 'postgresql']);
    const config = typeof source === 'string' ? { connectionString: source.trim() } : source;
    super({
      dialect: POSTGRES,
      connections: readConnections(config.max, 'PostgresLockStore: max'),
      connect: (events) => new PostgresSession(config, events),
    });
  }
}
