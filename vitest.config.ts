import { resolve } from 'node:path';
import { defaultExclude, defineConfig } from 'vitest/config';

/** These keep the processor busy, and would hold up the timers of any test beside them. */
const HEAVY = [
  'test/{floods,mixed,package,simulation,transactions,types}/*.test.ts',
  'test/docs/docs.test.ts',
  'test/redis/leaks.test.ts',
  'test/redis/{model,simulation}/*.test.ts',
];

/** The others mostly wait for servers and leases, so more of them fit side by side. */
const LIGHT_WORKERS = 4;

export default defineConfig({
  resolve: {
    alias: [
      { find: /^nestjs-distributed-lock$/, replacement: resolve('lib/index.ts') },
      { find: /^nestjs-distributed-lock\/(\w+)$/, replacement: resolve('lib/$1.ts') },
    ],
  },
  test: {
    setupFiles: ['test/support/setup.ts'],
    testTimeout: 150_000,
    hookTimeout: 60_000,
    projects: [
      {
        extends: true,
        test: {
          name: 'light',
          include: ['test/**/*.test.ts'],
          exclude: [...defaultExclude, ...HEAVY],
          maxWorkers: LIGHT_WORKERS,
        },
      },
      {
        extends: true,
        resolve: { alias: [{ find: /^ioredis$/, replacement: 'ioredis5' }] },
        test: {
          name: 'ioredis 5',
          include: ['test/redis/{conformance,access,failover}.test.ts'],
          maxWorkers: LIGHT_WORKERS,
        },
      },
      {
        extends: true,
        test: { name: 'heavy', include: HEAVY, maxWorkers: 2, sequence: { groupOrder: 1 } },
      },
    ],
  },
});
