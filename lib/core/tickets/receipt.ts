import { createHash } from 'node:crypto';
import { checkKeys } from '../calls/keys.js';
import { ID_LENGTH, randomId } from './random-id.js';

/** More than the longest list of the longest keys needs. */
const MOST_CHARACTERS = 10_000_000;
const RECEIPT = /^v1([\w-]{12})[\w-]{24}([\w-]+)$/;

/** One key of a detached hold. */
export interface DetachedKey {
  /** Without the prefix. */
  readonly key: string;
  readonly fencingToken: number;
  /** The owner under which the store keeps the key. */
  readonly keeper: string;
}

/**
 * A receipt is `v1`, the instance's id, 24 random characters, and a list of keys and tokens as JSON
 * in base64url. Users keep receipts, so later releases must still read them.
 */
export function writeReceipt(
  instanceId: string,
  keys: readonly string[],
  tokens: readonly number[],
): string {
  const list = JSON.stringify(keys.map((key, index) => [key, tokens[index]]));
  return `v1${instanceId}${randomId()}${randomId()}${Buffer.from(list).toString('base64url')}`;
}

/**
 * Each keeper is made from a hash of the whole receipt. So a receipt that has been altered names no
 * hold, and nobody can make one from the owners that `inspect` shows.
 */
export function readReceipt(typed: unknown): DetachedKey[] | undefined {
  if (typeof typed !== 'string' || typed.length > MOST_CHARACTERS) return undefined;
  const [receipt, instanceId, list] = RECEIPT.exec(typed.trim()) ?? [];
  const entries = list && readList(list);
  if (!entries) return undefined;
  const hash = createHash('sha256').update(receipt!);
  return entries.map(([key, fencingToken], index) => {
    const digest = hash.copy().update(` ${index}`).digest('base64url');
    return { key, fencingToken, keeper: instanceId + digest.slice(0, ID_LENGTH) };
  });
}

function readList(encoded: string): [key: string, token: number][] | undefined {
  try {
    const entries = JSON.parse(Buffer.from(encoded, 'base64url').toString()) as [string, number][];
    const keys = checkKeys(entries.map(([key]) => key));
    const isClean = entries.every(
      ([key, token], index) => key === keys[index] && Number.isSafeInteger(token),
    );
    return isClean ? entries : undefined;
  } catch {
    return undefined;
  }
}
