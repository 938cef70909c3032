import { AsyncLocalStorage, createHook } from 'node:async_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import { test } from 'vitest';
import { faultOnce, scene } from '../../support/etcd-and-zookeeper.js';
import { startInstance } from '../../support/instances.js';
import { until } from '../../support/processes.js';

const LONG = { ttl: 300_000 };
/** Longer than the six seconds for which a dead waiter keeps its place. */
const WAITERS_GONE = 7500;

/** Waiters, long queues and background work, for a store that keeps its queues on `server`. */
export function queueCases(server) {
  const { url } = server;

  test.concurrent(
    'killed waiters of every kind stall a key for seconds, whatever their ttl',
    async (context) => {
      const { app, prefix } = scene(context);
      const locks = await app(url);
      const dead = await startInstance({ url, prefix, ttl: '5m', wait: '5m' });
      const kinds = [{}, { shared: true }, { permits: 2 }, { fair: true }];
      const keys = kinds.map((_, index) => `key:${index}`);
      const lock = await locks.acquire(keys);
      for (const [index, key] of keys.entries()) {
        dead.send({ hold: key, options: kinds[index] });
        await until('it waits', async () => (await locks.inspect(key))?.waiting === 1);
      }
      await dead.kill();
      await lock.release();
      context.expect(await locks.tryAcquire(keys, { wait: '12s', ...LONG })).not.toBeNull();
    },
  );

  test.concurrent('a living waiter keeps its place without asking again', async (context) => {
    const { bare } = scene(context);
    const [holding, { connection, ticket, nudges }] = [await bare(url), await bare(url)];
    const [holder, waiter] = [holding.ticket('key', LONG), ticket('key', LONG)];
    await holding.win(holder);
    await connection.claim(waiter, true);
    await sleep(WAITERS_GONE);
    context.expect(await connection.inspect(holder.key)).toMatchObject({ waiting: 1 });
    await holding.connection.release(holder, 0);
    await until('it is woken', () => nudges.includes(waiter.owner));
  });

  test.concurrent(
    'whoever enters a queue that is not empty gets its whole ttl',
    async (context) => {
      const { bare } = scene(context);
      const [other, { connection, ticket, win }] = [await bare(url), await bare(url)];
      const holder = other.ticket('key');
      await other.win(holder);
      await other.win(other.ticket('read', { limit: Infinity, ...LONG }));
      const [waiter, reader] = [ticket('key', LONG), ticket('read', { limit: Infinity, ...LONG })];
      await connection.claim(waiter, true);
      await other.connection.release(holder, 0);
      const grants = [await win(waiter), await win(reader)];
      await connection.close();
      await sleep(WAITERS_GONE);
      for (const [index, { key, owner }] of [waiter, reader].entries()) {
        const { validFor, fencingToken } = grants[index]!;
        context.expect(validFor).toBeGreaterThan(15_000);
        const { holders } = (await other.connection.inspect(key))!;
        context.expect(holders.at(-1)).toMatchObject({ owner, fencingToken });
      }
    },
  );

  test.concurrent(
    'a waiter that was cut off until its place had gone joins again',
    async (context) => {
      const { app, proxy } = scene(context);
      const link = await proxy(server);
      const [holder, waiter] = [await app(url), await app(link.url)];
      const waitingIs = (count) =>
        until(`${count} wait`, async () => (await holder.inspect('key'))?.waiting === count);
      const lock = await holder.acquire('key');
      const next = waiter.acquire('key', { wait: '50s', ...LONG });
      await waitingIs(1);
      link.cut(true);
      await waitingIs(0);
      link.heal();
      await waitingIs(1);
      await lock.release();
      context.expect((await next).fencingToken).toBeGreaterThan(lock.fencingToken);
    },
  );

  test.concurrent.for(['cut', 'lose-reply'])(
    'a waiter whose grant fails (%s) keeps its place, and gets its whole ttl',
    async (fault, context) => {
      const { bare, proxy } = scene(context);
      const link = await proxy(server);
      const [other, { connection, ticket, nudges }] = [await bare(url), await bare(link.url)];
      const [holder, waiter] = [other.ticket('key'), ticket('key', LONG)];
      await other.win(holder);
      await connection.claim(waiter, true);
      await other.connection.claim(other.ticket('key', LONG), true);
      await other.connection.release(holder, 0);
      await until('it is woken', () => nudges.includes(waiter.owner));
      const isSql = /^(postgres|mysql)/.test(url);
      const state = faultOnce(
        link,
        Buffer.from(waiter.owner).toString(isSql ? 'hex' : 'utf8'),
        fault,
      );
      const claim = async () => connection.claim(waiter, true);
      const answer = await until('it is answered', () => claim().catch(() => undefined));
      context.expect([state.struck, answer.held]).toEqual([true, true]);
      await connection.close();
      await sleep(WAITERS_GONE);
      const { holders } = (await other.connection.inspect(waiter.key))!;
      context.expect(holders).toMatchObject([{ owner: waiter.owner }]);
    },
  );

  test.concurrent('inspect counts a long queue, and shows all its holders', async (context) => {
    const { connection, ticket } = await scene(context).bare(url);
    const limits = [1, 150];
    const tickets = limits.flatMap((limit) =>
      Array.from({ length: 400 }, () => ticket(`key:${limit}`, { limit, ...LONG })),
    );
    await Promise.all(tickets.map((one) => connection.claim(one, true)));
    for (const limit of limits) {
      const { holders, waiting } = (await connection.inspect(ticket(`key:${limit}`).key))!;
      context.expect([holders.length, waiting]).toEqual([limit, 400 - limit]);
    }
    await Promise.all(tickets.map((one) => connection.release(one, 0)));
  });

  test.concurrent('inspect shows an about of 8 KB at once, as it was claimed', async (context) => {
    const { bare } = scene(context);
    const [{ connection, ticket }, other] = [await bare(url), await bare(url)];
    const texts = ['x'.repeat(8192), '😀'.repeat(2048), `'\\"\0\n \x01 `.repeat(1024)];
    const tickets = Array.from({ length: 300 }, (_, index) =>
      ticket(`note:${index}`, { about: texts[index % 3] }),
    );
    await Promise.all(tickets.map((one) => connection.claim(one, false)));
    const records = await Promise.all(tickets.map(({ key }) => other.connection.inspect(key)));
    const shown = records.map((record) => record?.holders[0]);
    const isExact = ({ owner, about }, at) =>
      shown[at]?.owner === owner && shown[at]?.about === about;
    context.expect(tickets.filter(isExact)).toHaveLength(tickets.length);
    await Promise.all(tickets.map((one) => connection.release(one, 0)));
  });

  test('a hand-over costs no more traffic in a queue of 1,000 than in one of 100', async (context) => {
    const [short, long] = [await trafficOf(100, context), await trafficOf(1000, context)];
    context.expect(long).toBeLessThan(short * 1.5);
  });

  /** Bytes for each hand-over, in a queue of two instances which every holder joins again. */
  async function trafficOf(length, context) {
    const { bare, proxy } = scene(context);
    const link = await proxy(server);
    const instances = [await bare(link.url), await bare(link.url)];
    const queue: any[] = [];
    const join = (instance) => {
      queue.push({ ...instance, mine: instance.ticket('key', LONG) });
      return instance.connection.claim(queue.at(-1).mine, true);
    };
    for (let run = 0; run < length / 10; run++) {
      await Promise.all(Array.from({ length: 10 }, () => join(instances[run % 2])));
    }
    const costs: number[] = [];
    while (costs.length < 30) {
      const before = link.bytes;
      const [leaver, next] = [queue.shift(), queue[0]];
      await leaver.connection.release(leaver.mine, 0);
      await until('the next is woken', () => next.nudges.includes(next.mine.owner));
      context.expect((await next.connection.claim(next.mine, true)).held).toBe(true);
      await join(instances.find(({ connection }) => connection === leaver.connection));
      costs.push(link.bytes - before);
    }
    await Promise.all(queue.map(({ connection, mine }) => connection.release(mine, 0)));
    // The work that keeps waiters alive falls into a few hand-overs, and follows the clock.
    return costs.sort((a, b) => a - b)[10]!;
  }

  test("no timer, connection or batch starts in a caller's async context", async (context) => {
    const request = new AsyncLocalStorage();
    const leaks = new Set<string>();
    const hook = createHook({
      init(_, type) {
        if (request.getStore() && type !== 'PROMISE') leaks.add(type);
      },
    });
    context.onTestFinished(() => void hook.disable());
    const { bare, proxy, prefix } = scene(context);
    const link = await proxy(server);
    const { connection, ticket, nudges } = await bare(link.url);
    const ask = (method, ...args) => request.run('request', () => connection[method](...args));
    const [holder, waiter, resumed] = [ticket('key'), ticket('key'), ticket('key')];
    const keeper = ticket('key').owner;
    hook.enable();
    link.cut();
    await until('it has reconnected', () => ask('claim', holder, true).catch(() => false));
    await ask('claim', waiter, true);
    await ask('renew', holder);
    await ask('detach', holder, keeper, 60_000);
    await ask('resume', keeper, resumed);
    await ask('inspect', holder.key);
    await request.run('request', () => connection.list(prefix)[Symbol.asyncIterator]().next());
    await ask('release', resumed, 0);
    await until('the waiter is woken', () => nudges.includes(waiter.owner));
    await ask('forceRelease', waiter.key, waiter.owner);
    await ask('ping');
    context.expect([...leaks]).toEqual([]);
  });
}
