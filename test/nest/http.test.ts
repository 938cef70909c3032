import { Controller, Get, Param, Query, SetMetadata, UseFilters, UseGuards } from '@nestjs/common';
import { NestFactory, Reflector } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { ApiOperation, DocumentBuilder, SwaggerModule } from '@nestjs/swagger';
import { describe, expect, onTestFinished, test } from 'vitest';
import { currentLock, DistributedLockService, LockErrorFilter, WithLock } from '../../lib/index.js';
import { aborted, rootModule } from '../support/app.js';
import { freePort } from '../support/processes.js';

const deny = { canActivate: () => false };

@Controller()
class Routes {
  constructor(private readonly locks: DistributedLockService) {}

  @WithLock('secret:<id>')
  @Get('above/:id')
  @SetMetadata('role', 'admin')
  async above(@Param('id') id: string) {
    return [id, ...currentLock().keys];
  }

  @Get('below/:id')
  @SetMetadata('role', 'admin')
  @WithLock('secret:<id>')
  async below(@Param('id') id: string) {
    return [id, ...currentLock().keys];
  }

  @WithLock('k')
  @UseGuards(deny)
  @Get('guarded-above')
  async guardedAbove() {}

  @UseGuards(deny)
  @WithLock('k')
  @Get('guarded-below')
  async guardedBelow() {}

  @Get('filtered')
  @UseFilters(LockErrorFilter)
  @WithLock('secret:1')
  async filtered() {}

  @Get('lost')
  @WithLock('secret:<id>')
  async lost(@Query('id') id?: string) {
    await this.locks.forceRelease(`secret:${id}`);
    await aborted(currentLock().signal);
  }
}

describe.for([
  ['Express', ExpressAdapter],
  ['Fastify', FastifyAdapter],
] as const)('on %s', ([, Adapter]) => {
  async function serve(options = {}) {
    const root = rootModule({ controllers: [Routes] }, { wait: 0, ...options });
    const app = await NestFactory.create(root, new Adapter(), { forceCloseConnections: true });
    onTestFinished(() => app.close());
    await app.listen(0, '127.0.0.1');
    const get = async (path) => {
      const response = await fetch(`${await app.getUrl()}/${path}`);
      return [response.status, await response.json()];
    };
    const retryAfter = async (path) =>
      (await fetch(`${await app.getUrl()}/${path}`)).headers.get('retry-after');
    return { get, retryAfter, locks: app.get(DistributedLockService) };
  }
  const failure = (statusCode, message, code) => [statusCode, { statusCode, message, code }];

  test.for(['above', 'below'])('routes, guards and metadata work with the lock %s', async (at) => {
    const { get } = await serve();
    expect(await get(`${at}/7`)).toEqual([200, ['7', 'secret:7']]);
    expect((await get(`guarded-${at}`))[0]).toBe(403);
    expect(new Reflector().get('role', Routes.prototype[at])).toBe('admin');
  });

  test('the filter advises a retry after 409 and 503', async () => {
    const [up, down] = [
      await serve(),
      await serve({ redis: `redis://127.0.0.1:${await freePort()}` }),
    ];
    expect(await up.retryAfter('filtered')).toBeNull();
    await up.locks.acquire('secret:1');
    expect([await up.retryAfter('filtered'), await down.retryAfter('filtered')]).toEqual([
      '1',
      '1',
    ]);
  });

  test('each error has its status, and a body without key or holder', async () => {
    const { get, locks } = await serve();
    await locks.acquire('secret:1');
    expect(await get('above/1')).toEqual(failure(409, 'The resource is busy', 'LOCK_BUSY'));
    expect(await get('filtered')).toEqual(await get('above/1'));
    expect(await get('lost?id=2')).toEqual(failure(500, 'Internal server error', 'LOCK_LOST'));
    expect(await get('lost')).toEqual(failure(500, 'Internal server error', 'LOCK_KEY'));
    const down = await serve({ redis: `redis://127.0.0.1:${await freePort()}` });
    expect(await down.get('above/1')).toEqual(
      failure(503, 'Service unavailable', 'LOCK_UNAVAILABLE'),
    );
  });
});

test('the Swagger document is the same with and without the decorator', async () => {
  const none = () => {};
  async function documentWith(above, below) {
    @Controller('orders')
    class Orders {
      @above
      @Get(':id')
      @ApiOperation({ summary: 'One order' })
      @below
      async find(@Param('id') id: string, @Query('page') page: number): Promise<string> {
        return id + page;
      }
    }
    const app = await NestFactory.create(rootModule({ controllers: [Orders] }));
    onTestFinished(() => app.close());
    return SwaggerModule.createDocument(app, new DocumentBuilder().build());
  }
  const plain = await documentWith(none, none);
  expect(plain.paths['/orders/{id}']?.get?.parameters).toHaveLength(2);
  expect(await documentWith(WithLock('order:<id>'), none)).toEqual(plain);
  expect(await documentWith(none, WithLock('order:<id>'))).toEqual(plain);
});
