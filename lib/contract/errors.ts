import { HttpException, HttpStatus } from '@nestjs/common';
import type { HolderIdentity } from './lock.js';

/** Names the kind of a `LockError`. It is also in the response body. */
export type LockErrorCode = 'LOCK_BUSY' | 'LOCK_UNAVAILABLE' | 'LOCK_LOST' | 'LOCK_KEY';

const RESPONSES: Record<LockErrorCode, { statusCode: HttpStatus; message: string }> = {
  LOCK_BUSY: { statusCode: HttpStatus.CONFLICT, message: 'The resource is busy' },
  LOCK_UNAVAILABLE: { statusCode: HttpStatus.SERVICE_UNAVAILABLE, message: 'Service unavailable' },
  LOCK_LOST: { statusCode: HttpStatus.INTERNAL_SERVER_ERROR, message: 'Internal server error' },
  LOCK_KEY: { statusCode: HttpStatus.INTERNAL_SERVER_ERROR, message: 'Internal server error' },
};

/** The base of every lock error. `message` is for the log; the HTTP body has no key or holder. */
export abstract class LockError extends HttpException {
  /** The kind of error. */
  readonly code: LockErrorCode;
  /** The key without the prefix, or the template if no key could be built. */
  readonly key: string;

  protected constructor(code: LockErrorCode, key: string, message: string, cause: unknown) {
    super({ ...RESPONSES[code], code }, RESPONSES[code].statusCode, { cause });
    this.code = code;
    this.key = key;
    this.message = message;
  }
}

/** Someone else held the lock for all of `wait`. HTTP 409. The work did not run. */
export class LockBusyError extends LockError {
  override readonly name: string = 'LockBusyError';
  /** Who was in the way, or `null` if that is unknown. It is not in the response body. */
  readonly holder: HolderIdentity | null;

  constructor(key: string, reason: string, holder: HolderIdentity | null = null) {
    super('LOCK_BUSY', key, `Lock ${quote(key)} is busy: ${reason}`, undefined);
    this.holder = holder;
  }
}

/** Calls waited for each other in a circle, and this one gave up so that the others can go on. */
export class LockDeadlockError extends LockBusyError {
  override readonly name = 'LockDeadlockError';
  /** The keys of the circle, from the one that this call waited for. */
  readonly cycle: readonly string[];

  constructor(cycle: readonly string[], reason: string, holder: HolderIdentity | null = null) {
    super(cycle[0]!, reason, holder);
    this.cycle = cycle;
  }
}

/** The store could not be reached or trusted, or the app is closing. HTTP 503. Nothing ran. */
export class LockUnavailableError extends LockError {
  override readonly name = 'LockUnavailableError';

  constructor(key: string, reason: string, cause?: unknown) {
    const subject = key === '' ? 'Locking' : `Lock ${quote(key)}`;
    super('LOCK_UNAVAILABLE', key, `${subject} is unavailable: ${reason}`, cause);
  }
}

/** The lock was lost while the work ran, so someone else may have run beside it. HTTP 500. */
export class LockLostError extends LockError {
  override readonly name = 'LockLostError';
  /** What the work returned, if it ran to its end. */
  result?: unknown;

  /** @param method The method or the `label` of the call that held it. */
  constructor(key: string, reason: string, cause?: unknown, method?: string) {
    const where = method === undefined ? '' : ` (in ${printable(method)})`;
    super('LOCK_LOST', key, `Lock ${quote(key)} was lost: ${reason}${where}`, cause);
  }
}

/** No valid key could be built. HTTP 500. The store was not asked and the work did not run. */
export class LockKeyError extends LockError {
  override readonly name = 'LockKeyError';

  constructor(key: string, reason: string, cause?: unknown) {
    super('LOCK_KEY', key, `Invalid lock key ${quote(key)}: ${reason}`, cause);
  }
}

/** Spells out the characters that could forge a log line or drive a terminal. */
export function printable(text: string): string {
  return text.replace(
    /[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}]/gu,
    (character) => `\\u{${character.codePointAt(0)!.toString(16)}}`,
  );
}

/** A user's text, shortened and made safe for a message. */
export function quote(text: string): string {
  return `"${printable(text.length > 200 ? `${text.slice(0, 200)}…` : text)}"`;
}
