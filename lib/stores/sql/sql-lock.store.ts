import type { Lock, LockStore, StoreConnection, StoreContext } from '../../contract/index.js';
import { outsideCallers } from '../common/outside-callers.js';
import type { Database, Dialect } from './database.js';
import { guardTickets, type TransactionConnection } from './guard.js';
import { Lane } from './lane.js';
import { SqlConnection } from './sql-connection.js';

/** What the PostgreSQL and MySQL stores share. */
export abstract class SqlLockStore implements LockStore {
  /** For messages. */
  readonly name: string;
  readonly #database: Database;

  protected constructor(database: Database) {
    this.name = database.name;
    this.#database = database;
  }

  /** Called by the module. Connections are made when they are first needed. */
  open(context: StoreContext): StoreConnection {
    return outsideCallers(new SqlConnection(this.#database, context));
  }

  /**
   * Keeps the next holder out until your transaction ends, even if this process freezes. Call it
   * last before the commit, on the database that has the lock table.
   *
   * @throws LockLostError if the lock is gone. Roll back then.
   * @throws TypeError if the connection has no transaction open.
   */
  async guardTransaction(connection: TransactionConnection, lock: Lock): Promise<void> {
    lock.assertHeld();
    // Read before anything is awaited: from now on the core passes the lock to no local caller.
    const { tickets } = lock;
    const dialect = this.#database.dialect ?? (await findDialect(this.#database));
    await guardTickets(connection, dialect, tickets, lock.keys);
  }
}

/** For a store object that only guards. The caller's connection may have another search path. */
async function findDialect(database: Database): Promise<Dialect> {
  const ignore = (): undefined => undefined;
  const lane = new Lane(database, {
    timeout: database.pool.connectTimeout,
    isNeeded: () => false,
    heard: ignore,
    stoppedHearing: ignore,
    warn: ignore,
  });
  // A lane finds the tables before it sends its first batch, even an empty one.
  await lane.ask('query', ignore).finally(() => lane.keeper.close());
  return database.dialect!;
}
