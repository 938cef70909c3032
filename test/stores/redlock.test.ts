import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, onTestFinished, test } from 'vitest';
import { RedlockStore } from '../../lib/redlock.js';
import { deferred } from '../../lib/timing/deferred.js';
import { conformanceCases } from './cases/conformance-cases.js';
import { aborted, blockEventLoop, openService } from '../support/app.js';
import { processCases } from './cases/process-cases.js';
import { until } from '../support/processes.js';
import { startProxy } from '../support/proxy.js';
import { seeded } from '../support/random.js';
import { startRedis } from '../support/redis.js';

const startFive = () => Promise.all([1, 2, 3, 4, 5].map(() => startRedis()));
const servers = await startFive();
const addresses = (targets) => targets.map(({ port }) => `127.0.0.1:${port}`);

async function startProxies() {
  const proxies = await Promise.all(servers.map(({ port }) => startProxy(port)));
  for (const proxy of proxies) onTestFinished(() => proxy.close());
  return proxies;
}

async function openOn(targets, options = {}) {
  const locks = openService({ store: new RedlockStore(addresses(targets)), ...options });
  await locks.ping();
  return locks;
}

/** An instance at the level of the store contract. */
function openBare(targets, prefix, letter = 'a') {
  const context = { prefix, instanceId: letter.repeat(12), timeout: 10_000, ttl: 60_000 };
  const quiet = { nudge() {}, warn() {}, log() {} };
  const connection = new RedlockStore(addresses(targets)).open({ ...context, ...quiet });
  onTestFinished(() => connection.close());
  const name = (serial) => context.instanceId + String(serial).padStart(12, '0');
  const terms = { limit: 1, ttl: 60_000, holdAtLeast: 0, about: '' };
  const ticket = (serial) => ({ key: prefix + serial, owner: name(serial), ...terms });
  return { connection, ticket, name };
}

describe('conformance', () => conformanceCases(() => new RedlockStore(addresses(servers))));

describe('across processes', () => {
  processCases({
    url: () => `redlock://${addresses(servers).join()}`,
    async behindProxy() {
      const proxies = await startProxies();
      return {
        url: `redlock://${addresses(proxies).join()}`,
        silence: () => proxies.forEach((proxy) => proxy.silence()),
      };
    },
  });
});

test.for(['cut', 'silence'])(
  'two of five servers may be lost (%s), and no call waits for them',
  async (fault) => {
    const proxies = await startProxies();
    // A call that waited for a silent server would outlast the test.
    const options = { prefix: `${fault}:`, storeTimeout: '10 min', wait: Infinity };
    const apps = [await openOn(proxies, options), await openOn(proxies, options)];
    const held = await apps[0]!.acquire('held', { ttl: 1500 });
    await until('every server has it', async () =>
      (await Promise.all(servers.map((server) => server.call('exists', `${fault}:held`)))).every(
        Boolean,
      ),
    );
    for (const proxy of proxies.slice(3)) proxy[fault](true);
    let inside = 0;
    const calls = Array.from({ length: 100 }, (_, index) =>
      apps[index % 2]!.withLock('key', async () => {
        expect(++inside).toBe(1);
        await new Promise(setImmediate);
        inside--;
      }),
    );
    await Promise.all(calls);
    expect(await apps[1]!.tryAcquire('held', { wait: 3000 })).toBeNull();
    expect((await apps[1]!.inspect('held'))?.holders).toHaveLength(1);
    await held.release();
  },
);

test('with three of five gone, calls get 503 and the holder is told', async () => {
  const proxies = await startProxies();
  const locks = await openOn(proxies, { prefix: 'three:', wait: 200 });
  const lock = await locks.acquire('key', { ttl: 1000 });
  for (const proxy of proxies.slice(2)) proxy.cut(true);
  await expect(locks.acquire('other')).rejects.toMatchObject({
    status: 503,
    message: expect.stringContaining('3 of 5 servers failed'),
  });
  expect(await aborted(lock.signal)).toMatchObject({ name: 'LockLostError' });
});

test('a round that wins only a minority is undone', async () => {
  for (const server of servers.slice(2)) await server.call('set', 'lock:split', 'foreign');
  const locks = await openOn(servers);
  expect(await locks.tryAcquire('split')).toBeNull();
  await locks.inspect('split');
  for (const server of servers.slice(0, 2))
    await until('its vote is gone', async () => (await server.call('exists', 'lock:split')) === 0);
});

