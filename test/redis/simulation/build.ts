import { mkdirSync, mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import { build } from 'esbuild';

const MODEL_CLIENT = resolve('test/redis/simulation/model-client.ts');
const REPLACED = /^ioredis$|\/(script-calls|roster-script)\.js$/;

type Edit = [file: string, code: string | RegExp, replacement: string];

/** A search of every slot is then quick. */
const FEW_SLOTS: Edit = ['hash-slot.ts', 'SLOT_COUNT = 16384', 'SLOT_COUNT = 8'];

/** The library over the model of Redis, with edits to its source. Resolves with `playSchedule`. */
export async function buildSimulation(...edits: Edit[]) {
  const unused = new Set([FEW_SLOTS, ...edits]);
  const setup = (hooks) => {
    hooks.onResolve({ filter: REPLACED }, () => ({ path: MODEL_CLIENT }));
    for (const edit of unused) {
      hooks.onLoad({ filter: new RegExp(`/${edit[0]}$`) }, ({ path }) => {
        const source = readFileSync(path, 'utf8');
        const contents = source.replaceAll(edit[1], edit[2]);
        if (contents !== source) unused.delete(edit);
        return { contents, loader: 'ts' };
      });
    }
  };
  mkdirSync('node_modules/.cache', { recursive: true });
  const directory = mkdtempSync(resolve('node_modules/.cache/simulation-'));
  const outfile = join(directory, 'schedule.mjs');
  try {
    await build({
      entryPoints: ['test/redis/simulation/schedule.ts'],
      outfile,
      bundle: true,
      format: 'esm',
      platform: 'node',
      packages: 'external',
      logLevel: 'error',
      plugins: [{ name: 'model', setup }],
    });
    for (const [file, code] of unused) throw new Error(`${file} no longer has: ${code}`);
    return (await import(pathToFileURL(outfile).href)).playSchedule;
  } finally {
    rmSync(directory, { recursive: true });
  }
}
