import { describe, test } from 'vitest';
import { PostgresLockStore } from '../../lib/postgres.js';
import { storeConformance } from '../../lib/testing.js';
import { startPostgres } from '../support/postgres.js';
const server = await startPostgres();
describe('conformance', () => {
  for (const { name, run } of storeConformance(() => new PostgresLockStore(server.url)))
    test.concurrent(name, run);
});