test('tokens grow when the server that was furthest ahead is not in the next majority', async () => {
  const ahead = (Date.now() + 3_600_000) * 1000;
  await servers[0]!.call('hset', 'ahead:\0records', '\0token', ahead);
  const [first, second] = [await startProxies(), await startProxies()];
  for (const proxy of [first[3]!, first[4]!, second[0]!, second[1]!]) proxy.cut(true);
  const earlier = await (
    await openOn(first, { prefix: 'ahead:' })
  ).withLock('key', (lock) => lock.fencingToken);
  const later = await (
    await openOn(second, { prefix: 'ahead:' })
  ).withLock('key', (lock) => lock.fencingToken);
  expect(earlier).toBeGreaterThan(ahead);
  expect(later).toBeGreaterThan(earlier);
});

test('tokens grow from any majority to any other, whatever the servers offer', async () => {
  const random = seeded(1);
  const proxies = await startProxies();
  for (const proxy of proxies.slice(3)) proxy.cut(true);
  const options = { prefix: 'offers:', ttl: '1h' };
  const apps = [await openOn(servers, options), await openOn(proxies, options)];
  let last = 0;
  for (let step = 0; step < 200; step++) {
    const server = random.pick(servers);
    const stored = Number(await server.call('hget', 'offers:\0records', '\0token'));
    const ahead = Math.max(stored, last, Date.now() * 1000) + random.below(2_000_000);
    await server.call('hset', 'offers:\0records', '\0token', ahead);
    const token = await random.pick(apps).withLock('key', (lock) => lock.fencingToken);
    expect(token).toBeGreaterThanOrEqual(last + 16);
    last = token;
  }
});

test.for([5000, 3_600_000])(
  'tokens %i ms ahead of the clock grow even if a server forgets its own',
  async (lead) => {
    const [prefix, three] = [`forgets${lead}:`, servers.slice(0, 3)];
    for (const server of three.slice(0, 2))
      await server.call('hset', `${prefix}\0records`, '\0token', (Date.now() + lead) * 1000);
    // A server that is still in its first roll call would miss the token.
    for (const { url } of three) {
      const first = openService({ redis: url, prefix });
      await first.ping();
      await first.close();
    }
    const take = async () => {
      const locks = await openOn(three, { prefix });
      const token = await locks.withLock('key', (lock) => lock.fencingToken);
      // This waits for every server, so each has seen the whole call.
      await locks.inspect('key');
      return token;
    };
    const earlier = await take();
    await three[0]!.call('hdel', `${prefix}\0records`, '\0token');
    expect(await take()).toBeGreaterThan(earlier);
  },
);

test('a restarted server does not give its vote to a rival of the holder', async () => {
  const own = await Promise.all([1, 2, 3].map(() => startRedis()));
  const links = await Promise.all(own.map(({ port }) => startProxy(port)));
  links[2]!.cut(true);
  const [holder, rival] = [await openOn(links), await openOn(own)];
  await holder.acquire('key');
  await rival.inspect('key');
  await own[1]!.restart();
  expect(await rival.acquire('key', { wait: 2000 }).catch(({ name }) => name)).toBe(
    'LockBusyError',
  );
});

test('a hold gains the votes of servers that were away, and so outlasts the loss of others', async () => {
  const proxies = await startProxies();
  for (const proxy of proxies.slice(3)) proxy.cut(true);
  const lock = await (await openOn(proxies, { prefix: 'gains:' })).acquire('key', { ttl: 3000 });
  // By then the claim has given up on these two, so it cannot reach them late.
  await sleep(1000);
  for (const proxy of proxies.slice(3)) proxy.heal();
  for (const server of servers.slice(3))
    await until('it has voted', () => server.call('exists', 'gains:key'));
  for (const proxy of proxies.slice(0, 2)) proxy.cut(true);
  expect(
    await (await openOn(servers, { prefix: 'gains:' })).tryAcquire('key', { wait: 3500 }),
  ).toBeNull();
  await lock.release();
});

