import { setImmediate as nextTurn } from 'node:timers/promises';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { LockLostError } from '../../lib/index.js';
import { aborted, deferred, openService } from '../support/app.js';
import { loggedLike } from '../support/log.js';
import { until } from '../support/processes.js';

const nothing = () => {};
const isHeld = async (locks, key) => (await locks.inspect(key)) !== null;

test('locks stay until the scope ends, however it ends, unless they opt out', async () => {
  const locks = openService();
  const scope = locks.keepLocksDuring(async () => {
    expect(await locks.withLock('kept', () => 'returned')).toBe('returned');
    await locks.withLock('opted out', nothing, { transactional: false });
    await (await locks.acquire('acquired')).release();
    await locks.oncePerTick('job', { every: '1h' }, nothing);
    const keys = ['kept', 'opted out', 'acquired', 'job'];
    expect(await Promise.all(keys.map((key) => isHeld(locks, key)))).toEqual([
      true,
      false,
      false,
      false,
    ]);
    expect((await locks.inspect('kept'))?.holders[0]?.label).toBe('withLock');
    throw new Error('rolled back');
  });
  await expect(scope).rejects.toThrow('rolled back');
  expect(await isHeld(locks, 'kept')).toBe(false);
});

test('calls in one scope have a key one after another, on one lock', async () => {
  const locks = openService();
  const [steps, events]: string[][] = [[], []];
  locks.events$.subscribe(({ type, keys }) => events!.push(`${type} ${keys.join()}`));
  const call = (name, keys) =>
    locks.withLock(keys, async () => {
      steps!.push(name);
      await nextTurn();
      steps!.push(name);
    });
  await locks.keepLocksDuring(() =>
    Promise.all([call('a', 'k'), call('b', ['k', 'l']), call('c', 'k')]),
  );
  expect(steps!.join('')).toBe('aabbcc');
  expect(events).toEqual(['acquired k', 'acquired l', 'released k', 'released l']);
});

test('a loss after the call has returned aborts its signal, is logged, and rejects the scope', async () => {
  const locks = openService();
  const scope = locks.keepLocksDuring(async () => {
    const signal = await locks.withLock('k', (lock) => lock.signal);
    await locks.forceRelease('k');
    await aborted(signal);
    await expect(locks.withLock('k', nothing, { reentrant: true })).rejects.toThrow(LockLostError);
    return 'committed';
  });
  await expect(scope).rejects.toMatchObject({ name: 'LockLostError', result: 'committed' });
  expect(loggedLike(/^error: Lock "k" was lost/)).toHaveLength(1);
});

test('a call that nobody awaited keeps its lock past the end of the scope', async () => {
  const locks = openService();
  const finish = deferred();
  let calls;
  await locks.keepLocksDuring(() => {
    calls = [1, 2].map(() => locks.withLock('k', (lock) => finish.promise.then(() => lock.held)));
  });
  await nextTurn();
  expect(await isHeld(locks, 'k')).toBe(true);
  finish.resolve();
  expect(await Promise.all(calls)).toEqual([true, true]);
  expect(await isHeld(locks, 'k')).toBe(false);
});

test('each kind of lock keeps its meaning in a scope', async () => {
  const locks = openService({ wait: 20 });
  const read = (work) => locks.withLock('index', work, { shared: true });
  const remind = () => locks.withLock('reminder', nothing, { holdAtLeast: '1h' });
  await locks.keepLocksDuring(async () => {
    expect(await read(() => read(() => 'read'))).toBe('read');
    await expect(locks.withLock('index', nothing)).rejects.toThrow('cannot be upgraded');
    await remind();
    await expect(remind()).rejects.toThrow('busy');
    const nested = (options) => locks.withLock('k', () => locks.withLock('k', () => 'in', options));
    await expect(nested({})).rejects.toThrow('its own caller holds it');
    expect(await nested({ reentrant: true })).toBe('in');
  });
});

test('however scopes nest, siblings never see an uncommitted change and nothing is left', async () => {
  const { tree } = fc.letrec((tie) => ({
    tree: fc.array(fc.oneof({ maxDepth: 3 }, fc.constant('increment'), tie('tree')), {
      maxLength: 3,
    }),
  }));
  const property = fc.asyncProperty(fc.array(tree, { maxLength: 3 }), async (trees) => {
    const locks = openService();
    // Each scope works on its own copy of a counter, and commits it to its parent at its end.
    const read = (scope) => scope.value ?? read(scope.parent);
    async function run(steps, parent) {
      const scope = { parent, value: undefined as any };
      await locks.keepLocksDuring(async () => {
        const increment = () => locks.withLock('k', () => (scope.value = read(scope) + 1));
        await Promise.all(
          steps.map((step) => (step === 'increment' ? increment() : run(step, scope))),
        );
        await nextTurn();
        if (scope.value !== undefined) parent.value = scope.value;
      });
    }
    const database = { value: 0 };
    await Promise.all(trees.map((steps) => run(steps, database)));
    expect(database.value).toBe((trees as any[]).flat(Infinity).length);
    expect(await isHeld(locks, 'k')).toBe(false);
  });
  await fc.assert(property, { seed: 1, numRuns: 200 });
});

