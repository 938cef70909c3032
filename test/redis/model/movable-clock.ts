import { createHash } from 'node:crypto';
import { Redis } from 'ioredis';
import { onTestFinished } from 'vitest';
import * as embedded from '../../../lib/stores/redis/scripts/lua/embedded.js';

/** This key's number of milliseconds is added to the clock that the scripts see. */
export const CLOCK_KEY = 'clock';

export const sha1 = (text) => createHash('sha1').update(text).digest('hex');

function replaced(source, before, after) {
  if (!source.includes(before)) throw new Error(`The script no longer has: ${before}`);
  return source.replace(before, after);
}

/** Until the test ends, the scripts have a clock that it can move, and do not prune unasked. */
export function useMovableClock() {
  const clock = 'local micros = time[1] * 1000000 + time[2]';
  const moved = `${clock} + 1000 * (redis.call('GET', '${CLOCK_KEY}') or 0)`;
  const pruning = 'for _ = 1, PRUNING.rounds do';
  const swaps = new Map();
  for (const real of [embedded.BATCH_SCRIPT, embedded.CLAIM_SCRIPT, embedded.RELEASE_SCRIPT]) {
    const changed = replaced(replaced(real, clock, moved), pruning, 'for _ = 1, 0 do');
    swaps.set(real, changed).set(sha1(real), sha1(changed));
  }
  const sendCommand = Reflect.get(Redis.prototype, 'sendCommand');
  Redis.prototype.sendCommand = function (command: any) {
    if (swaps.has(command.args[0])) command.args[0] = swaps.get(command.args[0]);
    return sendCommand.call(this, command);
  };
  onTestFinished(() => void (Redis.prototype.sendCommand = sendCommand));
}
