import { execFile, execFileSync } from 'node:child_process';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { beforeEach, describe, expect, onTestFinished, test } from 'vitest';
import { aborted, openService } from '../support/app.js';
import { bundle } from '../support/instances.js';
import { freePort, scratchDirectory, until } from '../support/processes.js';
import { startRedis } from '../support/redis.js';

const redis = await startRedis();
beforeEach(() => redis.call('flushall'));

function run(args, { input = '', url = redis.url } = {}): Promise<any> {
  const env = { ...process.env, LOCK_STORE_URL: url };
  return new Promise((resolve) => {
    const child = execFile(process.execPath, [bundle('cli'), ...args], { env }, (_, out, err) =>
      resolve({ code: child.exitCode, out, err }),
    );
    child.stdin!.end(input);
  });
}

test('list prints an aligned table, with control characters spelt out', async () => {
  const locks = openService({ redis: redis.url });
  await locks.acquire(['coupon:1', 'coupon:\x1b[2J\n\u202e', 'order:1'], { label: 'Shop.claim' });
  const { code, out } = await run(['list', 'coupon:']);
  const [heading, ...rows] = out.trimEnd().split('\n');
  expect(code).toBe(0);
  expect(rows.map((row) => row.slice(heading.indexOf('KEY')))).toEqual([
    String.raw`coupon:\u{1b}[2J\u{a}\u{202e}`,
    'coupon:1',
  ]);
  expect(rows[0]).toMatch(
    new RegExp(` ${hostname()} +${process.pid} +\\d+m?s +\\d+s +0 +Shop.claim `),
  );
  const json = await run(['list', '--json']);
  expect(json.out).toMatch(/^[\n -~]+$/);
  expect(JSON.parse(json.out)[0].key).toBe('coupon:\x1b[2J\n\u202e');
});

test('show exits with 0 for a held key and 1 for a free one, under the given prefix', async () => {
  await openService({ redis: redis.url, prefix: 'shop:' }).acquire('k');
  const held = await run(['show', 'k', '--prefix', 'shop:', '--json', '--url', redis.url], {
    url: '',
  });
  expect([held.code, JSON.parse(held.out).holders[0].pid]).toEqual([0, process.pid]);
  expect(await run(['show', 'k'])).toMatchObject({ code: 1, out: '"k" is not held.\n' });
});

test('release asks first, and breaks only the named owner', async () => {
  const locks = openService({ redis: redis.url });
  const [one, other] = [
    await locks.acquire('k', { shared: true }),
    await locks.acquire('k', { shared: true }),
  ];
  expect(await run(['release', 'k'])).toMatchObject({
    code: 4,
    err: expect.stringContaining('[y/N]'),
  });
  expect((await run(['release', 'k', '--owner', 'nobody', '--yes'])).code).toBe(1);
  expect((await locks.inspect('k'))?.holders).toHaveLength(2);
  expect(
    (await run(['release', 'k', '--owner', one.tickets[0]!.owner], { input: ' Yes\n' })).code,
  ).toBe(0);
  await aborted(one.signal);
  expect(other.held).toBe(true);
  expect(await run(['release', 'k', '--yes'])).toMatchObject({
    code: 0,
    out: '"k" was released.\n',
  });
  await aborted(other.signal);
});

test('release takes an owner that starts with a dash', async () => {
  await redis.call('set', 'lock:k', '-x7');
  expect((await run(['release', 'k', '--owner=-x7', '--yes'])).code).toBe(0);
});

test.for([
  [['--help'], 0, /^Usage:/],
  [['unlock', 'k'], 2, /must be list, top, show, release or doctor/],
  [['show'], 2, /takes one key/],
  [['list', '--force'], 2, /Unknown option '--force'/],
  [['list', '--url', 'http://user:hunter2@127.0.0.1'], 2, /must start with one of redis:\/\//],
  [['list', '--url', `redis://:hunter2@127.0.0.1:${await freePort()}`], 3, /ECONNREFUSED/],
] as const)('%j exits with %i', async ([args, expected, message]) => {
  const { code, out, err } = await run(args);
  expect([code, out + err]).toEqual([expected, expect.stringMatching(message)]);
  expect(err).not.toContain('hunter2');
});

describe('top', () => {
  async function busyKeys() {
    const locks = openService({ redis: redis.url, wait: Infinity });
    const oldest = await locks.acquire('oldest');
    await until('a millisecond has passed', async () => {
      return Date.now() > Number((await locks.inspect('oldest'))!.holders[0]!.acquiredAt) + 1;
    });
    await locks.acquire(['hot', `new\x1b[31m${'w'.repeat(200)}`], { label: 'Shop.claim' });
    for (const _ of [1, 2]) locks.acquire('hot', { fair: true }).catch(() => {});
    await until('two wait', async () => (await locks.inspect('hot'))!.waiting === 2);
    return oldest;
  }
  const keysIn = (screen) => {
    const [heading, ...rows] = screen.trim().split('\n').slice(2);
    return rows.map((row) => row.slice(heading.indexOf('KEY')).slice(0, 14));
  };

  test('prints once without a terminal: by waiters, then by age', async () => {
    await busyKeys();
    const { code, out } = await run(['top']);
    expect([code, keysIn(out)]).toEqual([0, ['hot', 'oldest', String.raw`new\u{1b}[31mw`]]);
  });

  test('refreshes in a terminal, cuts long lines, and gives the screen back on q', async () => {
    const oldest = await busyKeys();
    const socket = join(scratchDirectory(), 'tmux');
    const tmux = (...args) =>
      execFileSync('tmux', ['-S', socket, '-f', '/dev/null', ...args], { encoding: 'utf8' });
    const screen = () => tmux('capture-pane', '-p');
    const command = `echo before; "${process.execPath}" ${bundle('cli')} top --url ${redis.url}; echo "exit $?"; cat`;
    tmux('new-session', '-d', '-x', '160', '-y', '20', command);
    const server = Number(tmux('display-message', '-p', '#{pid}'));
    onTestFinished(() => void process.kill(server));
    await until('it shows three keys', () => keysIn(screen()).length === 3);
    expect(screen()).toMatch(/^Keys held: 3\n.* 2 +Shop.claim +hot\n/s);
    await oldest.release();
    await until('it shows two', () => keysIn(screen()).length === 2);
    tmux('send-keys', 'q');
    await until('it has left', () => screen().trim() === 'before\nexit 0');
  });
});