test.for([
  ['inside the locked call', {}],
  ['after the locked call', {}],
  ['inside the locked call', { shared: true }],
  ['after the locked call', { permits: 2 }],
])('a listener that is fired %s with %j enters after the commit', async ([when, options]: any) => {
  const locks = openService();
  const steps: string[] = [];
  let listener: any;
  const fire = () =>
    void (listener = locks.withLock(['a', 'k'], () => steps.push('listener'), options));
  await locks.keepLocksDuring(async () => {
    await locks.withLock('k', () => when.startsWith('inside') && fire());
    if (when.startsWith('after')) fire();
    // The listener holds nothing while it waits, or the transaction would now wait for it.
    if (when.startsWith('after')) await locks.withLock('a', nothing);
    await nextTurn();
    steps.push('commit');
  });
  await listener;
  expect(steps).toEqual(['commit', 'listener']);
});

test('a second method that the transaction awaits is named in one warning and in the error', async () => {
  const locks = openService({ wait: 1200 });
  const outcomes = await locks.keepLocksDuring(async () => {
    await locks.withLock('k', nothing, { label: 'Stock.reserve' });
    const confirm = () => locks.withLock('k', nothing, { label: 'Stock.confirm' }).catch(String);
    return Promise.all([confirm(), confirm()]);
  });
  const explanation = /Stock.confirm waits for its own transaction.*Stock.reserve.*reentrant: true/;
  expect(outcomes).toEqual([
    expect.stringMatching(explanation),
    expect.stringMatching(explanation),
  ]);
  expect(loggedLike(explanation)).toHaveLength(1);
});

test('the same call in the source enters again, but a helper does not let other work in', async () => {
  const locks = openService({ wait: 20 });
  const helper = (work) => locks.withLock('k', work);
  await locks.keepLocksDuring(async () => {
    for (const line of [1, 2]) expect(await helper(() => line)).toBe(line);
    await expect(helper(() => 'other work')).rejects.toThrow('its own transaction');
    await locks.withLock('l', nothing);
    await expect(locks.withLock('l', nothing)).rejects.toThrow('its own transaction');
  });
});

test.for([
  [{ shared: true }, 30],
  [{ permits: 10 }, 10],
] as const)(
  'thirty calls with %j in one transaction run %i at a time',
  async ([options, together]) => {
    const locks = openService();
    let [inside, most] = [0, 0];
    async function work() {
      most = Math.max(most, ++inside);
      await until('they run together', () => most >= together);
      inside--;
    }
    await locks.keepLocksDuring(() =>
      Promise.all(Array.from({ length: 30 }, () => locks.withLock('k', work, options))),
    );
    expect([most, await isHeld(locks, 'k')]).toEqual([together, false]);
  },
);

test("calls in a transaction use each other's permits while others have the rest", async () => {
  const locks = openService();
  await locks.acquire('k', { permits: 3 });
  let [inside, most] = [0, 0];
  async function work() {
    most = Math.max(most, ++inside);
    await until('two run together', () => most >= 2);
    inside--;
  }
  await locks.keepLocksDuring(() =>
    Promise.all(Array.from({ length: 30 }, () => locks.withLock('k', work, { permits: 3 }))),
  );
  expect([most, (await locks.inspect('k'))?.holders.length]).toEqual([2, 1]);
});

test.for(['its caller', 'its transaction'])(
  'a reader joins %s, past a writer who waits',
  async (whom) => {
    const locks = openService();
    const read = (work) => locks.withLock('k', work, { shared: true });
    const [reading, queued] = [deferred(), deferred()];
    const first = () => (reading.resolve(), queued.promise);
    const second = () => read(() => 'read');
    const readers =
      whom === 'its caller'
        ? read(() => first().then(second))
        : locks.keepLocksDuring(() => read(first).then(second));
    await reading.promise;
    const writer = locks.withLock('k', () => 'written');
    await until('the writer waits', async () => (await locks.inspect('k'))?.waiting === 1);
    queued.resolve();
    expect(await Promise.all([readers, writer])).toEqual(['read', 'written']);
  },
);

test('ten thousand calls on one key in one transaction are all served', async () => {
  const locks = openService({ wait: '50s' });
  let served = 0;
  await locks.keepLocksDuring(() =>
    Promise.all(Array.from({ length: 10_000 }, () => locks.withLock('k', () => served++))),
  );
  expect(served).toBe(10_000);
});

test('a lock that was re-entered in a scope stays, although its own caller has ended', async () => {
  const locks = openService();
  await locks.keepLocksDuring(async () => {
    const inner = () => locks.withLock('k', nothing, { reentrant: true });
    await locks.withLock('k', inner, { transactional: false });
    expect(await isHeld(locks, 'k')).toBe(true);
  });
  expect(await isHeld(locks, 'k')).toBe(false);
});
