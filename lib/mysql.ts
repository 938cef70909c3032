export { MYSQL_DDL } from './stores/mysql/mysql-dialect.js';
export { MySqlLockStore } from './stores/mysql/mysql-lock.store.js';
export type { TransactionConnection } from './stores/sql/sql-lock.store.js';
