import { StoreRefusedError } from '../../../contract/index.js';
import type { ListedReplica } from './replicas/replica-count.js';

export const infoField = (info: string, name: string): string | undefined =>
  new RegExp(`^${name}:(.*?)\\r?$`, 'm').exec(info)?.[1];

/** The server process behind a connection. */
export interface ServerProcess {
  /** Empty if the server does not say. */
  readonly runId: string;
  /** By the server's clock, the latest moment at which it can have started, if it says. */
  readonly startedAt: number | undefined;
}

/**
 * Reads `INFO server`.
 *
 * @throws StoreRefusedError if the server is a Sentinel.
 */
export function readProcess(info: string): ServerProcess {
  if (infoField(info, '(?:redis|server)_mode') === 'sentinel') {
    throw new StoreRefusedError(
      'the address is that of a Sentinel; pass { name, sentinels: [{ host, port }] } instead',
    );
  }
  const now = Math.floor(Number(infoField(info, 'server_time_usec') ?? Date.now() * 1000) / 1000);
  // The uptime is a difference of whole seconds.
  const uptime = Number(infoField(info, 'uptime_in_seconds'));
  const endOfFirstSecond = (Math.floor(now / 1000) - uptime + 1) * 1000;
  return {
    runId: infoField(info, 'run_id') ?? '',
    startedAt: Number.isNaN(uptime) ? undefined : Math.min(now, endOfFirstSecond),
  };
}

/**
 * Reads `INFO replication`. Answers nothing if the server hides its replicas.
 *
 * @throws Error if the server is no longer a primary.
 */
export function readReplicas(info: string): ListedReplica[] | undefined {
  if (infoField(info, 'role') === 'slave')
    throw new Error('the server is a replica, not the primary');
  const lines = info.match(/^slave\d+:.*/gm) ?? [];
  if (lines.length === 0 && infoField(info, 'connected_slaves') !== '0') return undefined;
  return lines.map((line) => ({
    isOnline: line.includes('state=online'),
    hasOffset: !/offset=0\b/.test(line),
    silentFor: Number(/lag=(\d+)/.exec(line)?.[1] ?? 0) * 1000,
  }));
}