describe('a server whose vote is gone', () => {
  async function holdOnThree(prefix, ttl) {
    const proxies = (await startProxies()).slice(0, 3);
    const lock = await (await openOn(proxies, { prefix })).acquire('key', { ttl });
    const hasVote = async (index) => (await servers[index]!.call('exists', `${prefix}key`)) === 1;
    for (const index of [0, 1, 2]) await until('it has voted', () => hasVote(index));
    return { proxies, lock, hasVote };
  }

  test('is asked again if it was away for longer than the ttl, so the next may stop', async () => {
    const { proxies, lock, hasVote } = await holdOnThree('again:', 1500);
    for (const away of [0, 1]) {
      proxies[away]!.cut(true);
      await until('its vote has expired', async () => !(await hasVote(away)));
      expect(lock.signal.reason, `without server ${away}`).toBeUndefined();
      proxies[away]!.heal();
      await until('it has voted again', () => hasVote(away));
    }
    await lock.release();
  });

  test('is not asked again while the lock is being broken, server by server', async () => {
    const { lock, hasVote } = await holdOnThree('broken:', 6000);
    const breakOn = (index) =>
      openService({ redis: servers[index]!.url, prefix: 'broken:' }).forceRelease('key');
    const expiry = () => servers[2]!.call('hget', 'broken:\0records', 'broken:key');
    expect(await breakOn(0)).toBe(true);
    const before = await expiry();
    await until('it has renewed', async () => (await expiry()) !== before);
    expect(await breakOn(1)).toBe(true);
    expect(await aborted(lock.signal)).toMatchObject({ name: 'LockLostError' });
    expect(await hasVote(0)).toBe(false);
  });

  test('is not made up for by a vote that came while the lock was being broken', async () => {
    const { proxies, lock, hasVote } = await holdOnThree('late:', 3000);
    const operator = openService({ redis: servers[1]!.url, prefix: 'late:' });
    await operator.ping();
    proxies[0]!.cut(true);
    await until('its vote has expired', async () => !(await hasVote(0)));
    proxies[0]!.heal();
    await until('it has voted again', () => hasVote(0));
    // The operator's majority was the first two, and the first had nothing to break yet.
    expect(await operator.forceRelease('key')).toBe(true);
    expect(await aborted(lock.signal)).toMatchObject({ name: 'LockLostError' });
  });
});

test('most locks cost each server one request to take and one to release', async () => {
  const proxies = await startProxies();
  const locks = await openOn(proxies, { prefix: 'trips:' });
  await locks.withLock('key', () => {});
  let requests = 0;
  proxies[0]!.onRequest = (request) => {
    requests += request.match(/\r\nevalsha\r\n/gi)?.length ?? 0;
  };
  for (let call = 0; call < 200; call++) await locks.withLock('key', () => {});
  // A server that lags may get two in one request, and a token that comes late costs a third.
  expect(requests).toBeGreaterThan(200);
  expect(requests).toBeLessThan(500);
});

test('proposed tokens stay near the clock, and grow from one instance to the next', async () => {
  const apps = await Promise.all([1, 2, 3].map(() => openOn(servers, { prefix: 'near:' })));
  const last = new Map<string, number>();
  const random = seeded(2);
  async function takeTurns(locks) {
    for (let call = 0; call < 100; call++) {
      const key = `key${random.below(6)}`;
      await locks.withLock(key, ({ fencingToken }) => {
        expect(fencingToken).toBeGreaterThan(last.get(key) ?? 0);
        expect(fencingToken).toBeLessThan((Date.now() + 50) * 1000);
        last.set(key, fencingToken);
      });
    }
  }
  await Promise.all([...apps, ...apps].map(takeTurns));
});

test('of several who resume one hold, exactly one wins, even on a bare majority', async () => {
  const proxies = await startProxies();
  for (const proxy of proxies.slice(0, 2)) proxy.cut(true);
  const instances = ['a', 'b', 'c', 'd'].map((letter) => openBare(proxies, 'resume:', letter));
  const [first, ...rivals] = instances;
  const random = seeded(3);
  for (let serial = 0; serial < 40; serial++) {
    const [ticket, keeper] = [first!.ticket(serial), first!.name(`k${serial}`)];
    await until('it holds', async () => (await first!.connection.claim(ticket, false)).held);
    expect(await first!.connection.detach!(ticket, keeper, 60_000)).toBe(true);
    const answers = rivals.map(async (rival) => {
      for (let turns = random.below(12); turns > 0; turns--) await new Promise(setImmediate);
      const own = rival.ticket(serial);
      // While the winner is half way, the others cannot tell, and ask again as the core would.
      const ask = async () => ({ won: await rival.connection.resume!(keeper, own) });
      return (await until('it is decided', () => ask().catch(() => undefined))).won;
    });
    expect((await Promise.all(answers)).filter(Boolean)).toHaveLength(1);
  }
});

