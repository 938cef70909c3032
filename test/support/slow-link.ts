import { once } from 'node:events';
import { connect, createServer } from 'node:net';

/** A proxy to a loopback port that delays every byte by so many milliseconds. It ends with its clients. */
export async function startSlowLink(port, there, back = there) {
  const server = createServer({ noDelay: true }, (client) => {
    const upstream = connect({ port, host: '127.0.0.1', noDelay: true });
    for (const [from, to, delay] of [
      [client, upstream, there],
      [upstream, client, back],
    ]) {
      const later = (action) => (delay > 0 ? setTimeout(() => action(), delay) : action());
      from.on('data', (chunk) => later(() => to.write(chunk)));
      from.on('error', () => {}).on('close', () => later(() => to.end()));
    }
  });
  await once(server.listen(0, '127.0.0.1').unref(), 'listening');
  return { port: (server.address() as any).port };
}
