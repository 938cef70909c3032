import { createInterface } from 'node:readline';
import { quote, type LockInfo } from '../contract/index.js';
import type { Inspector } from '../core/observing/inspector.js';
import { EXIT, type Invocation } from './arguments.js';
import { json, table } from './output.js';
import { top } from './top.js';

/** Prints its result and answers with the exit code. */
type Command = (inspector: Inspector, invocation: Invocation) => Promise<number>;

const list: Command = async (inspector, invocation) => {
  const locks: LockInfo[] = [];
  for await (const lock of inspector.list(invocation.key)) locks.push(lock);
  locks.sort((one, other) => (one.key < other.key ? -1 : 1));
  console.log(
    invocation.json ? json(locks) : locks.length > 0 ? table(locks) : 'No locks are held.',
  );
  return EXIT.done;
};

const show: Command = async (inspector, invocation) => {
  const lock = await inspector.inspect(invocation.key);
  console.log(
    invocation.json ? json(lock) : lock ? table([lock]) : `${quote(invocation.key)} is not held.`,
  );
  return lock ? EXIT.done : EXIT.notHeld;
};

const release: Command = async (inspector, invocation) => {
  const { key, owner, yes } = invocation;
  const lock = await inspector.inspect(key);
  const holders =
    lock?.holders.filter((holder) => owner === undefined || holder.owner === owner) ?? [];
  if (lock && holders.length > 0 && !yes) {
    console.error(table([{ ...lock, holders }]));
    if (!(await confirms('Its work may still be running. Break this lock? [y/N] '))) {
      console.error('\nNothing was released. To release without being asked, pass --yes.');
      return EXIT.declined;
    }
  }
  // By owner, so that whoever entered while the question was open keeps its lock.
  const released: string[] = [];
  for (const holder of holders)
    if (await inspector.forceRelease(key, holder.owner)) released.push(holder.owner);
  const byWhom = owner === undefined && !lock ? '' : ' by that owner';
  const outcome = released.length > 0 ? 'was released' : `is not held${byWhom}`;
  console.log(invocation.json ? json({ key, released }) : `${quote(key)} ${outcome}.`);
  return released.length > 0 ? EXIT.done : EXIT.notHeld;
};

async function confirms(question: string): Promise<boolean> {
  process.stderr.write(question);
  const lines = createInterface({ input: process.stdin });
  const first: IteratorResult<string> = await lines[Symbol.asyncIterator]().next();
  lines.close();
  return !first.done && /^y(es)?$/i.test(first.value.trim());
}

export const COMMANDS = { list, top, show, release };
