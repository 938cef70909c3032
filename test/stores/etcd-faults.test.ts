import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { inspect } from 'node:util';
import { Etcd3 } from 'etcd3';
import { afterAll, describe, expect, test, vi } from 'vitest';
import { EtcdLockStore } from '../../lib/etcd.js';
import { QueueView } from '../../lib/stores/ordered/queue-view.js';
import { Watches } from '../../lib/stores/etcd/watches.js';
import { createLockService } from '../../lib/testing.js';
import { scene } from '../support/etcd-and-zookeeper.js';
import { startEtcd, startEtcdCluster } from '../support/etcd.js';
import { scratchDirectory, until } from '../support/processes.js';

const etcd = await startEtcd();
const admin = new Etcd3({ hosts: `127.0.0.1:${etcd.port}` });
afterAll(() => admin.close());

function open({ onTestFinished }, source, options = {}) {
  const store = new EtcdLockStore(source);
  const locks = createLockService({ store, shutdownGrace: 0, storeTimeout: '10s', ...options });
  onTestFinished(() => locks.close());
  return locks;
}

describe.concurrent('faults', () => {
  test.for(['stop', 'freeze'])('locks outlive the leader of three (%s)', async (fault, context) => {
    const { members, url } = await startEtcdCluster();
    for (const one of members) context.onTestFinished(() => one.stop());
    const apps = [1, 2, 3, 4].map(() => open(context, url, { storeTimeout: '2s', wait: '40s' }));
    const held = await Promise.all(apps.map((app, index) => app.acquire(`held:${index}`)));
    const waiters = apps.map((app, index) =>
      app.acquire(`held:${(index + 1) % 4}`, { ttl: '10s' }),
    );
    let [inside, lastToken] = [0, 0];
    const contend = () =>
      Array.from({ length: 40 }, (_, index) =>
        apps[index % 4]!.withLock('key', async ({ fencingToken }) => {
          expect([++inside, fencingToken > lastToken]).toEqual([1, true]);
          lastToken = fencingToken;
          await new Promise(setImmediate);
          inside--;
        }),
      );
    await Promise.all(contend());
    const leads = await Promise.all(members.map((member) => member.isLeader()));
    await members[leads.indexOf(true)]![fault]();
    await Promise.all(contend());
    for (const lock of held) await lock.release();
    await Promise.all(waiters);
  });

  test('a waiter is woken although its watch missed a release that was compacted', async (context) => {
    const { app, proxy } = scene(context);
    const server = await startEtcd();
    const client = new Etcd3({ hosts: `127.0.0.1:${server.port}` });
    context.onTestFinished(() => client.close());
    const link = await proxy(server);
    const [holder, waiter] = [await app(server.url), await app(link.url)];
    const lock = await holder.acquire('key');
    const next = waiter.acquire('key', { ttl: '5m' });
    await until('it watches', () => server.metric(/^etcd_debugging_mvcc_watcher_total /));
    link.cut(true);
    await lock.release();
    const { header } = await client.put('later').value('');
    await client.kv.compact({ revision: header.revision, physical: true });
    link.heal();
    await (await next).release();
    await until('its watch is gone', async () => !(await server.metric(/_mvcc_watcher_total /)));
  });

  test('an election does not prolong a detached hold, or one that holdAtLeast keeps', async (context) => {
    const { app } = scene(context);
    const server = await startEtcd();
    context.onTestFinished(() => server.stop());
    const [first, next] = [await app(server.url), await app(server.url)];
    const startedAt = performance.now();
    await (await first.acquire('awaited')).detach('8s');
    await (await first.acquire('crowded')).detach('8s');
    const receipt = await (await first.acquire('detached')).detach('8s');
    await first.withLock('kept', () => {}, { holdAtLeast: '8s' });
    // Leases are rounded up to whole seconds.
    const allEnded = sleep(9600);
    await first.close();
    const waiter = next.withLock('awaited', () => performance.now(), { ttl: '5m' });
    await sleep(6000);
    await server.stop();
    await server.start();
    // The leases have started afresh, and would keep them all for more than 8 seconds from now.
    const restartedAt = performance.now();
    expect(await waiter).toBeGreaterThan(startedAt + 8000);
    expect(await waiter).toBeLessThan(restartedAt + 8000);
    await allEnded;
    expect(await next.inspect('detached')).toBeNull();
    expect(await next.resume(receipt)).toBeNull();
    expect(await next.tryAcquire(['detached', 'kept'])).not.toBeNull();
    // Only one of those who find it together can remove it.
    const crowd = await Promise.all([1, 2, 3, 4].map(() => app(server.url)));
    const reads = crowd.map((locks) => locks.tryAcquire('crowded', { shared: true }));
    expect(await Promise.all(reads)).not.toContain(null);
  });

  test('a renewal that lands late does not shorten the lease', async (context) => {
    const { bare, prefix } = scene(context);
    const { connection, ticket, win } = await bare(etcd.url);
    const mine = ticket('key', { ttl: 60_000 });
    const lease = async () => (await admin.getAll().prefix(prefix).exec()).kvs[0]!.lease;
    await win(mine);
    const first = await lease();
    await until(
      'it moves',
      async () => (await connection.renew(mine)) && (await lease()) !== first,
    );
    const later = await lease();
    // The same request as a renewal that was sent half a minute ago.
    Object.assign(mine, { ttl: 30_000 });
    expect(await connection.renew(mine)).toBeTruthy();
    expect(await lease()).toBe(later);
  });

  test('a record that a late claim creates again is not taken for the hold', async (context) => {
    const { bare, prefix } = scene(context);
    const { connection, ticket, win } = await bare(etcd.url);
    const mine = ticket('key');
    await win(mine);
    const [record] = (await admin.getAll().prefix(prefix).exec()).kvs;
    await admin.delete().key(record!.key);
    await admin.kv.put(record!);
    expect(await connection.renew(mine)).toBe(false);
    expect(await connection.release(mine, 0)).toBe(false);
  });

  test('a revoked lease ends its holds, and is not used again', async (context) => {
    const { bare, prefix } = scene(context);
    const { connection, ticket, win } = await bare(etcd.url);
    const mine = ticket('key');
    await win(mine);
    const [record] = (await admin.getAll().prefix(prefix).exec()).kvs;
    await admin.leaseClient.leaseRevoke({ ID: record!.lease });
    expect((await connection.claim(ticket('key'), false)).held).toBe(true);
    expect(await connection.renew(mine)).toBe(false);
  });

  test("list passes over other software's keys", async (context) => {
    const { app, prefix } = scene(context);
    const locks = await app(etcd.url);
    await Promise.all(['a', 'key\0x', 'z'].map((key) => admin.put(prefix + key).value('other')));
    await locks.acquire('key');
    const keys: string[] = [];
    for await (const { key } of locks.list()) keys.push(key);
    expect(keys).toEqual(['key']);
  });
});

