import { setImmediate as afterMicrotasks } from 'node:timers/promises';
import { install } from '@sinonjs/fake-timers';
import { expect } from 'vitest';
import { MemoryLockStore } from '../../lib/index.js';
import { createLockService } from '../../lib/testing.js';

export const sleep = (delay) => new Promise((resolve) => setTimeout(resolve, delay));

/** Every request, answer and nudge takes `lag` milliseconds. */
function distant(store, lag) {
  function open(context) {
    const nudge = (owner) => void sleep(lag).then(() => context.nudge(owner));
    const connection = store.open({ ...context, nudge });
    const slowly = (method) => [
      method,
      (...args) =>
        sleep(lag)
          .then(() => connection[method](...args))
          .finally(() => sleep(lag)),
    ];
    return {
      ...connection,
      ...Object.fromEntries(['claim', 'renew', 'release', 'inspect'].map(slowly)),
    };
  }
  return { name: 'A distant store', open };
}

/** Runs calls on three instances and a virtual clock. Gives each one's error, and when it ended. */
export async function play(start, lag = 0) {
  const clock = install({ toFake: ['setTimeout', 'clearTimeout', 'performance', 'Date'] });
  try {
    const memory = new MemoryLockStore();
    const store = lag > 0 ? distant(memory, lag) : memory;
    const instances = [0, 1, 2].map(() => createLockService({ store }));
    const outcomes = Promise.all<any>(
      start(instances, memory).map((call) =>
        call.then(
          () => ({ at: performance.now() }),
          (error) => ({ at: performance.now(), error }),
        ),
      ),
    );
    for (await afterMicrotasks(); clock.countTimers() > 0; await afterMicrotasks()) clock.next();
    expect(memory['queues'].size).toBe(0);
    const failed = (await outcomes).filter(({ error }) => error);
    return { failed, errors: failed.map(({ error }) => error.name) };
  } finally {
    clock.uninstall();
  }
}
