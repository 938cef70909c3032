import { once } from 'node:events';
import { connect, createServer } from 'node:net';

/** A TCP proxy to a loopback port that injects faults. */
export async function startProxy(targetPort) {
  const links = new Set<any>();
  const proxy = {
    port: 0,
    targetPort,
    /** How many milliseconds everything takes, in either direction. */
    delay: 0,
    refusing: false,
    silent: false,
    /** May return 'lose-reply' (deliver, then cut in place of the reply), 'cut' or 'stall-reply'. */
    onRequest: undefined as any,
    links,
    /** How many have passed, in either direction. */
    bytes: 0,
    /** Holds back all bytes, on new connections too, and keeps the sockets open. */
    silence() {
      proxy.silent = true;
    },
    /** Resets every connection. With `refuse`, new ones too until `heal`. */
    cut(refuse = false) {
      proxy.refusing = refuse;
      for (const link of links) link.destroy();
    },
    /** Delivers what was held back, as TCP does when a link returns. */
    heal() {
      proxy.silent = proxy.refusing = false;
      for (const link of links) link.flush();
    },
    async close() {
      proxy.cut(true);
      await new Promise((resolve) => server.close(resolve));
    },
  };

  const server = createServer({ noDelay: true, allowHalfOpen: true }, (client) => {
    if (proxy.refusing) return void client.resetAndDestroy();
    const upstream = connect({
      port: proxy.targetPort,
      host: '127.0.0.1',
      noDelay: true,
      allowHalfOpen: true,
    });
    const held: (() => void)[] = [];
    let fault;
    const link = {
      sent: '',
      destroy() {
        links.delete(link);
        client.destroy();
        upstream.destroy();
      },
      flush() {
        fault = undefined;
        for (const deliver of held.splice(0)) deliver();
      },
    };
    function pass(deliver, stalled = false) {
      if (proxy.silent || stalled) held.push(deliver);
      else if (proxy.delay > 0) setTimeout(() => deliver(), proxy.delay);
      else deliver();
    }
    links.add(link);
    client.on('data', (chunk) => {
      if (link.sent.length < 1000) link.sent += chunk.toString('latin1', 0, 1000);
      fault ??= proxy.onRequest?.(chunk.toString('latin1'));
      if (fault === 'cut') link.destroy();
      else pass(() => upstream.write(chunk));
    });
    upstream.on('data', (chunk) => {
      if (fault === 'lose-reply') link.destroy();
      else pass(() => client.write(chunk), fault === 'stall-reply');
    });
    for (const [from, to] of [
      [client, upstream],
      [upstream, client],
    ]) {
      from!.on('data', (chunk) => (proxy.bytes += chunk.length));
      from!.on('end', () => pass(() => to!.end()));
      from!.on('error', () => {}).on('close', () => pass(() => to!.end(() => link.destroy())));
    }
  });
  await once(server.listen(0, '127.0.0.1').unref(), 'listening');
  proxy.port = (server.address() as any).port;
  return proxy;
}
