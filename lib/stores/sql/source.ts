import { STRIPES } from './statements.js';

const DEFAULT_CONNECTIONS = 2;

/** Checks a store's argument. No error repeats a URL, because it may hold a password. */
export function checkSource(source: unknown, store: string, schemes: readonly string[]): void {
  if (typeof source === 'string') {
    // A socket's URL has no host, which `URL` accepts only without a user.
    const text = source.trim().replace('@/', '@localhost/');
    const url = URL.canParse(text) ? new URL(text) : undefined;
    if (url && schemes.some((scheme) => url.href.startsWith(`${scheme}://`)) && !url.hash) return;
    throw new TypeError(
      `${store}: the URL must look like ${schemes[0]}://user:password@host/database, with any ` +
        'special characters in the password percent-encoded',
    );
  }
  if (typeof source !== 'object' || source === null || 'query' in source || 'url' in source) {
    throw new TypeError(`${store}: pass a URL or pool options; the store opens a pool of its own`);
  }
}

/** The pool's size. More connections than counter rows would never be used. */
export function readConnections(size: unknown, option: string): number {
  const count = Number(size ?? DEFAULT_CONNECTIONS);
  if (Number.isInteger(count) && count > 0) return Math.min(count, STRIPES);
  throw new TypeError(`${option} must be a whole number above 0`);
}
