import { randomUUID } from 'node:crypto';
import { appendFile, readFile } from 'node:fs/promises';

/** A row to write. Without a value, only its fencing token is raised. */
export interface Change {
  row: string;
  value?: unknown;
  fencingToken?: number;
}

export type Outcome = 'applied' | 'repeated' | 'fenced off';

interface Entry {
  nonce: string;
  id: string;
  changes: Change[];
}

/**
 * Stands in for your database: a file of transactions that all instances append to. Like a real
 * one, it applies a transaction whole and only once, and can refuse an outdated fencing token.
 */
export class Database {
  constructor(private readonly file: string) {}

  async read<T>(row: string): Promise<T | undefined> {
    return (await this.replay()).rows.get(row) as T | undefined;
  }

  async readAll<T>(rowPrefix: string): Promise<T[]> {
    const { rows } = await this.replay();
    return [...rows].filter(([row]) => row.startsWith(rowPrefix)).map(([, value]) => value as T);
  }

  async commit(changes: Change[], id: string = randomUUID()): Promise<Outcome> {
    const entry: Entry = { nonce: randomUUID(), id, changes };
    await appendFile(this.file, `${JSON.stringify(entry)}\n`);
    return (await this.replay()).outcomes.get(entry.nonce)!;
  }

  private async replay(): Promise<{ rows: Map<string, unknown>; outcomes: Map<string, Outcome> }> {
    const rows = new Map<string, unknown>();
    const outcomes = new Map<string, Outcome>();
    const tokens = new Map<string, number>();
    const applied = new Set<string>();
    const lines = (await readFile(this.file, { encoding: 'utf8', flag: 'a+' }))
      .split('\n')
      .slice(0, -1);
    for (const { nonce, id, changes } of lines.map((line) => JSON.parse(line) as Entry)) {
      const isStale = changes.some(
        ({ row, fencingToken = 0 }) => fencingToken < (tokens.get(row) ?? 0),
      );
      outcomes.set(nonce, isStale ? 'fenced off' : applied.has(id) ? 'repeated' : 'applied');
      if (isStale || applied.has(id)) continue;
      applied.add(id);
      for (const { row, value, fencingToken = 0 } of changes) {
        tokens.set(row, fencingToken);
        if (value !== undefined) rows.set(row, value);
      }
    }
    return { rows, outcomes };
  }
}
