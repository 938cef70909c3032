import { setImmediate as afterMicrotasks } from 'node:timers/promises';

const START = 100_000;
/** What `Date.now()` and the servers' clocks add to the monotonic one. */
export const WALL_CLOCK = 1_800_000_000_000;

/**
 * Timers that fire at once, in order. Each belongs to the process that set it, so a frozen one's
 * wait and a dead one's never fire. A general library of fake timers is too slow, and cannot do that.
 */
export const clock = {
  now: START,
  /** The process whose code is running. */
  current: undefined as any,
  /** By millisecond. */
  due: new Map<number, any[]>(),

  set(process, fire, delay = 0) {
    const timer = { process, fire, unref: () => timer, ref: () => timer };
    const time = clock.now + Math.max(Math.ceil(delay), 0);
    if (!clock.due.get(time)?.push(timer)) clock.due.set(time, [timer]);
    return timer;
  },
};

/** For the script of a schedule, which belongs to no process. */
export const sleep = (delay) => new Promise((resolve) => clock.set(undefined, resolve, delay));

/** For code that runs in a process. */
export const pause = (delay) => new Promise((resolve) => setTimeout(resolve, delay));

export function thaw(process) {
  process.isFrozen = false;
  for (const timer of process.overdue.splice(0)) clock.set(process, () => timer.fire?.());
}

async function runMillisecond() {
  for (const timer of clock.due.get(clock.now)!) {
    if (!timer.fire || timer.process?.isDead) continue;
    if (timer.process?.isFrozen) {
      timer.process.overdue.push(timer);
      continue;
    }
    clock.current = timer.process;
    timer.fire();
    await afterMicrotasks();
  }
  clock.due.delete(clock.now);
}

export async function onVirtualClock<T>(play: () => Promise<T>): Promise<T> {
  Object.assign(clock, { now: START, current: undefined, due: new Map() });
  const setTimeout = (fire, delay, ...rest) => clock.set(clock.current, () => fire(...rest), delay);
  const fakes = {
    setTimeout,
    setImmediate: (fire, ...rest) => setTimeout(fire, 0, ...rest),
    clearTimeout: (timer) => timer && (timer.fire = undefined),
    performance: { now: () => clock.now },
  };
  const originals = Object.fromEntries(Object.keys(fakes).map((name) => [name, globalThis[name]]));
  const { now } = Date;
  Object.assign(globalThis, fakes);
  Date.now = () => WALL_CLOCK + clock.now;
  try {
    const state = { isOver: false };
    const result = play().finally(() => (state.isOver = true));
    result.catch(() => {});
    for (await afterMicrotasks(); !state.isOver; clock.now++) {
      if (clock.now > 5_000_000) throw new Error('It never came to rest');
      if (clock.due.has(clock.now)) await runMillisecond();
    }
    return await result;
  } finally {
    Object.assign(globalThis, originals);
    Date.now = now;
  }
}
