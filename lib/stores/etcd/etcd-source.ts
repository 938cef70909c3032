import type { Etcd3, IOptions } from 'etcd3';
import { readAddresses } from '../ordered/addresses.js';

/**
 * A URL such as `etcd://user:password@one:2379,two:2379` (`etcds://` for TLS; `http://` and
 * `https://` work too; the default port is 2379), etcd3 options, or a client whose settings are
 * copied.
 */
export type EtcdSource = string | IOptions | Etcd3;

/** How to reach each member. */
export type EtcdTarget = Pick<IOptions, 'auth' | 'credentials' | 'grpcOptions'> & {
  readonly hosts: readonly string[];
};

export function readSource(source: EtcdSource): EtcdTarget {
  if (typeof source === 'string') return readUrl(source);
  // A namespace has no `cluster`. Copying its settings would quietly drop its prefix.
  const { options = source } = Object(source).cluster ? (source as { options?: unknown }) : {};
  const { hosts, auth, credentials, grpcOptions } = Object(options) as Partial<IOptions>;
  if (!hosts?.length) {
    throw new TypeError(
      'EtcdLockStore needs a URL, etcd3 options with hosts, or an Etcd3 client (not a namespace)',
    );
  }
  const url = readUrl([hosts].flat().join());
  return { hosts: url.hosts, auth: auth ?? url.auth, credentials, grpcOptions };
}

function readUrl(url: string): EtcdTarget {
  const { servers = [], auth, path } = readAddresses(url, 2379) ?? {};
  const tls = servers[0]?.scheme.endsWith('s');
  const schemes = tls ? ['etcds', 'https'] : ['etcd', 'http', ''];
  if (path !== '' || !servers.every(({ scheme }) => schemes.includes(scheme))) {
    throw new TypeError(
      'The etcd URL must look like etcd://user:password@one:2379,two:2379, or etcds:// for TLS on ' +
        'every member, with no path and any special characters in the password percent-encoded',
    );
  }
  const hosts = servers.map(({ host, port }) => `${tls ? 'https' : 'http'}://${host}:${port}`);
  return { hosts, auth };
}
