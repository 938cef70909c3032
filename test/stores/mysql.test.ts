import { describe, test } from 'vitest';
import { MySqlLockStore } from '../../lib/mysql.js';
import { storeConformance } from '../../lib/testing.js';
import { startMysql } from '../support/mysql.js';
const server = await startMysql();
describe('conformance', () => {
  for (const { name, run } of storeConformance(() => new MySqlLockStore(server.url)))
    test.concurrent(name, run);
});
