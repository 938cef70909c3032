import { ConformanceBench } from '../../lib/testing/conformance-bench.js';
import { storeFromUrl } from '../../lib/url.js';
import { startProxy } from './proxy.js';

let count = 0;

/**
 * One test's applications and bare connections, on a prefix of their own. It takes the test's
 * context, so that tests can run side by side.
 */
export function scene({ onTestFinished }) {
  const prefix = `lock:${count++}:`;
  const bench = async (url) => {
    const made = Object.assign(new ConformanceBench(await storeFromUrl(url), {}), { prefix });
    onTestFinished(() => made.close());
    return made;
  };
  return {
    prefix,
    app: async (url) => (await bench(url)).app(),
    bare: async (url) => (await bench(url)).bare(),
    /** A proxy to the server, with a URL of the same kind. */
    proxy: async ({ port, url }) => {
      const proxy = await startProxy(port);
      onTestFinished(() => proxy.close());
      return Object.assign(proxy, { url: url.replace(`:${port}`, `:${proxy.port}`) });
    },
  };
}

/** Has the proxy do `fault` to the next request that contains `text`, and to no other. */
export function faultOnce(proxy, text, fault) {
  const state = { struck: false };
  proxy.onRequest = (request) => {
    if (state.struck || !request.includes(text)) return undefined;
    state.struck = true;
    return fault;
  };
  return state;
}
