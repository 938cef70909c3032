import { LockLostError } from '../../contract/index.js';
import type { Lock, LockStore, StoreConnection, StoreContext } from '../../contract/index.js';
import type { Database } from './dialect.js';
import { SqlConnection } from './sql-connection.js';
import { Statements } from './statements.js';

/**
 * A connection with a transaction open: a `pg` client, a `mysql2/promise` connection, or a wrapper
 * whose `query` resolves the rows.
 */
export interface TransactionConnection {
  /** Runs one statement in the transaction. */
  query(sql: string): Promise<unknown>;
}

/** What the PostgreSQL and MySQL stores share. */
export abstract class SqlLockStore implements LockStore {
  /** For messages. */
  readonly name: string;

  protected constructor(private readonly database: Database) {
    this.name = database.dialect.name;
  }

  /** Called by the module. Connections are made when they are first needed. */
  open(context: StoreContext): StoreConnection {
    return new SqlConnection(this.database, context);
  }

  /**
   * Keeps the next holder out until your transaction ends, even if this process freezes. Call it
   * last before the commit, on the database that has the lock table.
   *
   * @throws LockLostError if the lock is gone. Roll back then.
   * @throws TypeError if the connection has no transaction open.
   */
  async guardTransaction(connection: TransactionConnection, lock: Lock): Promise<void> {
    const { dialect } = this.database;
    lock.assertHeld();
    await demandTransaction(connection);
    const owners = lock.tickets.map(({ owner }) => owner);
    let cause: unknown;
    const result = await connection.query(new Statements(dialect).guard(owners)).catch((error) => {
      if (!dialect.wasDeleted?.((cause = error))) throw error;
      return [];
    });
    const guarded = new Set(ownersIn(result));
    const missing = owners.findIndex((owner) => !guarded.has(owner));
    if (missing < 0) return;
    if (dialect.unguard) await connection.query(dialect.unguard);
    throw new LockLostError(lock.keys[missing]!, 'the transaction found no row for it', cause);
  }
}

/** Outside a transaction the row would be free again at once, and nothing would be guarded. */
async function demandTransaction(connection: TransactionConnection): Promise<void> {
  try {
    await connection.query('SAVEPOINT lock_guard');
    await connection.query('RELEASE SAVEPOINT lock_guard');
  } catch (cause) {
    if (!NO_TRANSACTION.has((cause as NodeJS.ErrnoException).code)) throw cause;
    throw new TypeError('guardTransaction needs the connection of an open transaction', { cause });
  }
}

const NO_TRANSACTION = new Set<unknown>(['25P01', 'ER_SP_DOES_NOT_EXIST']);

/** pg resolves `{ rows }`, mysql2 `[rows, fields]`, and most wrappers the rows themselves. */
function ownersIn(result: unknown): string[] {
  const outer = (result as { rows?: unknown[] }).rows ?? (result as unknown[]);
  const rows = (Array.isArray(outer[0]) ? outer[0] : outer) as object[];
  return rows.map((row) => String(Buffer.from(Object.values(row)[0] as Uint8Array)));
}