test('a resume that is cut off with a majority does not enter once its votes have expired', async () => {
  const proxies = (await startProxies()).slice(0, 3);
  const options = { prefix: 'cut-resume:' };
  const [cutOff, other] = [
    await openOn(proxies, options),
    await openOn(servers.slice(0, 3), options),
  ];
  const { promise: isCut, resolve: noteCut } = deferred();
  proxies[2]!.onRequest = (request) => {
    if (!request.includes('"from"')) return undefined;
    proxies[2]!.onRequest = undefined;
    for (const proxy of proxies) proxy.cut(true);
    noteCut();
    return 'cut';
  };
  // A third server that is slow may be left out, and the resume then simply succeeds.
  const { resumed } = await until('a resume is cut off at the third server', async () => {
    const receipt = await (await other.acquire('key')).detach('1 min');
    const attempt = cutOff.resume(receipt, { ttl: '1s' });
    const lock = await Promise.race([isCut, attempt]);
    await lock?.release().catch(() => {});
    return lock === undefined && { resumed: attempt };
  });
  await other.acquire('key');
  for (const proxy of proxies) proxy.heal();
  expect(await resumed).toBeNull();
});

test('a blocked event loop does not make a slower server count as silent', async () => {
  await servers[0]!.call('set', 'blocked:key', 'foreign');
  const proxies = (await startProxies()).slice(0, 3);
  const locks = await openOn(proxies, { prefix: 'blocked:', ttl: '1h' });
  await locks.withLock('warm-up', () => {});
  proxies[2]!.onRequest = (request) => {
    if (!request.includes('blocked:key')) return undefined;
    proxies[2]!.onRequest = undefined;
    setTimeout(() => {
      blockEventLoop(300);
      proxies[2]!.heal();
    }, 10);
    return 'stall-reply';
  };
  expect(await locks.tryAcquire('key')).not.toBeNull();
});

test('the wait for new servers does not use up a short lease', async () => {
  const { connection, ticket } = openBare(servers, 'first:');
  const grant = await connection.claim({ ...ticket(0), ttl: 100 }, false);
  expect(grant).toMatchObject({ held: true, validFor: expect.toSatisfy((time) => time > 100) });
});

test('the safeguards name a server that is away, and one that may evict locks', async () => {
  const careless = await startRedis(['--maxmemory', '100mb', '--maxmemory-policy', 'allkeys-lru']);
  const [away] = await startProxies();
  away!.cut(true);
  const { connection } = openBare([servers[1], careless, away], 'doctor:');
  expect((await connection.safeguards!()).filter(({ on }) => !on)).toMatchObject([
    { name: 'all servers', detail: expect.stringMatching(/^Redlock server 3: /) },
    { name: 'eviction', detail: expect.stringMatching(/^Redlock server 2: .*allkeys-lru/) },
  ]);
});

test('an instance that always has callers leaves gaps for the others', async () => {
  const [busy, other] = [await openOn(servers), await openOn(servers)];
  let isServed = false;
  const loop = async () => {
    while (!isServed)
      await busy.withLock('hot', () => new Promise((resolve) => setTimeout(resolve, 20)));
  };
  const loops = [loop(), loop(), loop()];
  await until('it holds', () => other.inspect('hot'));
  await expect(
    other.withLock('hot', () => 'entered').finally(() => (isServed = true)),
  ).resolves.toBe('entered');
  await Promise.all(loops);
});

test.for([
  [[], /an array/],
  ['redis://a', /an array/],
  [['redis://a', 'A:6379', 'redis://b'], /named twice/],
  [['redis://a', 'http://b'], /URL must look like/],
] as const)('refuses the servers %j', ([given, message]) => {
  expect(() => new RedlockStore(given as any)).toThrow(message);
});