test('a wrong clock ends no detached hold without an election, and no running one', async (context) => {
  const { app, bare } = scene(context);
  const server = await startEtcd();
  context.onTestFinished(() => server.stop());
  const holder = await app(server.url);
  await (await holder.acquire('detached')).detach('1m');
  await holder.acquire('running');
  await holder.resume(await (await holder.acquire('resumed')).detach('1m'));
  const { connection, ticket } = await bare(server.url);
  const isFree = async (key) => (await connection.claim(ticket(key), false)).held;
  const clock = vi.spyOn(Date, 'now').mockReturnValue(Date.now() + 3_600_000);
  context.onTestFinished(() => clock.mockRestore());
  expect(await isFree('detached')).toBe(false);
  await server.stop();
  await server.start();
  await until('it answers', () => isFree('other').catch(() => false));
  expect([await isFree('running'), await isFree('resumed')]).toEqual([false, false]);
});

test('the claims of one tick take a few writes', async (context) => {
  const locks = await scene(context).app(etcd.url);
  const writes = () => etcd.metric(/^grpc_server_started_total.*"Txn"/);
  const before = await writes();
  await Promise.all(
    Array.from({ length: 200 }, (_, index) => locks.withLock(`${index}`, () => {})),
  );
  expect((await writes()) - before).toBeLessThan(30);
});

