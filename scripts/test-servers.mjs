// Runs the stores' tests on the servers that `npm test` leaves out.
// npm run test:servers -- [mysql] [valkey] [redis] [options for Vitest]
import { execFileSync, spawnSync } from 'node:child_process';
import { findProgram } from './servers.mjs';
import { unpackFromDebian } from './unpack-from-debian.mjs';

const REDIS_TESTS = [
  'test/redis/conformance',
  'test/redis/access',
  'test/redis/events',
  '--project=light',
];

const SERVERS = {
  mysql: {
    program: 'mysqld',
    debianPackage: 'mysql-server-core',
    version: /Ver (?!\S*MariaDB)([89]|\d\d)\.\S+/,
    variable: 'MYSQL_SERVER',
    tests: ['test/sql/mysql'],
  },
  valkey: {
    program: 'valkey-server',
    debianPackage: 'valkey-server',
    version: /v=\S+/,
    variable: 'REDIS_SERVER',
    tests: REDIS_TESTS,
  },
  redis: {
    program: 'redis-server',
    debianPackage: 'redis-server',
    version: /v=([89]|\d\d)\.\S+/,
    variable: 'REDIS_SERVER',
    tests: REDIS_TESTS,
  },
};

const versionOf = (path, { version }) =>
  version.exec(execFileSync(path, ['--version'], { encoding: 'utf8' }))?.[0];

function obtain(server) {
  const installed = findProgram(server.program);
  if (installed && versionOf(installed, server)) return installed;
  const unpacked = unpackFromDebian(server);
  if (versionOf(unpacked, server)) return unpacked;
  throw new Error(`Debian's ${server.program} is not a version that matches ${server.version}`);
}

/** Gives a line for the summary. A server that cannot be had counts as a failure. */
function testOn(name, vitestOptions) {
  const server = SERVERS[name];
  try {
    const path = obtain(server);
    const { status } = spawnSync('npx', ['vitest', 'run', ...server.tests, ...vitestOptions], {
      stdio: 'inherit',
      env: { ...process.env, [server.variable]: path },
    });
    if (status !== 0) process.exitCode = 1;
    return `${name} (${versionOf(path, server)}): ${status === 0 ? 'passed' : 'FAILED'}`;
  } catch (error) {
    process.exitCode = 1;
    return `${name}: NOT TESTED. Put MySQL 8, Valkey and Redis 8 or later on the PATH. ${error.message}`;
  }
}

const args = process.argv.slice(2);
const firstOption = args.findIndex((arg) => arg.startsWith('-'));
const vitestOptions = firstOption < 0 ? [] : args.splice(firstOption);
if (!args.every((name) => Object.hasOwn(SERVERS, name))) {
  throw new TypeError(`The servers are ${Object.keys(SERVERS).join(', ')}`);
}
const names = args.length > 0 ? args : Object.keys(SERVERS);
console.log(`\n${names.map((name) => testOn(name, vitestOptions)).join('\n')}`);
