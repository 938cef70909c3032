import { startProxy } from '../support/proxy.js';
import { startSlowLink } from '../support/slow-link.js';

/** One instance's own links to the store's servers, which can be cut, and may be long. */
export async function openLinks(store, roundTrip = 0) {
  const links = new Map();
  for (const { port } of store.servers)
    links.set(
      port,
      await startProxy(roundTrip ? (await startSlowLink(port, roundTrip / 2)).port : port),
    );
  return {
    roundTrip,
    links: [...links.values()],
    address: store.address((port) => links.get(port).port),
  };
}
