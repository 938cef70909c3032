import type { Redis } from 'ioredis';
import { StoreRefusedError } from '../../../contract/index.js';
import { toStoreError as classify, type Refusals } from '../../common/refusals.js';

const REFUSALS: Refusals = [
  [/WRONGPASS|invalid password/i, 'Redis refused the user name or password'],
  [/NOAUTH/, 'Redis needs a password'],
  [/WRONGTYPE/, 'a Redis key that the lock needs holds a value of the wrong type'],
  [/DB index|SELECT is not allowed/, 'Redis has no such database number'],
  [
    /NOPERM|can't (run|access)|ACL failure|unknown (redis )?command/i,
    'Redis does not allow this user a command or key that locks need',
  ],
  [/^(MOVED|CROSSSLOT)/, 'the server is a Redis Cluster node; pass an ioredis Cluster'],
];

/** Whether the server will not run a command for this user, as opposed to failing for now. */
export const isForbidden = (error: Error): boolean =>
  /^(NOPERM|ERR (unknown|unsupported|.*not (allowed|supported|available)))/i.test(error.message);

export function unlessForbidden(error: Error): undefined {
  if (!isForbidden(error)) throw error;
}

/** ioredis listens for one error, but a TLS socket that is ended in its handshake emits two. */
export function ignoreSocketErrors(client: Redis): void {
  client.stream?.on('error', () => {});
}

/** Keeps only the text: an ioredis error also carries its command, which may hold the password. */
export function toStoreError(error: Error | string): Error {
  if (error instanceof StoreRefusedError) return error;
  const { message, code } =
    typeof error === 'string' ? { message: error, code: '' } : (error as NodeJS.ErrnoException);
  const text = (message || code || 'the connection failed').replace(
    /,? with args beginning with.*/s,
    '',
  );
  // ioredis says this of a command that is sent just as its socket closes.
  if (text.startsWith("Stream isn't writeable")) return new Error('Redis closed the connection');
  return classify(REFUSALS, text);
}

/** Whether a Cluster node has run nothing, because the keys are elsewhere or on their way. */
export const isSlotMoving = (error: Error): boolean => /^(MOVED|ASK|TRYAGAIN)/.test(error.message);

export class SlotMovingError extends Error {
  constructor(slot: number) {
    super(`slot ${slot} is moving between Cluster nodes`);
  }
}

/** One operation of a script call has failed, and the others have run. */
export class TicketError extends Error {}
