import { setPriority } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { createLockService } from '../lib/testing.js';
import { withServers } from './contest.js';
import { measureCalls, percentile } from './measures.js';
import { figure, table } from './report.js';

const SIZES = [1000, 10_000, 100_000];

let runs = 0;

async function timed(action) {
  const startedAt = performance.now();
  return [await action(), performance.now() - startedAt] as const;
}

/** The longest that Redis spent on one script, of those above 1 ms, and how many there were. */
async function slowScripts(server) {
  const times = (await server.call('slowlog', 'get', -1))
    .filter(([, , , [command]]) => /^eval/i.test(command))
    .map(([, , micros]) => micros / 1000);
  return times.length > 0 ? `${figure(percentile(times, 1))} (${times.length} above 1)` : 'under 1';
}

/** The heap is read once the last request's time-out has let go of it. */
async function take(contestant, step, count) {
  const heap = async () => (await sleep(2200), (await contestant.ask('heap'))[0].used);
  const before = await heap();
  const [, taking] = await timed(() =>
    contestant.ask(step, {
      name: `r${runs++}`.padEnd(contestant.keyLength, '-'),
      count,
      spread: 0,
    }),
  );
  return `${figure(taking)} ms to take, ${figure(((await heap()) - before) / count)} bytes each`;
}

async function holdAndList(contestant, count) {
  const { server } = contestant;
  const cost = await take(contestant, 'hold', count);
  const locks = createLockService({ redis: server.url });
  const [, listing] = await timed(async () => {
    let listed = 0;
    for await (const _ of locks.list()) listed++;
    if (listed !== count) throw new Error(`list gave ${listed} of ${count} locks`);
  });
  await locks.close();
  // Past the default ttl, so that a lock which the watchdog missed would be lost.
  if (count === SIZES.at(-1)) await sleep(35_000);
  const [{ failed }] = await contestant.ask('letGo');
  return [cost, `${figure(listing)} ms to list`, failed];
}

const acquireAndKeep = async (contestant, count) => [await take(contestant, 'keep', count), '', ''];

async function queueUp(contestant, callers) {
  const load = { callers, hotKeys: 1, work: 'none', duration: 0 };
  const { throughput, failed } = await measureCalls(contestant, load);
  return [`${figure((callers / throughput) * 1000)} ms to serve all`, '', failed];
}

/** How time and memory grow with the number of held locks and of waiters. */
export async function scaleTable(only) {
  const rows: unknown[][] = [];
  for (const [title, run, options, via = 'decorator', keyLength = 0] of [
    ['running `@WithLock` calls', holdAndList, undefined],
    ['running calls on 1 KB keys', holdAndList, undefined, 'decorator', 1000],
    ['locks from `acquire()`', acquireAndKeep, undefined, 'acquire'],
    ['waiters on one key', queueUp, { wait: '1h' }],
    ['`fair` waiters on one key', queueUp, { wait: '1h', fair: true }],
  ] as any[]) {
    if (!title.includes(only)) continue;
    await withServers({ options }, async (start) => {
      const contestant = await start({ name: title, via, keyLength });
      // The slow log counts wall time, so Redis should not have to wait for a core.
      if (process.getuid?.() === 0) setPriority(contestant.server.process.pid, -20);
      await contestant.server.call(
        'config',
        'set',
        'slowlog-log-slower-than',
        1000,
        'slowlog-max-len',
        100_000,
      );
      for (const size of [SIZES[0], ...SIZES]) {
        await contestant.server.call('slowlog', 'reset');
        const [cost, more, failed] = await run(contestant, size);
        rows.push([
          `${figure(size)} ${title}`,
          [cost, more].filter(Boolean).join(', '),
          failed,
          await slowScripts(contestant.server),
        ]);
      }
      rows.splice(-SIZES.length - 1, 1);
    });
  }
  return table(['Load', 'Cost', 'Failed or lost', 'Longest script, ms'], rows);
}
