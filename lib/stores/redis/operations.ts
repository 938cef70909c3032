import type { Granted, HolderRecord, Waiting } from '../../contract/index.js';
import type { Operation } from './batch.js';

type ShownHolder = [
  owner: string,
  about: string,
  acquiredAt: number,
  expiresAt: number,
  token: string | 0,
];

const claim = (letter: string): Operation<Granted | Waiting> => ({
  letter,
  needsReplicas: true,
  read(answer, { ttl }, fencingToken) {
    if (answer === 1) return { held: true, validFor: ttl, fencingToken };
    const [retryIn, blocker, hasRestarted] = answer as [number, string, 1?];
    return { held: false, retryIn, blocker, distrust: hasRestarted && RESTARTED };
  },
});

const renew = (letter: string): Operation<number | false> => ({
  letter,
  needsReplicas: true,
  read: (answer, { ttl }) => answer === 1 && ttl,
});

const release = (letter: string): Operation<boolean> => ({
  letter,
  read: (answer) => answer === 1,
});

const RESTARTED =
  'Redis has restarted and may have forgotten a holder, so a lock is granted only once the server is older than its ttl';

export const CLAIM = claim('c');
export const TRY = claim('t');
export const RENEW = renew('n');
export const SET_TOKEN = renew('f');
export const RELEASE = release('r');
export const KEEP = release('k');
export const FORCE_RELEASE = release('x');

/** Answers `null` if the script had too much to read. It must then be sent again. */
export const INSPECT: Operation<{ holders: HolderRecord[]; waiting: number } | null> = {
  letter: 'i',
  read(answer) {
    if (answer === 0) return null;
    const [waiting, ...shown] = answer as [number, ...ShownHolder[]];
    const holders = shown.map(([owner, about, acquiredAt, expiresAt, token]) => {
      return { owner, about, acquiredAt, expiresAt, fencingToken: Number(token) || undefined };
    });
    return { holders, waiting };
  },
};

export const LIST: Operation<[cursor: string, ...keys: string[]]> = {
  letter: 'l',
  read: (answer) => answer as [string],
};