test('the reads of one tick take a few requests', async (context) => {
  const { connection, ticket, win } = await scene(context).bare(etcd.url);
  const tickets = Array.from({ length: 200 }, (_, index) => ticket(`${index}`));
  await Promise.all(tickets.map(win));
  const requests = () => etcd.metric(/^grpc_server_started_total.*"(Txn|Range)"/);
  const before = await requests();
  const records = await Promise.all(tickets.map(({ key }) => connection.inspect(key)));
  expect(records).toMatchObject(tickets.map(({ key, owner }) => ({ key, holders: [{ owner }] })));
  expect((await requests()) - before).toBeLessThan(10);
});

// etcd cancels a watch only when it has fallen far behind, so the stream is a stand-in.
test.for([
  ['is cancelled by a compaction', { canceled: true, compact_revision: '9', events: [] }],
  ['has lost the deleted record to a compaction', { events: [{ prev_kv: null }] }],
])('the queue is read again if a watch %s', async ([, response]: any) => {
  const listeners: any = {};
  const stream = {
    write() {},
    cancel() {},
    on: (name, listener) => ((listeners[name] = listener), stream),
  };
  let rechecks = 0;
  new Watches({ openWatch: async () => stream } as any).add({
    key: 'key',
    remove() {},
    recheck: () => rechecks++,
  });
  (await until('it listens', () => listeners.data))({ watch_id: '1', ...response });
  await until('it reads again', () => rechecks === 1);
});

test('a departure that overtakes a read of the queue is not forgotten', async () => {
  const tickets = ['holder', 'mine'].map((id) => ({ id, owner: id, limit: 1 }));
  const read = async () => (view.remove('holder'), { tickets, changesIn: Infinity });
  const view = new QueueView('key', { context: { instanceId: 'mine' }, read } as any);
  const mine = {
    id: 'mine',
    patience: 1000,
    isAdmitted: false,
  };
  expect(await view.admits(mine as any, true)).toBe(true);
});

