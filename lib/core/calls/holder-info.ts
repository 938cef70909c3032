import { hostname } from 'node:os';
import {
  printable,
  type HolderIdentity,
  type KeyRecord,
  type LockInfo,
} from '../../contract/index.js';

const HOST = hostname();
const IN_TRANSACTION = ' (in a transaction)';

/** A ticket's `about`: `pid host label`. It is stored, so later releases must still read it. */
export function describeSelf(label: string): string {
  return `${process.pid} ${HOST} ${label}`;
}

/** Lets a caller that is refused, on any instance, learn that a transaction keeps the key. */
export function markTransaction(about: string): string {
  return isInTransaction(about) ? about : about + IN_TRANSACTION;
}

export function isInTransaction(about = ''): boolean {
  return about.endsWith(IN_TRANSACTION);
}

export function readAbout(marked = ''): HolderIdentity | null {
  const about = isInTransaction(marked) ? marked.slice(0, -IN_TRANSACTION.length) : marked;
  const [, pid, host, label] = /^(\d+) (\S*) (.*)$/s.exec(about) ?? [];
  return pid ? { host: host!, pid: Number(pid), label: label! } : null;
}

export function nameHolder(about: string | undefined): string {
  const holder = readAbout(about);
  if (!holder) return 'another client';
  return printable(`${holder.label} (pid ${holder.pid} on ${holder.host})`);
}

export function toLockInfo({ key, holders, waiting }: KeyRecord, prefix: string): LockInfo {
  return {
    key: key.slice(prefix.length),
    holders: holders.map(({ owner, about, acquiredAt, expiresAt, fencingToken }) => ({
      owner,
      ...(readAbout(about) ?? { host: null, pid: null, label: null }),
      acquiredAt: acquiredAt ? new Date(acquiredAt) : null,
      expiresAt: expiresAt ? new Date(expiresAt) : null,
      fencingToken: fencingToken ?? null,
    })),
    waiting,
  };
}
