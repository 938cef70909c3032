import { isDate } from 'node:util/types';
import { LockKeyError } from '../../contract/index.js';

const MOST_BYTES = 1024;
const MOST_KEYS = 1000;
const NOT_A_NUMBER = /^(NaN|-?Infinity)$/;

/** A key, or several keys that are taken all or none. */
export type LockKeys = string | readonly string[];

/** A value as it goes into a key, or `undefined` if it does not identify anything. */
export function keyText(value: unknown): string | undefined {
  if (typeof value === 'string') return value || undefined;
  if (typeof value === 'number') return Number.isFinite(value) ? String(value) : undefined;
  if (typeof value === 'bigint' || typeof value === 'boolean') return String(value);
  if (typeof value !== 'object' || value === null) return undefined;
  if (Array.isArray(value) || isBinary(value) || isInvalid(value)) return undefined;
  const instant = instantOf(value);
  if (instant !== undefined)
    return Number.isNaN(instant) ? undefined : new Date(instant).toISOString();
  const text = callMethod(value, 'toString');
  return typeof text === 'string' && identifies(text) ? text : undefined;
}

function identifies(text: string): boolean {
  return text !== '' && !text.startsWith('[object ') && !NOT_A_NUMBER.test(text);
}

/** A parsed request body can have a member of that name which is not a function. */
function callMethod(value: object, name: string): unknown {
  const method = (value as Record<string, unknown>)[name];
  return typeof method === 'function' ? method.call(value) : undefined;
}

/** The text of a Luxon, moment or dayjs value depends on a time zone, so instances would differ. */
function instantOf(value: object): number | undefined {
  const isTime = isDate(value) || 'toJSDate' in value || 'toDate' in value;
  const instant = isTime && callMethod(value, 'valueOf');
  return typeof instant === 'number' ? instant : undefined;
}

/** Luxon's durations and intervals say so in this way. */
function isInvalid(value: object): boolean {
  return 'invalidExplanation' in value && (value as { isValid?: unknown }).isValid === false;
}

/** bson's `Binary` prints its bytes as UTF-8, which makes different values alike. A `UUID` does not. */
function isBinary(value: object): boolean {
  const isBson = (value as { _bsontype?: unknown })._bsontype === 'Binary';
  return ArrayBuffer.isView(value) || (isBson && !('toHexString' in value));
}

/** Says what a refused value is without showing what it contains. */
export function kindOf(value: unknown): string {
  if (value === '') return 'empty';
  if (value === undefined || value === null || typeof value === 'number') return String(value);
  if (typeof value !== 'object') return `a ${typeof value}`;
  if (Array.isArray(value)) return 'an array';
  if (isBinary(value)) return 'binary data';
  if (instantOf(value) !== undefined) return 'an invalid Date';
  if (isInvalid(value) || NOT_A_NUMBER.test(String(callMethod(value, 'toString'))))
    return 'invalid';
  return 'an object with no toString of its own';
}

export function checkKey(value: unknown): string {
  const key = keyText(value);
  if (key === undefined) throw new LockKeyError('', `the key is ${kindOf(value)}`);
  if (
    key.length > MOST_BYTES ||
    (key.length > MOST_BYTES / 3 && Buffer.byteLength(key) > MOST_BYTES)
  ) {
    throw new LockKeyError(key, `it is longer than ${MOST_BYTES} bytes`);
  }
  // Every lone surrogate becomes the same bytes, which would make two keys one.
  if (!key.isWellFormed()) throw new LockKeyError(key, 'it is not well-formed Unicode');
  return key;
}

/** Distinct keys in the one order in which every instance takes them, so none can deadlock. */
export function checkKeys(keys: unknown): readonly string[] {
  if (!Array.isArray(keys)) return [checkKey(keys)];
  if (keys.length === 0 || keys.length > MOST_KEYS) {
    throw new LockKeyError('', `a call takes 1 to ${MOST_KEYS} keys, not ${keys.length}`);
  }
  return [...new Set([...keys].map(checkKey))].sort();
}
