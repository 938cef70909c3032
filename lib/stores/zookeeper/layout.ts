import { createHash } from 'node:crypto';
import type { Ticket } from '../../contract/index.js';
import { StoreRefusedError, TOKENS_PER_GRANT } from '../../contract/index.js';
import type { Place } from '../ordered/entry.js';

/** Ends the name of the persistent twin that keeps a ticket's place for `holdAtLeast`. */
export const KEPT = '~kept';
export const FIRST_SEQUENCE = '0000000000';
/** ZooKeeper's counter is a signed 32-bit number, and repeats itself once it has overflowed. */
export const LAST_SEQUENCE = 2_000_000_000;

const LONGEST_NAME = 64;
const READABLE_PART = 32;

/** A ticket as ZooKeeper has it. Its `id` is the name of its ephemeral node. */
export interface ZooKeeperPlace extends Place {
  readonly sequence: number;
  /** The name of the node that stands for it: its twin's, once the ephemeral one has gone. */
  readonly node: string;
  about?: Promise<string | undefined>;
}

/** What a ticket's node holds. The last two are only on a twin. */
export interface NodeData {
  readonly key: string;
  readonly about: string;
  readonly fencingToken?: number;
  /** Milliseconds from the node's last write to its end. */
  readonly life?: number;
}

const escape = (text: string): string =>
  encodeURIComponent(text).replaceAll('%3A', ':').replaceAll('.', '%2E');

/** A session's paths must fit in one transaction, so a long name is cut and ends in a digest. */
export function nameOf(text: string): string {
  const name = escape(text);
  if (name.length <= LONGEST_NAME) return name;
  return `${name.slice(0, READABLE_PART)}#${createHash('sha256').update(text).digest('base64url')}`;
}

/** What the name of any text with this start begins with. */
export const startOfNames = (start: string): string => escape(start).slice(0, READABLE_PART);

/** A node's name before its sequence number. `attempt` tells apart the joins of one ticket. */
export const stemOf = ({ owner, limit }: Ticket, attempt: number): string =>
  `${owner}~${limit}~${attempt.toString(36)}~`;

export const writeData = (data: NodeData): Buffer => Buffer.from(JSON.stringify(data));

export function readData(data: Buffer | undefined): Partial<NodeData> {
  try {
    return Object(JSON.parse(String(data))) as Partial<NodeData>;
  } catch {
    return {};
  }
}

/** The tickets among a key's children, in order, each once. Anything else is passed over. */
export function readPlaces(children: readonly string[]): ZooKeeperPlace[] {
  const places = new Map<string, ZooKeeperPlace>();
  for (const node of children) {
    const [, id, owner, limit, sequence] =
      /^(([\w-]+)~(\d+|Infinity)~\w+~(\d{10}))(?:~kept)?$/.exec(node) ?? [];
    if (!id || (node !== id && places.has(id))) continue;
    places.set(id, { id, node, owner: owner!, limit: Number(limit), sequence: Number(sequence) });
  }
  return [...places.values()].sort((one, other) => one.sequence - other.sequence);
}

export const toNumber = (long: Buffer): number => Number(long.readBigInt64BE());

export function tokenOf(czxid: Buffer): number {
  const token = toNumber(czxid) * TOKENS_PER_GRANT;
  if (Number.isSafeInteger(token + TOKENS_PER_GRANT)) return token;
  throw new StoreRefusedError("ZooKeeper's epoch is too high to make fencing tokens from");
}
