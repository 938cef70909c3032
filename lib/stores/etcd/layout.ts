import type { IKeyValue } from 'etcd3';
import { countHolders, TOKENS_PER_GRANT } from '../../contract/index.js';
import type { HolderRecord, KeyRecord, Ticket } from '../../contract/index.js';
import type { QueuedTicket } from '../ordered/records.js';
import { endOf } from './leases.js';

/** A transaction's records share one revision, so each notes its rank, which is below this. */
const RANKS = 128;

/** `limit rank time about` */
const ORDINARY_VALUE = /^(\d+|Infinity) (\d+) (\d+) (.*)$/s;
/** `0limit rank time about owner` */
const HANDED_OVER_VALUE = /^0(\d+) (\d+) (\d+) (.*) (\S+)$/s;
export const ORDINARY_VALUES_FROM = Buffer.from('1');

/** A ticket as etcd has it. */
export interface EtcdTicket extends QueuedTicket, Required<HolderRecord> {
  readonly key: string;
  /** The etcd key. It ends in the ticket's first owner, even after a hand-over. */
  readonly name: Buffer;
  readonly value: Buffer;
  /** It has been detached, and perhaps resumed since. */
  readonly isHandedOver: boolean;
  readonly revision: string;
  readonly rank: number;
  /** Set if nobody renews it. See `withKeptMark`. */
  readonly keptMark: number | undefined;
}

export interface Range {
  key: Buffer;
  range_end: Buffer;
}

// A NUL ends the key, so a key's own NULs, and the character that escapes them, are spelt out.
const encode = (key: string): string => key.replaceAll('\x01', '\x011').replaceAll('\0', '\x010');
const decode = (text: string): string => text.replaceAll('\x010', '\0').replaceAll('\x011', '\x01');

export const nameOf = (key: string, owner: string): Buffer =>
  Buffer.from(`${encode(key)}\0${owner}`);

export const valueOf = ({ limit, about }: Ticket, rank: number): Buffer =>
  Buffer.from(`${limit} ${rank} ${Date.now()} ${about}`);

/**
 * The value of a record that `detach` or `resume` has passed to `owner`. The record cannot be
 * renamed, as it would lose its position in the queue. The leading zero marks the value, and leaves
 * it readable as an ordinary one by instances that know nothing of hand-overs.
 */
export const handedOver = (value: Buffer, owner: string): Buffer =>
  Buffer.from(`0${value.toString()} ${owner}`);

/** More digits than any rank has. */
const markOf = (term: number): number => 4 + (term % 16);

/**
 * The value of a record that nobody renews. Its rank is padded with zeros, which earlier releases
 * read past, to a width that tells under which leader's term it was written.
 */
export function withKeptMark(value: Buffer, term: number): Buffer {
  const pad = (_: string, rank: string): string => ` ${rank.padStart(markOf(term), '0')}`;
  return Buffer.from(value.toString().replace(/ (\d+)/, pad));
}

/**
 * A new leader starts every lease afresh, so it would keep a record past its end. etcd tells no
 * time, which leaves the applications' clocks. They count only then, and never for a running holder.
 */
export const isOverdue = ({ keptMark, expiresAt }: EtcdTicket, term: number): boolean =>
  keptMark !== undefined && keptMark !== markOf(term) && expiresAt <= Date.now();

export const idOf = (owner: string, revision: string): string => `${owner}@${revision}`;

export const tokenOf = (revision: string, rank: number): number =>
  (Number(revision) * RANKS + rank) * TOKENS_PER_GRANT;

/** The tickets of one key. */
export function queueRange(key: string): Range {
  return { key: nameOf(key, ''), range_end: Buffer.from(`${encode(key)}\x01`) };
}

/** The tickets of every key that starts with `keyPrefix`. */
export function prefixRange(keyPrefix: string): Range {
  // To etcd, this is everything.
  if (keyPrefix === '') return { key: Buffer.of(0), range_end: Buffer.of(0) };
  const key = Buffer.from(encode(keyPrefix));
  // UTF-8 has no byte 255, so nothing carries.
  return { key, range_end: Buffer.concat([key.subarray(0, -1), Buffer.of(key.at(-1)! + 1)]) };
}

/** The tickets among some records, in order of creation. Anything else is passed over. */
export function readTickets(records: readonly IKeyValue[]): EtcdTicket[] {
  const tickets = records.flatMap(({ key: name, value, create_revision: revision, lease }) => {
    const [key, firstOwner] = name.toString().split('\0');
    const text = value.toString();
    const [, limit, rank, at, about, laterOwner] =
      HANDED_OVER_VALUE.exec(text) ?? ORDINARY_VALUE.exec(text) ?? [];
    if (!firstOwner || about === undefined) return [];
    return {
      id: idOf(firstOwner, revision),
      key: decode(key!),
      owner: laterOwner ?? firstOwner,
      about,
      name,
      value,
      isHandedOver: laterOwner !== undefined,
      revision,
      limit: Number(limit),
      rank: Number(rank),
      keptMark: rank!.length >= markOf(0) ? rank!.length : undefined,
      acquiredAt: Number(at),
      expiresAt: endOf(lease),
      fencingToken: tokenOf(revision, Number(rank)),
    };
  });
  return tickets.sort((one, other) => one.fencingToken - other.fencingToken);
}

export function toKeyRecord(queue: readonly EtcdTicket[]): KeyRecord {
  const holders = queue.slice(0, countHolders(queue));
  return { key: queue[0]!.key, holders, waiting: queue.length - holders.length };
}
