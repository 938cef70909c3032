import { fork } from 'node:child_process';
import { mkdirSync } from 'node:fs';
import { basename } from 'node:path';
import { buildSync } from 'esbuild';
import { kill, own, until } from './processes.js';

const bundles = new Map();

/** Compiles a file of test/fixtures, with the library's source, into a program that Node runs. */
export function bundle(fixture) {
  if (!bundles.has(fixture)) {
    const outdir = `node_modules/.cache/fixtures/${process.pid}`;
    mkdirSync(outdir, { recursive: true });
    buildSync({
      entryPoints: [`test/fixtures/${fixture}.ts`],
      outdir,
      outExtension: { '.js': '.mjs' },
      bundle: true,
      splitting: true,
      format: 'esm',
      platform: 'node',
      target: 'node20',
      packages: 'external',
    });
    bundles.set(fixture, `${outdir}/${basename(fixture)}.mjs`);
  }
  return bundles.get(fixture);
}

/** The monotonic clock, which all processes on a machine share. */
export const sharedNow = () => Number(process.hrtime.bigint()) / 1e6;

/** Runs a fixture as a process. It gets `config` as its argument and reports `{ type, at, … }`. */
export async function startInstance(config, fixture = 'holder', execArgv: string[] = []) {
  const child = own(fork(bundle(fixture), [JSON.stringify(config)], { execArgv }));
  const reports: any[] = [];
  child.on('message', (report) => reports.push(report));
  const instance = {
    child,
    reports,
    send: (message) => child.send(message),
    /** Waits for the first report of a type. */
    report: (type) =>
      until(`the instance reports ${type}`, () => reports.find((report) => report.type === type)),
    freeze: () => child.kill('SIGSTOP'),
    thaw: () => child.kill('SIGCONT'),
    kill: (signal?) => kill(child, signal),
  };
  await instance.report('ready');
  return instance;
}
