import { hostname } from 'node:os';
import { printable, type KeyRecord, type LockHolder, type LockInfo } from '../contract/index.js';

const HOST = hostname();

/** A ticket's `about`: `pid host label`. It is stored, so later releases must still read it. */
export function describeSelf(label: string): string {
  return `${process.pid} ${HOST} ${label}`;
}

function readAbout(about = ''): Pick<LockHolder, 'host' | 'pid' | 'label'> {
  const [, pid, host = null, label = null] = /^(\d+) (\S*) (.*)$/s.exec(about) ?? [];
  return { host, pid: pid ? Number(pid) : null, label };
}

export function nameHolder(about: string | undefined): string {
  const { host, pid, label } = readAbout(about);
  return pid === null ? 'another client' : printable(`${label} (pid ${pid} on ${host})`);
}

export function toLockInfo({ key, holders, waiting }: KeyRecord, prefix: string): LockInfo {
  return {
    key: key.slice(prefix.length),
    holders: holders.map(({ owner, about, acquiredAt, expiresAt, fencingToken }) => ({
      owner,
      ...readAbout(about),
      acquiredAt: acquiredAt ? new Date(acquiredAt) : null,
      expiresAt: expiresAt ? new Date(expiresAt) : null,
      fencingToken: fencingToken ?? null,
    })),
    waiting,
  };
}
