import { TOKENS_PER_GRANT, type Ticket } from '../../contract/index.js';
import { WAITER_LEASE } from '../common/waiter-lease.js';
import type { Values } from './database.js';
import { textValue } from './literals.js';
import { stripeOf } from './stripes.js';

/** The limit that stands for "shared" in the table. */
const UNLIMITED = 2 ** 31 - 1;

/** A ticket that asks for a place. */
export interface Entry {
  readonly ticket: Ticket;
  readonly queue: boolean;
  /** Whether it has asked before, and so may have a row. */
  readonly again: boolean;
  /** Whether that row is known to hold. */
  readonly isAdmitted: boolean;
  /** Whether it is expected to wait, so that its queue need not be counted. */
  readonly isBehind: boolean;
}

type Column =
  'owner' | 'lock_key' | 'about' | 'permits' | 'ttl' | 'wait' | 'stripe' | 'back' | 'ahead';

/** The SQL for each entry's values. */
export function entryRows(
  entries: readonly Entry[],
  values: Values,
  longestAbout: number,
): Record<Column, string>[] {
  const lastByKey = new Map<string, { ahead: number; limit: number }>();
  return entries.map(({ ticket: { key, owner, about, limit, ttl }, queue, isBehind }, index) => {
    const last = lastByKey.get(key) ?? { ahead: -1, limit };
    // Behind a ticket of another kind it is taken to wait, which its grant can put right.
    const ahead = isBehind || last.limit !== limit ? UNLIMITED : last.ahead + 1;
    lastByKey.set(key, { ahead, limit });
    return {
      owner: textValue(values, owner),
      lock_key: textValue(values, key),
      about: textValue(values, about, longestAbout),
      permits: values.number(Math.min(limit, UNLIMITED)),
      ttl: values.number(ttl),
      // Its lease if it does not hold.
      wait: values.number(queue ? Math.min(ttl, WAITER_LEASE) : 0),
      stripe: values.number(stripeOf(key)),
      // How far its token lies before the end of the block that `reserve` took.
      back: values.number((entries.length - index) * TOKENS_PER_GRANT),
      // How many of this batch go before it.
      ahead: values.number(ahead),
    };
  });
}
