import { Redis, type Cluster, type ClusterOptions, type RedisOptions } from 'ioredis';
import { quote } from '../../../contract/index.js';
import {
  loginChangedIn,
  loginFrom,
  type CredentialsProvider,
  type FreshLogin,
} from './credentials.js';

/** A `Redis` or `Cluster` of ioredis or iovalkey, in any version. */
interface RedisClient {
  readonly isCluster: boolean;
  readonly options: object;
  duplicate(): unknown;
}

/**
 * A URL (`redis://`, `rediss://`, `host:port` or a socket path), ioredis options, or an ioredis or
 * iovalkey client whose settings are copied.
 */
export type RedisSource = string | RedisOptions | RedisClient;

/** How to reach one server. */
export interface ServerOptions extends RedisOptions {
  readonly login?: FreshLogin;
}

/** How to reach a Cluster. */
export interface ClusterSource {
  readonly options: ClusterOptions;
  readonly login: FreshLogin;
  duplicate(overrides: ClusterOptions): Cluster;
}

/** A server's settings, or the Cluster to ask for them. */
export type RedisTarget = { options: ServerOptions } | { cluster: ClusterSource };

/** Never repeats the URL in an error, because it may hold a password. */
export function readSource(source: RedisSource, credentials?: CredentialsProvider): RedisTarget {
  const login = credentials && loginFrom(credentials);
  if (!isCluster(source)) {
    const options = readServer(source);
    // A client's own object is kept, so that a password which the application changes is followed.
    return { options: login ? { ...options, login } : options };
  }
  return {
    cluster: {
      options: source.options,
      login: login ?? loginChangedIn(() => source.options.redisOptions),
      duplicate: (overrides) => source.duplicate([], overrides),
    },
  };
}

const isCluster = (source: unknown): source is Cluster =>
  (source as RedisClient | undefined)?.isCluster === true;

function readServer(source: RedisSource): RedisOptions {
  if (typeof source === 'string') return readUrl(source.trim());
  if (typeof source !== 'object' || source === null || Array.isArray(source)) {
    throw new TypeError('redis must be a URL, ioredis options, or an ioredis Redis or Cluster');
  }
  if ('isCluster' in source) return source.options;
  // ioredis ignores these, and would quietly connect to localhost.
  const stray = ['url', 'uri', 'socket', 'nodes', 'duplicate'].find((name) => name in source);
  if (stray) {
    throw new TypeError(
      `redis has "${stray}", so it is not ioredis options or an ioredis client; pass the URL itself`,
    );
  }
  if ('ssl' in source && source.ssl && !source.tls)
    throw new TypeError('redis has "ssl", which ioredis ignores; for TLS, pass tls: {}');
  return source;
}

const MALFORMED =
  'The Redis URL must look like redis://user:password@host:6379/0, or rediss:// for TLS, with ' +
  'any special characters in the password percent-encoded, such as % as %25 and ? as %3F';

function readUrl(url: string): RedisOptions {
  if (url.startsWith('/')) return parseWithIoredis(url);
  const absolute = url.includes('://') ? url : `redis://${url}`;
  const parsed = URL.canParse(absolute) ? new URL(absolute) : undefined;
  if (!parsed || !isWellFormed(parsed)) throw new TypeError(MALFORMED);
  const scheme = takeTlsParameters(parsed) ? 'rediss' : 'redis';
  return parseWithIoredis(parsed.href.replace(/^\w+/, scheme));
}

const parseWithIoredis = (url: string): RedisOptions =>
  new Redis(url, { lazyConnect: true, family: 0 }).options;

function isWellFormed(url: URL): boolean {
  // After a bare "?" in the password, the real host ends up in the query.
  const hidesHost = [...url.searchParams].some(
    ([name, value]) =>
      name.includes('@') || (value.includes('@') && !/^(password|username)$/.test(name)),
  );
  try {
    decodeURIComponent(url.username + ':' + url.password);
  } catch {
    return false;
  }
  const isRedis = /^(redis|valkey)s?:$/.test(url.protocol) && /^\/?\d*$/.test(url.pathname);
  return isRedis && url.hostname !== '' && url.hash === '' && !hidesHost;
}

/** Answers whether the URL asks for TLS. ioredis ignores `ssl`, and takes any `tls` for a yes. */
function takeTlsParameters(url: URL): boolean {
  let isWanted = url.protocol.endsWith('ss:') || url.protocol === 'valkeys:';
  const related = [...url.searchParams].filter(([name]) => /ssl|tls|cert|secure/i.test(name));
  let unknown: string | undefined;
  for (const [name, value] of related) {
    const isSwitch = /^(ssl|tls)$/i.test(name.trim());
    if (isSwitch && /^(true|1|yes|on|)$/i.test(value.trim())) isWanted = true;
    else if (!isSwitch || !/^(false|0|no|off)$/i.test(value.trim())) unknown = name;
    url.searchParams.delete(name);
  }
  // With TLS on, whatever is ignored leaves the certificate checked.
  if (unknown === undefined || isWanted) return isWanted;
  throw new TypeError(
    `The Redis URL has ${quote(unknown)}, which would not turn TLS on; use rediss:// or ?tls=true`,
  );
}
