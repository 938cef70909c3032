import { countHolders, type KeyRecord } from '../../contract/index.js';
import type { Lane } from './lane.js';
import { readQueues, type Place } from './queues.js';

const FIRST_ROWS = 32;
const PAGE_SIZE = 1000;

/** A long queue is read only as far as its holders, and the rest is counted. */
export async function inspectKey(lane: Lane, key: string): Promise<KeyRecord | null> {
  for (let most = FIRST_ROWS; ; most *= 8) {
    const queue = readQueues(await lane.ask('query', (sql) => sql.living(key, most))).get(key);
    if (!queue) return null;
    const record = toRecord(key, queue);
    if (queue.length < most) return record;
    if (record.waiting === 0) continue;
    const [row] = await lane.ask('query', (sql) => sql.countLiving(key));
    return { ...record, waiting: Math.max(Number(row![0]) - record.holders.length, 0) };
  }
}

export async function* listKeys(lane: Lane, keyPrefix: string): AsyncGenerator<KeyRecord[]> {
  for (let first = keyPrefix; ;) {
    const rows = await lane.ask('query', (sql) => sql.livingFrom(first, keyPrefix, PAGE_SIZE));
    const records = Array.from(readQueues(rows), ([key, queue]) => toRecord(key, queue));
    if (rows.length < PAGE_SIZE) return yield records;
    // A full page may end in the middle of a queue.
    const { key } = records.pop()!;
    const last = await inspectKey(lane, key);
    yield last ? [...records, last] : records;
    first = `${key}\0`;
  }
}

function toRecord(key: string, queue: readonly Place[]): KeyRecord {
  const holders = queue.slice(0, countHolders(queue));
  return { key, holders, waiting: queue.length - holders.length };
}
