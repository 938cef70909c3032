import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { onTestFinished } from 'vitest';
import { DistributedLockModule, DistributedLockService, MemoryLockStore } from '../../lib/index.js';
import { createLockService } from '../../lib/testing.js';

/** A service that is closed when the test ends. */
export function openService(options = {}) {
  const service = createLockService({ shutdownGrace: 0, ...options });
  onTestFinished(() => service.close());
  return service;
}

export function rootModule(metadata: any = {}, options: any = {}) {
  const store = 'redis' in options ? undefined : new MemoryLockStore();
  const locks = DistributedLockModule.forRoot({ store, shutdownGrace: 0, ...options });
  @Module({ ...metadata, imports: [locks, ...(metadata.imports ?? [])] })
  class RootModule {}
  return RootModule;
}

/** A Nest application context, on a fresh memory store by default, closed when the test ends. */
export async function openApp(metadata = {}, options = {}) {
  const app = await NestFactory.createApplicationContext(rootModule(metadata, options), {
    abortOnError: false,
  });
  onTestFinished(() => app.close());
  return { app, locks: app.get(DistributedLockService) };
}

export function deferred() {
  let resolve, reject;
  const promise = new Promise<any>((...settlers) => ([resolve, reject] = settlers));
  return { promise, resolve, reject };
}

export const aborted = (signal) =>
  new Promise((resolve) =>
    signal.aborted
      ? resolve(signal.reason)
      : signal.addEventListener('abort', () => resolve(signal.reason)),
  );

export function blockEventLoop(milliseconds) {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, milliseconds);
}
