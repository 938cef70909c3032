import fc from 'fast-check';
import { expect, test } from 'vitest';
import { LockBusyError, LockDeadlockError } from '../../lib/index.js';
import { play, sleep } from './virtual-time.js';

const nothing = () => {};

/** Each step is a pause, a key, or a key with options. */
const transaction = (locks, ...steps) =>
  locks.keepLocksDuring(async () => {
    for (const step of steps) {
      if (typeof step === 'number') await sleep(step);
      else await locks.withLock(step.keys ?? step, nothing, step.options);
    }
  });
const reading = (key) => ({ keys: key, options: { shared: true } });
const permit = (key) => ({ keys: key, options: { permits: 2 } });
const all = (...keys) => ({ keys });

const CIRCLES = {
  'two transactions': ([a, b]) => [transaction(a, 'x', 10, 'y'), transaction(b, 'y', 10, 'x')],
  'two on one instance': ([a]) => [transaction(a, 'x', 10, 'y'), transaction(a, 'y', 10, 'x')],
  'nested calls': ([a, b]) => [
    a.withLock('x', () => sleep(10).then(() => a.withLock('y', nothing))),
    b.withLock('y', () => sleep(10).then(() => b.withLock('x', nothing))),
  ],
  'forty transactions': (instances) =>
    Array.from({ length: 40 }, (_, at) =>
      transaction(instances[at % 3], `k${at}`, 10, `k${(at + 1) % 40}`),
    ),
  'a transaction and a list': ([a, b]) => [
    transaction(a, 'y', 200, 'x'),
    sleep(1).then(() => b.withLock(['x', 'y'], nothing)),
  ],
  'lists in transactions': ([a, b]) => [
    transaction(a, all('w', 'x'), 10, all('u', 'y')),
    transaction(b, all('y', 'z'), 10, all('v', 'x')),
  ],
  'a writer that waits for readers': ([a, b, c]) => [
    transaction(a, reading('x'), 10, 'y'),
    transaction(b, 'y', 10, 'x'),
    transaction(c, reading('x'), 3000),
  ],
  'a reader behind a writer': ([a, b, c]) => [
    transaction(a, reading('x'), 10, 'y'),
    transaction(b, 'y', 10, reading('x')),
    sleep(5).then(() => c.withLock('x', nothing)),
  ],
  'a transaction with hundreds of keys': ([a, b]) => [
    transaction(a, all(...Array.from({ length: 500 }, (_, at) => `k${at}`)), 10, 'y'),
    transaction(b, 'y', 10, 'k250'),
  ],
  'two savepoints of one transaction': ([a]) => {
    const entering = (key) => ({ keys: key, options: { reentrant: true } });
    const savepoint = (first, second) => transaction(a, entering(first), 10, entering(second));
    return [a.keepLocksDuring(() => Promise.all([savepoint('x', 'y'), savepoint('y', 'x')]))];
  },
  'a savepoint that waits for its sibling, and another transaction': ([a, b]) => [
    a.keepLocksDuring(() =>
      Promise.all([transaction(a, 'x', 10, 'z'), transaction(a, 'y', 10, 'x')]),
    ),
    transaction(b, 'z', 10, 'y'),
  ],
};

test.for(Object.keys(CIRCLES).flatMap((name) => [0, 10].map((time) => [name, time] as const)))(
  '%s, with a round trip of %i ms: exactly one call gives up, within half a second',
  async ([name, roundTrip]) => {
    const { errors, failed } = await play(CIRCLES[name], roundTrip / 2);
    expect(errors).toEqual(['LockDeadlockError']);
    expect(failed[0].at).toBeLessThan(510);
  },
);

test('a circle that closes late is found as quickly', async () => {
  const { failed } = await play(([a, b]) => [
    transaction(a, 'x', 10, 'y'),
    transaction(b, 'y', 8000, 'x'),
  ]);
  expect(failed).toMatchObject([{ error: expect.any(LockDeadlockError) }]);
  expect(failed[0].at).toBeLessThan(8500);
});

test('the error is a busy one, and names the keys, the holders and the remedy', async () => {
  const as = (label, keys) => ({ keys, options: { label } });
  const { failed } = await play(([a, b]) => [
    transaction(a, as('Tea.buy', 'tea'), 10, 'milk'),
    transaction(b, as('Milk.buy', 'milk'), 20, 'tea'),
  ]);
  const [{ error }] = failed;
  expect(error).toBeInstanceOf(LockBusyError);
  expect([error.getStatus(), error.code, error.key, error.cycle, error.holder.label]).toEqual([
    409,
    'LOCK_BUSY',
    'tea',
    ['tea', 'milk'],
    'Tea.buy',
  ]);
  expect(error.message).toMatch(
    /"tea" is held by Tea.buy.*"milk" is held by Milk.buy.*in one list/,
  );
});

