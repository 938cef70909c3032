import { setTimeout as sleep } from 'node:timers/promises';
import { LockUnavailableError, printable, type LockInfo } from '../contract/index.js';
import type { Inspector } from '../core/observing/inspector.js';
import { EXIT, type Invocation } from './arguments.js';
import { json, table } from './output.js';

/** In milliseconds. Reading takes at most a tenth of the time, however many keys are held. */
const REFRESH_EVERY = 1000;
const READ_FOR = 100;
const KEYS_SHOWN = 40;

/** The terminal's second screen, with no cursor and no wrapping of long lines. */
const SCREEN = {
  open: '\x1b[?1049h\x1b[?25l\x1b[?7l',
  clear: '\x1b[H\x1b[2J',
  close: '\x1b[?7h\x1b[?25h\x1b[?1049l',
};

/** The busiest keys. It pages on through the store from where it last stopped. */
class Ranking {
  best: LockInfo[] = [];
  /** How many keys the last complete pass has seen, and the one under way. */
  counted: number | undefined;
  seen = 0;
  /** How long the last refresh took. Empty pages, as on a Cluster, can make it overrun. */
  took = 0;
  private pass: AsyncIterator<LockInfo> | undefined;

  constructor(
    private readonly inspector: Inspector,
    private readonly prefix: string,
  ) {}

  async refresh(readFor: number): Promise<void> {
    const startedAt = performance.now();
    const shown = await Promise.all(this.best.map(({ key }) => this.inspector.inspect(key)));
    const found = new Map(shown.flatMap((lock) => (lock ? [[lock.key, lock] as const] : [])));
    // A pass that throws is over, so it is kept only after a read that has succeeded.
    const pass = this.pass ?? this.inspector.list(this.prefix);
    if (!this.pass) this.seen = 0;
    this.pass = undefined;
    let step = await pass.next();
    for (; !step.done; step = await pass.next()) {
      found.set(step.value.key, step.value);
      this.seen++;
      if (performance.now() > startedAt + readFor) break;
    }
    if (step.done) this.counted = this.seen;
    else this.pass = pass;
    this.best = [...found.values()].sort(byWaitersThenAge).slice(0, KEYS_SHOWN);
    this.took = performance.now() - startedAt;
  }

  toString(): string {
    if (this.counted === 0 && this.best.length === 0) return 'No locks are held.';
    const count = this.counted ?? `at least ${this.seen}`;
    return `Keys held: ${count}\n\n${table(this.best)}`;
  }
}

function byWaitersThenAge(one: LockInfo, other: LockInfo): number {
  return other.waiting - one.waiting || heldSince(one) - heldSince(other);
}

function heldSince({ holders }: LockInfo): number {
  return Math.min(...holders.map(({ acquiredAt }) => acquiredAt?.getTime() ?? Date.now()));
}

export async function top(inspector: Inspector, invocation: Invocation): Promise<number> {
  const ranking = new Ranking(inspector, invocation.key);
  const isLive = process.stdout.isTTY && !invocation.json;
  await ranking.refresh(isLive ? READ_FOR : Infinity);
  if (isLive) await showUntilQuit(ranking);
  else console.log(invocation.json ? json(ranking.best) : String(ranking));
  return EXIT.done;
}

async function showUntilQuit(ranking: Ranking): Promise<void> {
  const { stdin, stdout } = process;
  const quit = new AbortController();
  const { signal } = quit;
  for (const name of ['SIGINT', 'SIGTERM']) process.once(name, () => quit.abort());
  // In raw mode, Ctrl-C is a character like any other.
  const readKey = (typed: Buffer): unknown => ['q', '\x03'].includes(String(typed)) && quit.abort();
  if (stdin.isTTY) stdin.setRawMode(true).on('data', readKey);
  stdout.write(SCREEN.open);
  try {
    for (let text = String(ranking); !signal.aborted;) {
      stdout.write(
        SCREEN.clear +
          text
            .split('\n')
            .slice(0, stdout.rows || undefined)
            .join('\n'),
      );
      const pause =
        Math.max(REFRESH_EVERY, (ranking.took * REFRESH_EVERY) / READ_FOR) - ranking.took;
      await sleep(pause, undefined, { signal }).catch(() => {});
      if (!signal.aborted)
        text = await ranking.refresh(READ_FOR).then(() => String(ranking), showOutage);
    }
  } finally {
    stdout.write(SCREEN.close);
  }
}

function showOutage(error: unknown): string {
  if (error instanceof LockUnavailableError) return printable(error.message);
  throw error;
}
