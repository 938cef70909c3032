// What the recovery asks of the lock records: the operations of lua/restating.lua.
import { plainOperation, Request } from '../../operations/request.js';
import { storedLimit } from '../../scripts/runs.js';
import { SlotMovingError, TicketError } from '../../transport/errors.js';
import type { RecoveryHost } from './host.js';
import type { Hold } from './kept-holds.js';

/** The answers of `restate` and `verify`. */
export const MISSING = 0;
export const RESTORED = 2;

/** More at once would keep the heartbeat waiting. */
const AT_ONCE = 1024;

/** A ticket that only waits has just its key and owner. */
type StoredTicket = [
  key: string,
  owner: string,
  lastsFor?: number,
  limit?: number,
  about?: string,
  token?: string,
  acquiredAt?: number,
];

export type FoundTicket = { key: string; owner: string; hold: Hold | undefined };

const RESTATE = plainOperation<number>('restate');
const VERIFY = plainOperation<number>('verify');
const RELEASE = plainOperation<number>('release');
const FIND_TICKETS = plainOperation<[cursor: string, ...StoredTicket[]]>('findTickets');

export async function restate(host: RecoveryHost, hold: Hold): Promise<number> {
  const terms = {
    lastsFor: String(Math.max(Math.ceil(hold.expiresAt - performance.now()), 1)),
    limit: storedLimit(hold.limit),
    about: hold.about,
    token: String(hold.token),
    acquiredAt: hold.acquiredAt,
  };
  return host.send(new Request(RESTATE, hold.key, hold.owner, undefined, terms));
}

export const verify = async (host: RecoveryHost, { key, owner }: Hold): Promise<number> =>
  host.send(new Request(VERIFY, key, owner));

export const release = (host: RecoveryHost, key: string, owner: string): Request<number> =>
  host.send(new Request(RELEASE, key, owner));

/** The tickets that these instances have in a slot. */
export async function findTickets(
  host: RecoveryHost,
  slot: number,
  instanceIds: readonly string[],
): Promise<FoundTicket[]> {
  const instances = Object.fromEntries(instanceIds.map((id) => [id, true]));
  const found: FoundTicket[] = [];
  let cursor = '0';
  do {
    const request = new Request(FIND_TICKETS, slot, '', undefined, { cursor, instances });
    const [next, ...tickets] = await host.send(request);
    for (const ticket of tickets) found.push(readTicket(ticket));
    cursor = next;
  } while (cursor !== '0');
  return found;
}

function readTicket(stored: StoredTicket): FoundTicket {
  const [key, owner, lastsFor, limit, about, token, acquiredAt] = stored as Required<StoredTicket>;
  if (lastsFor === undefined) return { key, owner, hold: undefined };
  const expiresAt = performance.now() + lastsFor;
  const hold = { key, owner, limit, about, token: Number(token), acquiredAt, expiresAt };
  return { key, owner, hold };
}

/**
 * Leaves nothing under way when it ends. One bad key or moving slot does not stop the rest, and it
 * resolves whether there was none.
 */
export async function inGroups<T>(
  items: readonly T[],
  work: (item: T) => Promise<unknown>,
): Promise<boolean> {
  let isWhole = true;
  for (let from = 0; from < items.length; from += AT_ONCE) {
    for (const result of await Promise.allSettled(items.slice(from, from + AT_ONCE).map(work))) {
      if (result.status === 'fulfilled') continue;
      const error: unknown = result.reason;
      if (!(error instanceof TicketError || error instanceof SlotMovingError)) throw error;
      isWhole = false;
    }
  }
  return isWhole;
}
