import { createReadStream, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { check } from './checker/check.js';

/** Checks what a run left in its directory: each pod's journal, and the run's own notes. */
export async function judge(directory) {
  const run = JSON.parse(readFileSync(join(directory, 'run.json'), 'utf8'));
  const records = new Map();
  for (const file of readdirSync(directory).filter((name) => name.endsWith('.journal'))) {
    for await (const line of createInterface({ input: createReadStream(join(directory, file)) })) {
      // A kill may cut the last line short.
      if (!line.endsWith('}]')) continue;
      const [id, facts] = JSON.parse(line);
      records.set(id, Object.assign(records.get(id) ?? { id }, facts));
    }
  }
  return { ...run, ...check([...run.records, ...records.values()], run.promises, run.ending) };
}
