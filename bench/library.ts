import { Injectable, Module, Scope } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Cluster } from 'ioredis';
import { defer, lastValueFrom, Observable } from 'rxjs';
import { DistributedLockModule, DistributedLockService, WithLock } from '../lib/index.js';
import { storeFromUrl } from '../lib/url.js';

export async function boot(metadata) {
  @Module(metadata)
  class AppModule {}
  return NestFactory.createApplicationContext(AppModule, { logger: false });
}

/** This library in a Nest application with default settings. */
export async function openLibrary(via, { url, nodes, options, severalKeys }) {
  @Injectable()
  class Shop {
    @WithLock('<key>', options)
    run(key, work) {
      return work(key);
    }

    @WithLock(['<keys.0>', '<keys.1>'], options)
    runOnSeveral(keys, work) {
      return work(keys);
    }

    @WithLock('<key>', { reentrant: true })
    reenter(key, work) {
      return work(key);
    }

    // esbuild emits no type metadata, which tsc would.
    @WithLock('<key>')
    @Reflect.metadata('design:returntype', Observable)
    watch(key, work) {
      return defer(() => work(key));
    }
  }
  @Injectable({ scope: Scope.REQUEST })
  class PerRequest extends Shop {}

  const source = nodes
    ? { redis: new Cluster(nodes, { lazyConnect: true }) }
    : { store: await storeFromUrl(url) };
  const app = await boot({
    imports: [DistributedLockModule.forRoot(source)],
    providers: [Shop, PerRequest],
  });
  const [shop, locks] = [app.get(Shop), app.get(DistributedLockService)];
  await locks.withLock(`warm-up:${process.pid}`, () => {});
  return {
    decorator: (keys, work) => (severalKeys ? shop.runOnSeveral(keys, work) : shop.run(keys, work)),
    service: (keys, work) => locks.withLock(keys, work, options),
    acquire: (key) => locks.acquire(key),
    reentry: (key, work) => shop.run(key, () => shop.reenter(key, work)),
    observable: (key, work) => lastValueFrom(shop.watch(key, work)),
    requestScope: async (key, work) => (await app.resolve(PerRequest)).run(key, work),
  }[via];
}
