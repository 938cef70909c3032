export { POSTGRES_DDL } from './stores/postgres/postgres-dialect.js';
export { PostgresLockStore } from './stores/postgres/postgres-lock.store.js';
export type { TransactionConnection } from './stores/sql/sql-lock.store.js';
