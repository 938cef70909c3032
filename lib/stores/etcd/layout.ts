import type { IKeyValue } from 'etcd3';
import { countHolders, TOKENS_PER_GRANT } from '../../contract/index.js';
import type { HolderRecord, KeyRecord, Ticket } from '../../contract/index.js';
import type { Place } from '../ordered/entry.js';
import { endOf } from './leases.js';

/** A transaction's records share one revision, so each notes its rank, which is below this. */
const RANKS = 128;

/** A ticket as etcd has it. */
export interface EtcdPlace extends Place, Required<HolderRecord> {
  readonly key: string;
  readonly revision: string;
  readonly rank: number;
}

interface Range {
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
export function readPlaces(records: readonly IKeyValue[]): EtcdPlace[] {
  const places = records.flatMap(({ key: name, value, create_revision: revision, lease }) => {
    const [key, owner] = name.toString().split('\0');
    const [, limit, rank, at, about] =
      /^(\d+|Infinity) (\d+) (\d+) (.*)$/s.exec(value.toString()) ?? [];
    if (!owner || about === undefined) return [];
    return {
      id: idOf(owner, revision),
      key: decode(key!),
      owner,
      about,
      revision,
      limit: Number(limit),
      rank: Number(rank),
      acquiredAt: Number(at),
      expiresAt: endOf(lease),
      fencingToken: tokenOf(revision, Number(rank)),
    };
  });
  return places.sort((one, other) => one.fencingToken - other.fencingToken);
}

export function toKeyRecord(queue: readonly EtcdPlace[]): KeyRecord | null {
  const holders = queue.slice(0, countHolders(queue));
  return queue[0] ? { key: queue[0].key, holders, waiting: queue.length - holders.length } : null;
}
