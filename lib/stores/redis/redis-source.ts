import { Redis, type Cluster, type RedisOptions } from 'ioredis';

/**
 * A URL (`redis://`, `rediss://`, `host:port` or a socket path), ioredis options, or a client whose
 * settings are copied.
 */
export type RedisSource = string | RedisOptions | Redis | Cluster;

/** A server's settings, or the Cluster to ask for them. */
export type RedisTarget = { options: RedisOptions } | { cluster: Cluster };

/** Never repeats the URL in an error, because it may hold a password. */
export function readSource(source: RedisSource): RedisTarget {
  if (typeof source === 'string') return { options: readUrl(source.trim()) };
  if (typeof source !== 'object' || source === null || Array.isArray(source)) {
    throw new TypeError('redis must be a URL, ioredis options, or an ioredis Redis or Cluster');
  }
  if ('isCluster' in source) {
    return source.isCluster
      ? { cluster: source as Cluster }
      : { options: (source as Redis).options };
  }
  // ioredis ignores these, and would quietly connect to localhost.
  const stray = ['url', 'uri', 'socket', 'nodes', 'duplicate'].find((name) => name in source);
  if (stray) {
    throw new TypeError(
      `redis has "${stray}", so it is not ioredis options or an ioredis client; pass the URL itself`,
    );
  }
  return { options: source };
}

function readUrl(url: string): RedisOptions {
  const absolute = url.startsWith('/') || url.includes('://') ? url : `redis://${url}`;
  const parsed = URL.canParse(absolute) ? new URL(absolute) : undefined;
  const isRedisUrl =
    parsed?.hostname &&
    /^(redis|valkey)s?:$/.test(parsed.protocol) &&
    /^\/?\d*$/.test(parsed.pathname);
  if (!url.startsWith('/') && (!isRedisUrl || parsed.hash)) {
    throw new TypeError(
      'The Redis URL must look like redis://user:password@host:6379/0, or rediss:// for TLS, with ' +
        'any special characters in the password percent-encoded',
    );
  }
  const normalised = parsed ? parsed.href.replace(/^valkey/, 'redis') : url;
  return new Redis(normalised, { lazyConnect: true }).options;
}
