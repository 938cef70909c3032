import { expect, test, vi } from 'vitest';
import { openService } from '../support/app.js';
import { play, sleep } from './virtual-time.js';

const nothing = () => {};
const reentrant = { reentrant: true };

/** Work that notes how many have run it at once. */
function counted() {
  let inside = 0;
  const seen = {
    most: 0,
    work: async () => {
      seen.most = Math.max(seen.most, ++inside);
      await sleep(100);
      inside--;
    },
  };
  return seen;
}

test.for(['a savepoint', 'a caller'])(
  'calls that outlive their transaction under %s still exclude others',
  async (under) => {
    const seen = counted();
    const { errors } = await play(([a, b]) => {
      const calls: any[] = [];
      const fire = (keys, options?) => () => {
        calls.push(...[1, 2, 3].map(() => a.withLock(keys, seen.work, options)));
        return sleep(10);
      };
      const transaction =
        under === 'a savepoint'
          ? a.keepLocksDuring(() => a.keepLocksDuring(fire('k')))
          : a.withLock('p', () => a.keepLocksDuring(fire(['p', 'k'], reentrant)));
      return [
        transaction.then(() => Promise.all(calls)),
        sleep(150).then(() => b.withLock('k', seen.work)),
      ];
    });
    expect([errors, seen.most]).toEqual([[], 1]);
  },
);

const UNDER_A_WRITER = {
  'a caller': (locks, readers) => locks.withLock('k', readers),
  'a transaction': (locks, readers) =>
    locks.keepLocksDuring(() => locks.withLock('k', nothing).then(readers)),
  'the transaction around a savepoint': (locks, readers) =>
    locks.keepLocksDuring(() =>
      locks.withLock('k', nothing).then(() => locks.keepLocksDuring(readers)),
    ),
};

test.for(Object.keys(UNDER_A_WRITER))(
  'writers in two readers take turns, if %s has the exclusive lock',
  async (who) => {
    const seen = counted();
    const { errors } = await play(([a]) => {
      const read = () =>
        a.withLock('k', () => a.withLock('k', seen.work, reentrant), {
          shared: true,
          ...reentrant,
        });
      return [UNDER_A_WRITER[who](a, () => Promise.all([read(), read()]))];
    });
    expect([errors, seen.most]).toEqual([[], 1]);
  },
);

test('a caller that is lost while its re-entrant list waits in a transaction leaves nothing held', async () => {
  const { errors } = await play(([a, b]) => [
    b.withLock('b', () => sleep(3000)),
    a.withLock('a', () => a.keepLocksDuring(() => a.withLock(['a', 'b'], nothing, reentrant)), {
      ttl: 1000,
      maxHold: 500,
    }),
  ]);
  expect(errors).toEqual(['LockLostError']);
});

test('entering each key of a list asks the store about that key alone', async () => {
  const locks = openService();
  const renew = vi.spyOn(locks.locker.gateway.connect(), 'renew');
  const keys = Array.from({ length: 200 }, (_, at) => `k${at}`);
  await locks.withLock(keys, async () => {
    for (const key of keys) await locks.withLock(key, nothing, reentrant);
  });
  expect(renew).toHaveBeenCalledTimes(200);
});

test('holdAtLeast keeps nothing for work that never started, in a transaction too', async () => {
  const locks = openService();
  const controller = new AbortController();
  locks.events$.subscribe(() => controller.abort('enough'));
  const options = { holdAtLeast: '1h', signal: controller.signal };
  await expect(locks.keepLocksDuring(() => locks.withLock('k', nothing, options))).rejects.toBe(
    'enough',
  );
  expect(await locks.inspect('k')).toBeNull();
});

test('a caller that has passed a lost lock on hears of it, although the next one gives up', async () => {
  const { errors } = await play(([a], memory) => [
    a.withLock('k', () =>
      sleep(2).then(() => memory.remove([...memory.queues.get('lock:k').admitted.values()][0])),
    ),
    a.withLock('k', () => sleep(50), { maxHold: 10 }),
  ]);
  expect(errors).toEqual(['LockLostError', 'LockLostError']);
});
