import { test } from 'vitest';
import { MemoryLockStore } from '../../lib/index.js';
import { storeConformance } from '../../lib/testing.js';

for (const { name, run } of storeConformance(() => new MemoryLockStore()))
  test.concurrent(name, run);
