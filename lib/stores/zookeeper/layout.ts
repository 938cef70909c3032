import { createHash } from 'node:crypto';
import type { Ticket } from '../../contract/index.js';
import { StoreRefusedError, TOKENS_PER_GRANT } from '../../contract/index.js';
import type { QueuedTicket } from '../ordered/records.js';

/**
 * Ends the name of a ticket's twin. That is a persistent node which stands in for the ephemeral one
 * when a hold must outlive its session: for `holdAtLeast`, and from `detach` onwards.
 */
export const KEPT = '~kept';
export const FIRST_SEQUENCE = '0000000000';
/** ZooKeeper's counter is a signed 32-bit number, and repeats itself once it has overflowed. */
export const LAST_SEQUENCE = 2_000_000_000;

const LONGEST_NAME = 64;
const READABLE_PART = 32;

/** A ticket as ZooKeeper has it. Its `id` is the name of its ephemeral node. */
export interface ZooKeeperTicket extends QueuedTicket {
  readonly sequence: number;
  /** The name of the node that stands for it: its twin's, once the ephemeral one has gone. */
  readonly node: string;
}

/** What a ticket's node holds. Only a twin has an `owner` or a `life`. */
export interface NodeData {
  readonly key: string;
  readonly about: string;
  /** Whom `detach` or `resume` has passed the hold to. The node's name keeps the first owner. */
  readonly owner?: string;
  /** Without it, the token comes from the transaction that created the node. */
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
export function readTickets(children: readonly string[]): ZooKeeperTicket[] {
  const tickets = new Map<string, ZooKeeperTicket>();
  for (const node of children) {
    const [, id, owner, limit, sequence] =
      /^(([\w-]+)~(\d+|Infinity)~\w+~(\d{10}))(?:~kept)?$/.exec(node) ?? [];
    if (!id || (node !== id && tickets.has(id))) continue;
    tickets.set(id, { id, node, owner: owner!, limit: Number(limit), sequence: Number(sequence) });
  }
  return [...tickets.values()].sort((one, other) => one.sequence - other.sequence);
}

/** Whether only its twin is left. */
export const isTwin = ({ id, node }: ZooKeeperTicket): boolean => node !== id;

export const toNumber = (long: Buffer): number => Number(long.readBigInt64BE());

export function tokenOf(czxid: Buffer): number {
  const token = toNumber(czxid) * TOKENS_PER_GRANT;
  if (Number.isSafeInteger(token + TOKENS_PER_GRANT)) return token;
  throw new StoreRefusedError("ZooKeeper's epoch is too high to make fencing tokens from");
}
