#!/usr/bin/env node
import { LockUnavailableError, printable } from '../contract/index.js';
import { createLocker } from '../nest/module-options.js';
import { EXIT, HELP, readArguments } from './arguments.js';
import { COMMANDS } from './commands.js';
import { loadOptions } from './config.js';
import { doctor } from './doctor.js';

const SILENT = { log() {}, warn() {}, error() {} };

async function main(): Promise<number> {
  const invocation = readArguments(process.argv.slice(2));
  if (!invocation) {
    process.stdout.write(HELP);
    return EXIT.done;
  }
  const { command } = invocation;
  const locker = createLocker(await loadOptions(invocation), SILENT);
  try {
    if (command === 'doctor') return await doctor(locker, invocation);
    return await COMMANDS[command](locker.inspector, invocation);
  } finally {
    await locker.shutdown.close();
  }
}

function report(error: Error): number {
  console.error(printable(String(error?.message ?? error)));
  if (error instanceof LockUnavailableError) return EXIT.unavailable;
  console.error('See nestjs-distributed-lock --help.');
  return EXIT.badUsage;
}

/** A client that the `--config` file has opened would keep the process alive. */
function exitOnceWritten(code: number): void {
  process.stdout.write('', () => process.stderr.write('', () => process.exit(code)));
}

void main().catch(report).then(exitOnceWritten);
