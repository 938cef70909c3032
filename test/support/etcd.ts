import { findProgram } from '../../scripts/servers.mjs';
import { freePort, kill, scratchDirectory, startProcess } from './processes.js';

// Debian's etcd asks for this on ARM, and refuses to start if it names another architecture.
const env = { ...process.env, ...(process.arch === 'arm64' && { ETCD_UNSUPPORTED_ARCH: 'arm64' }) };

async function planMember(name) {
  return { name, port: await freePort(), peerUrl: `http://127.0.0.1:${await freePort()}` };
}

async function startMember({ name, port, peerUrl }, members, flags: string[]) {
  const clientUrl = `${flags.some((flag) => flag.startsWith('--cert-file')) ? 'https' : 'http'}://127.0.0.1:${port}`;
  const metricsUrl = `http://127.0.0.1:${await freePort()}`;
  const args = [
    `--name=${name}`,
    `--data-dir=${scratchDirectory()}/data`,
    `--listen-client-urls=${clientUrl}`,
    `--advertise-client-urls=${clientUrl}`,
    `--listen-peer-urls=${peerUrl}`,
    `--initial-advertise-peer-urls=${peerUrl}`,
    `--listen-metrics-urls=${metricsUrl}`,
    `--initial-cluster=${members.map((member) => `${member.name}=${member.peerUrl}`).join()}`,
    ...flags,
  ];
  /** The sum of the samples whose name and labels match. */
  const metric = async (pattern) =>
    (await (await fetch(`${metricsUrl}/metrics`)).text())
      .split('\n')
      .filter((line) => !line.startsWith('#') && pattern.test(line))
      .reduce((sum, line) => sum + Number(line.split(' ').at(-1)), 0);
  const isReady = () =>
    fetch(`${metricsUrl}/health`).then(
      (response) => response.ok,
      () => false,
    );
  let child;
  const server = {
    port,
    url: `etcd://127.0.0.1:${port}`,
    metric,
    isLeader: async () => (await metric(/^etcd_server_is_leader /)) === 1,
    /** Starts it again, with its data. */
    start: async () =>
      void (child = await startProcess(findProgram('etcd'), args, isReady, { env })),
    stop: () => kill(child),
    freeze: () => child.kill('SIGSTOP'),
  };
  await server.start();
  return server;
}

/** One etcd on loopback. `flags` are added to its command line. */
export async function startEtcd(flags: string[] = []) {
  const member = await planMember('only');
  return startMember(member, [member], flags);
}

/** Three members, and a URL that names them all. */
export async function startEtcdCluster() {
  const plans = [await planMember('one'), await planMember('two'), await planMember('three')];
  const members = await Promise.all(plans.map((plan) => startMember(plan, plans, [])));
  return { members, url: `etcd://${members.map(({ port }) => `127.0.0.1:${port}`).join()}` };
}
