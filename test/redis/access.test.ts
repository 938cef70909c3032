import { execFileSync } from 'node:child_process';
import dns from 'node:dns';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { inspect } from 'node:util';
import { Redis } from 'ioredis';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { openService } from '../support/app.js';
import { logged, loggedLike } from '../support/log.js';
import { freePort, scratchDirectory, until } from '../support/processes.js';
import { startProxy } from '../support/proxy.js';
import { startRedis, startReplica } from '../support/redis.js';

const redis = await startRedis();
await startReplica(redis);

let users = 0;
async function urlFor(...rules) {
  const user = `user${users++}`;
  await redis.call('acl', 'setuser', user, 'on', '>p@ss/word', 'resetchannels', ...rules);
  return `redis://${user}:${encodeURIComponent('p@ss/word')}@127.0.0.1:${redis.port}`;
}

/** Uses every operation. Without a wake-up or polling, the waiter would time out. */
async function exercise(source) {
  const locks = openService({ redis: source });
  const holder = await locks.acquire('k', { shared: true, holdAtLeast: 1 });
  const waiter = locks.withLock('k', () => 'entered', { wait: 1800 });
  await until('it waits', async () => (await locks.inspect('k'))?.waiting);
  for await (const { key } of locks.list()) expect(key).toBe('k');
  await holder.release();
  expect(await waiter).toBe('entered');
  return locks;
}

describe('an ACL user', () => {
  test('with exactly the documented rules gives nothing up', async () => {
    const [, rules] = /^ACL SETUSER \S+ on >\S+ (.*)$/m.exec(
      readFileSync('docs/redis.md', 'utf8'),
    )!;
    await redis.call('acl', 'log', 'reset');
    // On Redis 6.2 a new user starts with all channels, and then a pattern for them is an error.
    await exercise(await urlFor('allchannels', ...rules!.split(' ')));
    expect(logged).toEqual([]);
    expect(String(await redis.call('acl', 'log'))).not.toMatch(/lua/);
  });

  test.for([
    ['no channels', [], /refuses pub\/sub.*waiters poll/],
    ['no WAIT', ['&lock:*', '-wait'], /refuses WAIT.*failover/],
    ['no INFO', ['&lock:*', '-info'], /refuses INFO.*restart/],
  ] as const)(
    'with %s still locks, and one line says what is given up',
    async ([, rules, line]) => {
      await exercise(await urlFor('~lock:*', '+@all', ...rules));
      expect(logged).toEqual([expect.stringMatching(line)]);
    },
  );

  test('with no SCRIPT gives nothing up', async () => {
    await exercise(await urlFor('~lock:*', '&lock:*', '+@all', '-script'));
    expect(logged).toEqual([]);
  });

  test.for([
    ['TIME', ['~lock:*', '+@all', '-time'], /need the TIME command/],
    ['EVAL', ['~lock:*', '+@all', '-eval'], /does not allow this user.*eval/],
    ['the keys', ['~other:*', '+@all'], /NOPERM.*to access .*key/],
  ] as const)('without %s fails at once and names it', async ([, rules, cause]) => {
    const locks = openService({ redis: await urlFor(...rules), wait: Infinity });
    await expect(locks.acquire('k')).rejects.toThrow(cause);
  });
});

describe('a password', async () => {
  const guarded = await startRedis(['--requirepass', 'right-secret']);
  const address = `127.0.0.1:${guarded.port}`;

  test('works in a URL and in options', async () => {
    await exercise(` REDIS://:right-secret@${address}/2\n`);
    await exercise({ host: '127.0.0.1', port: String(guarded.port), password: 'right-secret' });
  });

  test.for([
    [`redis://:wrong-secret@${address}`, /refused the user name or password/],
    [`redis://${address}`, /needs a password/],
    [`redis://:right-secret@${address}/99`, /no such database/],
  ] as const)('that is wrong or missing is named and never shown: %#', async ([url, cause]) => {
    const error = await openService({ redis: url, wait: Infinity })
      .acquire('k')
      .catch((thrown) => thrown);
    expect([error.getStatus(), error.message]).toEqual([503, expect.stringMatching(cause)]);
    expect(inspect([error, logged], { depth: 9, showHidden: true })).not.toContain('-secret');
    expect(loggedLike(cause)).toHaveLength(1);
  });

  test.for([
    'http://:a-secret@127.0.0.1',
    'redis://:a-secret#1@127.0.0.1',
    'redis://:a-secret@127.0.0.1:port',
    'redis://:a-secret%@127.0.0.1',
    'redis://:100%a-secret@127.0.0.1',
    'redis://127.0.0.1:1?a-secret@127.0.0.1',
    'redis://user:a@127.0.0.1?x=a-secret@127.0.0.1',
  ])('is not shown for the malformed URL %#', (url) =>
    expect(() => openService({ redis: url })).toThrow(/^(?!.*a-secret)The Redis URL must/),
  );
});

