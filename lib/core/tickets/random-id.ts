import { randomBytes } from 'node:crypto';

export const ID_LENGTH = 12;

let pool = '';
let used = 0;

/** Twelve random base64url characters. One draw from the system serves many tickets. */
export function randomId(): string {
  if (used === pool.length) {
    pool = randomBytes(9 * 512).toString('base64url');
    used = 0;
  }
  used += ID_LENGTH;
  return pool.slice(used - ID_LENGTH, used);
}