describe.concurrent('settings', () => {
  test('each refusal names its cause and no password', async (context) => {
    const server = await startEtcd(['--bcrypt-cost=4']);
    const root = new Etcd3({ hosts: `127.0.0.1:${server.port}` });
    context.onTestFinished(() => root.close());
    await root.role('root').create();
    await (await root.user('root').create('root')).addRole('root');
    const role = await root.role('locks').create();
    await role.grant({ permission: 'Readwrite', range: root.range({ prefix: 'lock:ours' }) });
    await role.grant({ permission: 'Read', range: root.range({ prefix: 'lock:seen' }) });
    await (await root.user('app').create('p@ss,/word')).addRole('locks');
    await root.auth.authEnable();
    const as = (login) => open(context, `etcd://${login}127.0.0.1:${server.port}`, { wait: '1h' });
    const failure = (call) =>
      call.then(
        () => 'no error',
        (error) => inspect(error, { depth: 9 }),
      );

    const wrong = await failure(as('app:hunter2@').acquire('ours'));
    expect(wrong).toMatch(/refused the user name or password/);
    expect(wrong).not.toMatch(/hunter2/);
    expect(await failure(as('').acquire('ours'))).toMatch(/needs a user name and password/);
    const locks = as(`app:${encodeURIComponent('p@ss,/word')}@`);
    const keys = Array.from({ length: 8 }, (_, index) => `ours:${index}`);
    const outcomes = await Promise.all(
      ['theirs', 'seen', ...keys].map((key) => failure(locks.acquire(key))),
    );
    const denied = expect.stringMatching(/may not read and write/);
    expect(outcomes).toEqual([denied, denied, ...keys.map(() => 'no error')]);

    // A restart forgets the login.
    await server.stop();
    await server.start();
    await locks.withLock('ours:again', () => {});
  });

  test('TLS works with a trusted certificate, and names one that is not', async (context) => {
    const [key, cert] = ['key', 'cert'].map((name) => `${scratchDirectory()}/${name}.pem`);
    const subject = [
      '-subj',
      '/CN=localhost',
      '-addext',
      'subjectAltName=DNS:localhost,IP:127.0.0.1',
    ];
    const request = [
      'req',
      '-x509',
      '-newkey',
      'rsa:2048',
      '-nodes',
      '-keyout',
      key!,
      '-out',
      cert!,
    ];
    execFileSync('openssl', [...request, ...subject], { stdio: 'pipe' });
    const { port } = await startEtcd([`--cert-file=${cert}`, `--key-file=${key}`]);
    const credentials = { rootCertificate: readFileSync(cert!) };
    await open(context, { hosts: `https://localhost:${port}`, credentials }).withLock(
      'key',
      () => {},
    );
    const untrusting = open(context, `etcds://localhost:${port}`, { wait: '1h' });
    await expect(untrusting.acquire('key')).rejects.toThrow(/TLS certificate is not trusted/);
  });

  test('ping writes nothing, and rejects for as long as etcd is full', async (context) => {
    const server = await startEtcd(['--quota-backend-bytes=1000000']);
    // A client stops sending for a while after a few errors, so the filling has one of its own.
    const [client, filler]: any[] = [1, 2].map(
      () => new Etcd3({ hosts: `127.0.0.1:${server.port}` }),
    );
    context.onTestFinished(() => [client, filler].forEach((one) => one.close()));
    const revision = async () => (await client.get('any').exec()).header.revision;
    const locks = open(context, server.url);
    const before = await revision();
    await locks.ping();
    expect(await revision()).toBe(before);

    const fill = () => filler.put('filler').value(Buffer.alloc(100_000)).exec();
    await until('it is full', () => fill().then(() => false, Boolean));
    const full = /etcd is full, and grants nothing until it is compacted/;
    await expect(locks.ping()).rejects.toThrow(full);
    await expect(locks.acquire('key', { wait: '1h' })).rejects.toThrow(full);

    await client.kv.compact({ revision: await revision(), physical: true });
    await client.maintenance.defragment();
    const { alarms } = await client.maintenance.alarm({ action: 'Get' });
    for (const alarm of alarms) await client.maintenance.alarm({ ...alarm, action: 'Deactivate' });
    await locks.ping();
    await locks.withLock('key', () => {});
  });

  test('the safeguards say whether the history has been compacted', async (context) => {
    const { connection } = await scene(context).bare(etcd.url);
    expect(await connection.safeguards!()).toEqual([
      { name: 'compaction', on: false, detail: expect.stringMatching(/--auto-compaction/) },
    ]);
    const { header } = await admin.put('later').value('');
    await admin.kv.compact({ revision: header.revision });
    expect(await connection.safeguards!()).toMatchObject([{ on: true }]);
  });

  test('a borrowed client stays open', async (context) => {
    const locks = open(context, admin);
    await locks.withLock('borrowed', () => {});
    await locks.close();
    expect(await admin.get('absent')).toBeNull();
  });

  test.for([
    'etcd://a',
    'ETCD://a:1,b:2/',
    'http://a,http://[::1]:2',
    'etcds://u:p@a,https://b',
    'a:1',
  ])('accepts %s', (url) => expect(() => new EtcdLockStore(url)).not.toThrow());

  test.for([
    '',
    'redis://u:hunter2@a',
    'etcd://u:hunter2@',
    'etcd://u:hun@ter2@a',
    'etcd://u:hunter2%@a',
    'etcd://a:70000',
    'etcd://a/path',
    'etcd://a,https://b',
    undefined,
    {},
    admin.namespace('app/'),
  ])('refuses a bad source without repeating it (%#)', (source: any) => {
    expect(() => new EtcdLockStore(source)).toThrow(
      /^(The etcd URL must|EtcdLockStore needs)(?!.*ter2)/,
    );
  });
});