test('TLS works, and an unknown certificate is named', async () => {
  const directory = scratchDirectory();
  const [key, cert] = [join(directory, 'key.pem'), join(directory, 'cert.pem')];
  const request =
    'req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1';
  execFileSync('openssl', [...request.split(' '), '-keyout', key, '-out', cert], {
    stdio: 'ignore',
  });
  const port = await freePort();
  await startRedis([
    '--tls-port',
    `${port}`,
    '--tls-key-file',
    key,
    '--tls-cert-file',
    cert,
    '--tls-auth-clients',
    'no',
  ]);
  const trusted = { ca: readFileSync(cert) };
  await exercise({ host: '127.0.0.1', port, tls: trusted });
  const withTls = [
    'rediss://*',
    'valkeys://*',
    'rediss://*?tls=false',
    'rediss://*?ssl_cert_reqs=none',
  ];
  for (const url of [
    ...withTls,
    'redis://*?ssl=true',
    '*?tls=true',
    'redis://*/0?SSL=True',
    'redis://*?tls',
  ]) {
    const locks = openService({ redis: url.replace('*', `127.0.0.1:${port}`) });
    await expect(locks.ping(), url).rejects.toThrow(/self.signed certificate/);
    await locks.close();
  }
  // Closing at each stage of the handshake must throw nothing.
  for (let turns = 0; turns < 60; turns++) {
    const locks = openService({
      redis: { host: '127.0.0.1', port, tls: turns % 2 ? trusted : {} },
    });
    await sleep(1);
    for (let turn = 0; turn < turns; turn++) await nextTurn();
    await locks.close();
  }
});

test('TLS that is turned off is off, and TLS that would be ignored is refused by name', async () => {
  await openService({ redis: `${redis.url}?tls=false` }).ping();
  for (const name of ['sslmode', 'ssl', 'useTLS'])
    expect(() => openService({ redis: `${redis.url}?${name}=require` })).toThrow(`"${name}"`);
  expect(() => openService({ redis: { host: '127.0.0.1', ssl: true } })).toThrow('"ssl"');
});

test('a name that has no IPv4 address is found, even where ioredis looks only for those', async () => {
  const defaults = Reflect.get(Redis, 'defaultOptions');
  const { family } = defaults;
  defaults.family = 4;
  const lookup = vi.spyOn(dns, 'lookup').mockImplementation(((_, options, found) => {
    if (options.family === 4) found(new Error('getaddrinfo ENOTFOUND'));
    else found(null, options.all ? [{ address: '127.0.0.1', family: 4 }] : '127.0.0.1', 4);
  }) as any);
  onTestFinished(() => {
    defaults.family = family;
    lookup.mockRestore();
  });
  await openService({ redis: `redis://localhost:${redis.port}` }).ping();
  await openService({ redis: { host: 'localhost', port: redis.port } }).ping();
});

describe('an address that is not a Redis for locks', () => {
  test("is named as a Sentinel's", async () => {
    const sentinel = await startRedis(['--sentinel'], '\n');
    await expect(openService({ redis: sentinel.url }).acquire('k')).rejects.toThrow(
      /address is that of a Sentinel; pass \{ name, sentinels/,
    );
  });

  test('is named as a proxy that hangs up on INFO, and is then asked seldom', async () => {
    const proxy = await startProxy(redis.port);
    let hangUps = 0;
    proxy.onRequest = (request) =>
      /\r\n(hello|client|info|subscribe)\r\n/i.test(request) ? (hangUps++, 'cut') : undefined;
    const locks = openService({ redis: `127.0.0.1:${proxy.port}` });
    await expect(locks.acquire('k')).rejects.toThrow(/hangs up on INFO, as twemproxy does/);
    await sleep(3000);
    // Two connections that each try again within 150 ms would make it 50.
    expect(hangUps).toBeLessThan(35);
    proxy.onRequest = undefined;
    await until('it locks', () => locks.withLock('free', () => true).catch(() => false));
  });

  test('is waited for if it is a proxy whose Redis is away', async () => {
    const proxy = await startProxy(redis.port);
    let hangUps = 0;
    proxy.onRequest = () => (++hangUps < 16 ? 'cut' : undefined);
    const locks = openService({ redis: `127.0.0.1:${proxy.port}` });
    expect(await locks.withLock('free', () => 'ran')).toBe('ran');
  });
});

test('a key of the wrong type is named, and fails no other in its batch', async () => {
  const locks = openService({ redis: redis.url, wait: Infinity });
  await redis.call('lpush', 'lock:list', 'item');
  onTestFinished(() => redis.call('del', 'lock:list'));
  const calls = ['before', 'list', 'after'].map((key) => locks.withLock(key, () => key));
  expect(await Promise.allSettled(calls)).toMatchObject([
    { value: 'before' },
    { reason: { key: 'list', message: expect.stringContaining('wrong type') } },
    { value: 'after' },
  ]);
});

test.for([2, 3] as const)(
  'a borrowed RESP%i client is woken by push, and left as it was',
  async (protocol) => {
    const odd = { keyPrefix: 'app:', db: 5, stringNumbers: true, enableOfflineQueue: false };
    const client = new Redis(redis.url, { ...odd, protocol, lazyConnect: true });
    const before = inspect(client.options);
    await redis.call('config', 'resetstat');
    const locks = await exercise(client);
    expect(await redis.call('pubsub', 'channels', 'app:lock:*wake:*')).toHaveLength(1);
    expect(await redis.call('info', 'commandstats')).toContain('cmdstat_publish');
    expect(await redis.call('info', 'keyspace')).toContain('db5:');
    await locks.close();
    expect([client.status, inspect(client.options)]).toEqual(['wait', before]);
  },
);