const CHAINS = {
  'a slow chain': ([a, b, c]) => [
    transaction(a, 'x', 10, 'y'),
    transaction(b, 'y', 10, 'z'),
    transaction(c, 'z', 9000),
  ],
  'a circle through a semaphore whose other permit will be free': ([a, b, c]) => [
    transaction(a, permit('x'), 10, 'y'),
    transaction(b, 'y', 10, permit('x')),
    transaction(c, permit('x'), 3000),
  ],
  'a listener that waits for its own transaction': ([a, b]) => [
    a.keepLocksDuring(async () => {
      await a.withLock('x', nothing);
      void a.withLock('x', nothing, { transactional: false });
      await sleep(3000);
    }),
    transaction(b, 'y', 10, 'x'),
  ],
};

test.for(Object.keys(CHAINS))('%s is left alone', async (name) => {
  expect((await play(CHAINS[name])).errors).toEqual([]);
});

test('a semaphore whose every permit waits is a circle', async () => {
  const { errors } = await play(([a, b, c]) => [
    transaction(a, permit('x'), 10, 'y'),
    transaction(c, permit('x'), 10, 'y'),
    transaction(b, 'y', 20, permit('x')),
  ]);
  expect(errors).toEqual(['LockDeadlockError']);
});

test('keys in sorted order never fail, and keys in any order fail only by deadlock', async () => {
  const cart = fc.record({
    keys: fc.shuffledSubarray(['a', 'b', 'c', 'd'], { minLength: 1 }),
    pause: fc.constantFrom(1, 30, 300),
    isReader: fc.boolean(),
  });
  let deadlocks = 0;
  const property = fc.asyncProperty(
    fc.array(cart, { maxLength: 6 }),
    fc.boolean(),
    async (carts, isSorted) => {
      const { errors } = await play((instances) =>
        carts.map(({ keys, pause, isReader }, at) => {
          const steps = (isSorted ? keys.toSorted() : keys).flatMap((key) => [
            isReader ? reading(key) : key,
            pause,
          ]);
          return transaction(instances[at % 3], ...steps);
        }),
      );
      deadlocks += errors.length;
      expect(errors.filter((name) => isSorted || name !== 'LockDeadlockError')).toEqual([]);
      expect(errors.length).toBeLessThan(Math.max(carts.length, 1));
    },
  );
  await fc.assert(property, { seed: 1, numRuns: 300 });
  expect(deadlocks).toBeGreaterThan(20);
});

test('a call that holds nothing asks the store nothing more, and notes are not listed', async () => {
  const listed: string[] = [];
  let ticketsWhileAlone;
  await play(([a, b]) => [
    transaction(a, 'x', 1000),
    b.withLock('x', nothing),
    sleep(300).then(() => (ticketsWhileAlone = a.locker.gateway.store.queues.size)),
    transaction(b, 400, 'y', 'x'),
    sleep(800).then(async () => {
      for await (const { key } of a.list()) listed.push(key);
      expect(a.locker.gateway.store.queues.size).toBe(3);
    }),
  ]).then(({ errors }) => expect(errors).toEqual([]));
  expect([ticketsWhileAlone, listed]).toEqual([1, ['x', 'y']]);
});

test('a long list that has just won the key it waited for is in no circle with itself', async () => {
  const keys = Array.from({ length: 1000 }, (_, at) => `k${1000 + at}`);
  for (let hold = 60; hold < 90; hold += 2) {
    const start = ([a, b]) => [
      b.withLock(keys[0], () => sleep(hold)),
      sleep(10).then(() => a.withLock('outer', () => a.withLock(keys, nothing))),
    ];
    expect((await play(start, 2)).errors).toEqual([]);
  }
});

test('a semaphore whose other permits keep changing hands is no circle', async () => {
  const options = { permits: 3 };
  for (let hold = 3; hold < 23; hold += 2) {
    const start = ([a, b, c]) => [
      a.withLock('s', () => sleep(20).then(() => a.withLock('x', nothing)), options),
      b.withLock('x', () => sleep(30).then(() => b.withLock('s', nothing, options))),
      ...Array.from({ length: 40 }, () =>
        sleep(10).then(() => c.withLock('s', () => sleep(hold), { ...options, fair: true })),
      ),
    ];
    expect((await play(start, 2)).errors).toEqual([]);
  }
});
