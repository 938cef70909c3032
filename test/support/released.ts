import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, mkdtempSync, readdirSync, renameSync, rmSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import { buildSync } from 'esbuild';

/** Earlier releases, whose instances must get on with today's during a rolling deploy. */
const COMMITS = { '0.1.0': '261da13', '0.2.0': '1836d57' };

export const RELEASES = Object.keys(COMMITS);
export const LAST_RELEASE = RELEASES.at(-1)!;

const CACHE = resolve('node_modules/.cache');

/**
 * An entry point of an earlier release, built from that commit's own source: `index`, `testing`,
 * `url`, `redlock`, `postgres`, `mysql`, `etcd`, `zookeeper` or `opentelemetry`.
 */
export const importReleased = (release, entryPoint = 'index'): Promise<any> =>
  import(/* @vite-ignore */ pathToFileURL(releasedFile(release, entryPoint)).href);

/** The path of a built entry point, for a process to import. `cli/main` is the command. */
export function releasedFile(release, entryPoint) {
  const directory = join(CACHE, `released-${COMMITS[release]}`);
  if (!existsSync(directory)) build(COMMITS[release], directory);
  return join(directory, `${entryPoint}.mjs`);
}

function build(commit, directory) {
  mkdirSync(CACHE, { recursive: true });
  const work = mkdtempSync(`${directory}-`);
  try {
    execFileSync('tar', ['-x', '-C', work], { input: archive(commit) });
    const entryPoints = readdirSync(join(work, 'lib')).filter((file) => file.endsWith('.ts'));
    buildSync({
      absWorkingDir: work,
      entryPoints: [...entryPoints, 'cli/main.ts'].map((file) => `lib/${file}`),
      // esbuild ignores a tsconfig.json under node_modules unless it is named.
      tsconfig: 'tsconfig.json',
      outdir: 'built',
      outExtension: { '.js': '.mjs' },
      bundle: true,
      splitting: true,
      keepNames: true,
      format: 'esm',
      platform: 'node',
      target: 'node20',
      packages: 'external',
    });
    // The rename is atomic, so nobody sees half a build.
    renameSync(join(work, 'built'), directory);
  } catch (error) {
    // Another process may have finished the same build first.
    if (!existsSync(directory)) throw error;
  } finally {
    rmSync(work, { recursive: true, force: true });
  }
}

function archive(commit) {
  try {
    return execFileSync('git', ['archive', commit, 'lib', 'tsconfig.json'], {
      maxBuffer: 2 ** 26,
      stdio: 'pipe',
    });
  } catch (cause) {
    throw new Error(
      `This needs an earlier release, commit ${commit}, which git cannot find here. ` +
        'In a shallow clone, run: git fetch --unshallow',
      { cause },
    );
  }
}
