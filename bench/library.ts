import { cpSync, existsSync } from 'node:fs';
import { dirname } from 'node:path';
import { Controller, Get, Injectable, Module, Param, Scope } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Cluster } from 'ioredis';
import { defer, lastValueFrom, Observable } from 'rxjs';

export async function boot(metadata, create: any = 'createApplicationContext') {
  @Module(metadata)
  class AppModule {}
  return NestFactory[create](AppModule, { logger: false, abortOnError: false });
}

async function load(isLastRelease) {
  if (!isLastRelease)
    return { ...(await import('../lib/index.js')), ...(await import('../lib/url.js')) };
  const { LAST_RELEASE, releasedFile } = await import('../test/support/released.js');
  // From a copy beside this program, it finds the same Nest as the benchmark does.
  const copy = new URL('released/', import.meta.url);
  if (!existsSync(copy))
    cpSync(dirname(releasedFile(LAST_RELEASE, 'index')), copy, { recursive: true });
  const entryPoint = (name) => import(new URL(`${name}.mjs`, copy).href);
  return { ...(await entryPoint('index')), ...(await entryPoint('url')) };
}

/** The interfaces that most workloads do not need. */
function featuredShop(Shop, WithLock) {
  @Injectable()
  class FeaturedShop extends Shop {
    ttl = '30s';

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

    @WithLock('<key>')
    async *stream(key, work) {
      yield await work(key);
    }

    @WithLock('<key>', function (this: any) {
      return { ttl: this.ttl };
    })
    configured(key, work) {
      return work(key);
    }
  }
  return FeaturedShop;
}

/** This library in a Nest application with default settings. */
export async function openLibrary({ via, isLastRelease }, { url, nodes, options, severalKeys }) {
  const { DistributedLockModule, DistributedLockService, storeFromUrl, WithLock } =
    await load(isLastRelease);

  @Injectable()
  class PlainShop {
    @WithLock(severalKeys ? ['<key.0>', '<key.1>'] : '<key>', options)
    run(key, work) {
      return work(key);
    }
  }
  const Shop: any = featuredShop(PlainShop, WithLock);

  @Injectable({ scope: Scope.REQUEST })
  class PerRequest extends PlainShop {}

  @Controller()
  class Endpoint {
    @Get('locked/:key')
    @WithLock('<key>')
    async locked(@Param('key') key: string) {
      return { key };
    }

    @Get('unlocked/:key')
    async unlocked(@Param('key') key: string) {
      return { key };
    }
  }

  const source = nodes
    ? { redis: new Cluster(nodes, { lazyConnect: true }) }
    : { store: await storeFromUrl(url) };
  const app = await boot(
    {
      imports: [DistributedLockModule.forRoot(source)],
      providers: [Shop, PerRequest],
      controllers: [Endpoint],
    },
    via === 'http' ? 'create' : undefined,
  );
  const [shop, locks] = [app.get(Shop), app.get(DistributedLockService)];
  await locks.withLock(`connect:${process.pid}`, () => {});
  return {
    decorator: (keys, work) => shop.run(keys, work),
    service: (keys, work) => locks.withLock(keys, work, options),
    acquire: (key) => locks.acquire(key),
    reentry: (key, work) => shop.run(key, () => shop.reenter(key, work)),
    observable: (key, work) => lastValueFrom(shop.watch(key, work)),
    requestScope: async (key, work) => (await app.resolve(PerRequest)).run(key, work),
    optionsFunction: (key, work) => shop.configured(key, work),
    transaction: (key, work) => locks.keepLocksDuring(() => shop.run(key, work)),
    async generator(key, work) {
      for await (const _ of shop.stream(key, work));
    },
    async detach(key, work) {
      const lock = await locks.resume(await (await locks.acquire(key)).detach('1 min'));
      await work(key);
      await lock.release();
    },
    http: () => app.listen(0, '127.0.0.1').then(() => app.getUrl()),
  }[via];
}
