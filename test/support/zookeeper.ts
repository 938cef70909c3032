import { execFileSync } from 'node:child_process';
import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { findProgram } from '../../scripts/servers.mjs';
import { freePort, kill, scratchDirectory, startProcess } from './processes.js';

/** Sends one of ZooKeeper's four-letter commands. Gives '' if the server does not answer. */
function ask(port, command) {
  return new Promise<string>((resolve) => {
    let answer = '';
    const socket = connect(port, '127.0.0.1', () => socket.write(command));
    socket.setTimeout(1000, () => socket.destroy());
    socket.on('data', (chunk) => (answer += chunk.toString()));
    socket.on('error', () => {}).on('close', () => resolve(answer));
  });
}

/** The start script knows the class path, but would also open a JMX port and write to /var/log. */
function classPath(config) {
  const script = findProgram('zkServer.sh');
  const command = execFileSync(script, ['print-cmd', config], { stdio: 'pipe' }).toString();
  return /-cp "([^"]+)"/.exec(command)![1]!;
}

async function startServer(settings, id = 1) {
  const port = await freePort();
  const directory = scratchDirectory();
  const config = `${directory}/zoo.cfg`;
  const dataDir = `${directory}/data`;
  const wipe = () => {
    rmSync(dataDir, { recursive: true, force: true });
    mkdirSync(dataDir);
    writeFileSync(`${dataDir}/myid`, String(id));
  };
  wipe();
  const all = {
    dataDir,
    clientPort: port,
    clientPortAddress: '127.0.0.1',
    tickTime: 200,
    minSessionTimeout: 2500,
    maxSessionTimeout: 40_000,
    maxClientCnxns: 0,
    preAllocSize: 1024,
    'admin.enableServer': false,
    '4lw.commands.whitelist': '*',
    ...settings,
  };
  writeFileSync(
    config,
    Object.entries(all)
      .map(([name, value]) => `${name}=${String(value)}\n`)
      .join(''),
  );
  const main = 'org.apache.zookeeper.server.quorum.QuorumPeerMain';
  const args = [
    '-Xmx512m',
    '-XX:+UseSerialGC',
    '-XX:TieredStopAtLevel=1',
    '-cp',
    classPath(config),
    main,
    config,
  ];
  const isReady = async () => (await ask(port, 'srvr')).includes('Mode: ');
  let child;
  const server = {
    port,
    url: `zookeeper://127.0.0.1:${port}`,
    ask: (command) => ask(port, command),
    /** Starts it again, with its data unless that was wiped. */
    start: async () => void (child = await startProcess('java', args, isReady, { cwd: directory })),
    stop: () => kill(child),
    freeze: () => child.kill('SIGSTOP'),
    wipe,
  };
  await server.start();
  return server;
}

/** One ZooKeeper on loopback, with sessions from 2.5 seconds. `settings` go in its configuration. */
export const startZooKeeper = (settings = {}) => startServer(settings);

/** Three servers, and a URL that names them all. */
export async function startZooKeeperEnsemble() {
  const settings = { initLimit: 100, syncLimit: 100 };
  for (const id of [1, 2, 3]) {
    settings[`server.${id}`] = `127.0.0.1:${await freePort()}:${await freePort()}`;
  }
  const servers = await Promise.all([1, 2, 3].map((id) => startServer(settings, id)));
  return { servers, url: `zookeeper://${servers.map(({ port }) => `127.0.0.1:${port}`).join()}` };
}
