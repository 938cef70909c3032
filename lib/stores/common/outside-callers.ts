import { AsyncLocalStorage } from 'node:async_hooks';
import type { KeyRecord, StoreConnection } from '../../contract/index.js';

const outside = AsyncLocalStorage.snapshot();

/**
 * Runs a connection's methods in no caller's async context. The sockets, timers and batches that a
 * call starts go on to serve others, and tracing would count all of that as part of its request.
 */
export function outsideCallers(store: Required<StoreConnection>): StoreConnection {
  return {
    claim: (ticket, queue) => outside(() => store.claim(ticket, queue)),
    renew: (ticket) => outside(() => store.renew(ticket)),
    release: (ticket, keepFor) => outside(() => store.release(ticket, keepFor)),
    detach: (ticket, keeper, keepFor) => outside(() => store.detach(ticket, keeper, keepFor)),
    resume: (keeper, ticket) => outside(() => store.resume(keeper, ticket)),
    inspect: (key) => outside(() => store.inspect(key)),
    list: (keyPrefix) => pagesOutside(store.list(keyPrefix)[Symbol.asyncIterator]()),
    forceRelease: (key, owner) => outside(() => store.forceRelease(key, owner)),
    ping: () => outside(() => store.ping()),
    safeguards: () => outside(() => store.safeguards()),
    close: () => store.close(),
  };
}

type Page = readonly KeyRecord[];

function pagesOutside(pages: AsyncIterator<Page>): AsyncIterable<Page> {
  return { [Symbol.asyncIterator]: () => ({ next: () => outside(() => pages.next()) }) };
}
