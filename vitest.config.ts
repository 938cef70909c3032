import { resolve } from 'node:path';
import { defineConfig } from 'vitest/config';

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
    maxWorkers: 3,
    projects: [
      { extends: true, test: { name: 'all', include: ['test/**/*.test.ts'] } },
      {
        extends: true,
        resolve: { alias: [{ find: /^ioredis$/, replacement: 'ioredis5' }] },
        test: {
          name: 'ioredis 5',
          include: ['test/redis/{conformance,access,failover}.test.ts'],
        },
      },
    ],
  },
});
