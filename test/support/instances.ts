import { fork } from 'node:child_process';
import { bundle as bundleFile } from '../../scripts/bundle.mjs';
import { kill, own, until } from './processes.js';

/** A file of test/fixtures as a program that Node runs. */
export const bundle = (fixture) => bundleFile(`test/fixtures/${fixture}.ts`);

/** Runs a fixture as a process. It gets `config` as its argument and reports `{ type, at, … }`. */
export const startInstance = (config, fixture = 'holder', execArgv: string[] = []) =>
  startProgram(bundle(fixture), config, execArgv);

export async function startProgram(program, config, execArgv: string[] = []) {
  const child = own(fork(program, [JSON.stringify(config)], { execArgv }));
  const reports: any[] = [];
  child.on('message', (report) => reports.push(report));
  const instance = {
    child,
    reports,
    send: (message) => child.send(message),
    /** Waits for the first report of a type. If none comes, the error shows the last ones. */
    report: (type) =>
      until(`the instance reports ${type}`, () =>
        reports.find((report) => report.type === type),
      ).catch((error) => {
        throw new Error(`${error.message}. It reported ${JSON.stringify(reports.slice(-5))}`);
      }),
    freeze: () => child.kill('SIGSTOP'),
    thaw: () => child.kill('SIGCONT'),
    kill: (signal?) => kill(child, signal),
  };
  await instance.report('ready');
  return instance;
}
