import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createServer, type AddressInfo } from 'node:net';

/** Starts `redis-server` on a free port until this process exits. Nothing if it is not installed. */
export async function startThrowawayRedis(): Promise<string | undefined> {
  const probe = createServer().listen(0, '127.0.0.1');
  await once(probe, 'listening');
  const { port } = probe.address() as AddressInfo;
  await once(probe.close(), 'close');

  const args = ['--port', String(port), '--bind', '127.0.0.1', '--save', ''];
  const server = spawn('redis-server', args, { stdio: 'ignore' });
  process.once('exit', () => server.kill());
  server.unref();
  return once(server, 'spawn').then(
    () => `redis://127.0.0.1:${port}`,
    () => undefined,
  );
}
