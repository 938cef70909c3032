import { StoreRefusedError } from '../../contract/index.js';

const REFUSALS: [pattern: RegExp, cause: string][] = [
  [/authentication failed/, 'etcd refused the user name or password'],
  [/user name is empty/, 'etcd needs a user name and password'],
  [/permission denied/, "this etcd user may not read and write the lock's keys"],
  [/database space exceeded/, 'etcd is full; compact it, defragment it and disarm its alarm'],
  [/certificate/i, "etcd's TLS certificate is not trusted, or it does not accept this client's"],
];

/** Keeps only the text of a gRPC error. */
export function toStoreError(error: Error & { details?: string }, host: string): Error {
  const text = (error.details || error.message).replace(/\s*Resolution note:\s*$/, '');
  const refusal = REFUSALS.find(([pattern]) => pattern.test(text));
  return refusal
    ? new StoreRefusedError(`${refusal[1]} (${text})`)
    : new Error(`etcd at ${host}: ${text}`);
}

const saying =
  (pattern: RegExp) =>
  (error: unknown): boolean =>
    pattern.test((error as Error).message);

/** A healthy member applied nothing, because of something in the request. */
export const wasTurnedDown = saying(
  /permission denied|space exceeded|lease not found|too many operations|too large|duplicate key/,
);

export const leaseIsGone = saying(/lease not found/);

/** The request was not run, so it can go to another member or with a new login. */
export const wasNotRun = saying(
  /No connection established|Name resolution failed|invalid auth token|revision of auth store/,
);
