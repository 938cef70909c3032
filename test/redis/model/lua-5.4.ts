import { spawn } from 'node:child_process';
import { createInterface } from 'node:readline';
import { Redis } from 'ioredis';
import { onTestFinished, vi } from 'vitest';
import { kill, own } from '../../support/processes.js';
import { sha1 } from './movable-clock.js';

/** A Lua expression. Numbers from JSON are floats, the harder case for 5.4. */
function toLua(value, asFloat = false) {
  if (value === null || value === undefined) return 'false';
  if (typeof value === 'number') return asFloat ? `(${value} + 0.0)` : String(value);
  if (typeof value === 'boolean') return String(value);
  if (typeof value === 'string')
    return `"${value.replace(/[^ !#-[\]-~]/gu, (char) => `\\u{${char.codePointAt(0)!.toString(16)}}`)}"`;
  const items = Array.isArray(value)
    ? value.map((item) => toLua(item, asFloat))
    : Object.entries(value).map(([name, item]) => `[${toLua(name)}]=${toLua(item, asFloat)}`);
  return `{${items.join(',')}}`;
}

/** What Redis makes of a script's result. */
function toReply(value) {
  if (typeof value === 'number') return Math.trunc(value);
  return typeof value === 'object' ? Object.values(value).map(toReply) : value;
}

/**
 * Until the test ends, every client's scripts run one at a time in the real lua5.4 program, and
 * their commands go to `redis`.
 */
export function runScriptsOnLua54(redis) {
  const child = own(spawn('lua5.4', ['test/redis/model/host.lua']));
  const lines = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
  const client = new Redis(redis.url, { protocol: 2 });
  const counter = { runs: 0 };
  const loaded = new Set();

  async function answer({ call, decode, sha1: text }) {
    if (text !== undefined) return toLua(sha1(text));
    try {
      if (!call) return toLua(JSON.parse(decode), true);
      const reply = await client.call(call[0], ...call.slice(1));
      return toLua(reply === 'OK' ? { ok: reply } : reply);
    } catch (error: any) {
      return toLua({ err: error.message });
    }
  }

  async function run({ name, args: [script, count, ...rest] }) {
    const isSource = name === 'eval';
    const [keys, values] = [rest.slice(0, Number(count)), rest.slice(Number(count))];
    const hash = isSource ? sha1(script) : script;
    if (isSource) loaded.add(hash);
    if (!loaded.has(hash)) throw new Error('NOSCRIPT No matching script');
    let next = toLua({ source: isSource && script, hash, keys, arguments: values });
    for (counter.runs++; ;) {
      child.stdin.write(`${next}\n`);
      const question = JSON.parse((await lines.next()).value);
      if (question.result?.err) throw new Error(question.result.err);
      if ('result' in question) return toReply(question.result);
      next = await answer(question);
    }
  }

  let last: Promise<unknown> = lines.next();
  const sendCommand = Reflect.get(Redis.prototype, 'sendCommand');
  const spy = vi.spyOn(Redis.prototype, 'sendCommand').mockImplementation(function (
    this: any,
    command: any,
  ) {
    if (!command.name.startsWith('eval')) return sendCommand.call(this, command);
    const reply = last.then(() => run(command));
    last = reply.catch(() => {});
    return reply;
  });
  onTestFinished(async () => {
    spy.mockRestore();
    await last;
    client.disconnect();
    await kill(child);
  });
  return counter;
}
