import { mkdtempSync, mkdirSync, rmSync } from 'node:fs';
import { join, parse } from 'node:path';
import { buildSync } from 'esbuild';

const bundles = new Map();

/** Compiles a file, with the library's source, into a program beside the packages that it uses. */
export function bundle(file, packagesIn = file.startsWith('bench/') ? 'bench' : '.') {
  const id = `${file} ${packagesIn}`;
  if (!bundles.has(id)) {
    const cache = join(packagesIn, 'node_modules/.cache');
    mkdirSync(cache, { recursive: true });
    const outdir = mkdtempSync(join(cache, 'bundle-'));
    buildSync({
      entryPoints: [file],
      outdir,
      outExtension: { '.js': '.mjs' },
      bundle: true,
      splitting: true,
      format: 'esm',
      platform: 'node',
      target: 'node20',
      packages: 'external',
    });
    bundles.set(id, join(outdir, `${parse(file).name}.mjs`));
  }
  return bundles.get(id);
}

export function removeBundles() {
  for (const program of bundles.values())
    rmSync(parse(program).dir, { recursive: true, force: true });
  bundles.clear();
}

process.once('exit', removeBundles);
