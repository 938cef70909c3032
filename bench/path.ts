// Counts the library's functions and files that one decorated call on a free key runs.
import { Session } from 'node:inspector/promises';
import { readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { startRedis } from '../test/support/redis.js';
import { cleanUp } from '../test/support/processes.js';
import { openLibrary } from './library.js';
import { table } from './report.js';

const CALLS = 50;

/** By source file, the names of the functions that run in every call. */
async function functionsOf(contender, url) {
  const session = new Session();
  session.connect();
  await session.post('Profiler.enable');
  await session.post('Profiler.startPreciseCoverage', { callCount: true, detailed: false });
  const withLock = await openLibrary(contender, { url } as any);
  const work = async () => ({});
  await withLock('first', work);
  await session.post('Profiler.takePreciseCoverage');
  for (let call = 0; call < CALLS; call++) await withLock(`key:${call}`, work);
  const { result } = await session.post('Profiler.takePreciseCoverage');
  session.disconnect();

  const byFile = new Map<string, string[]>();
  for (const { url: script, functions } of result.filter((one) => one.url.includes('/.cache/'))) {
    // esbuild puts each source file's path in a comment before its code.
    const headings = [
      ...readFileSync(fileURLToPath(script), 'utf8').matchAll(/^\/\/ (\S+\.ts)$/gm),
    ];
    for (const { functionName, ranges } of functions.filter(
      (one) => one.ranges[0]!.count >= CALLS,
    )) {
      const file = headings.findLast(({ index }) => index < ranges[0]!.startOffset)?.[1];
      if (file?.startsWith('lib/'))
        byFile.set(file, [...(byFile.get(file) ?? []), functionName || '…']);
    }
  }
  return byFile;
}

export async function pathTable(contenders) {
  const { url } = await startRedis();
  const rows: unknown[] = [];
  for (const contender of contenders) {
    const byFile = await functionsOf(contender, url);
    if (!contender.isLastRelease)
      byFile.forEach((names, file) => console.error(file, names.join(' ')));
    rows.push([contender.name, [...byFile.values()].flat().length, byFile.size]);
  }
  await cleanUp();
  return table(['A free lock', 'Functions', 'Files'], rows);
}
