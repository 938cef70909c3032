import type { Ticket } from '../../contract/index.js';
import { WAITER_LEASE } from '../common/waiter-lease.js';
import { EtcdRecord } from './etcd-record.js';
import { idOf, nameOf, queueRange, readTickets, valueOf } from './layout.js';
import { FOR_WAITER, type LeaseNeed } from './leases.js';
import { allShared, createdAt, createdUpTo, put } from './transactions.js';
import type { Outcome, Transactions } from './transactions.js';

/** The creation revision of a key that does not exist. */
const NEVER = '0';

const forHolder = ({ ttl }: Ticket): LeaseNeed => ({ kind: 'holder', life: ttl });

/** Joins with a holder's lease if only `leaving` is ahead, or only readers are ahead of a reader. */
export async function enterAtOnce(
  ticket: Ticket,
  etcd: Transactions,
  leaving?: EtcdRecord,
): Promise<EtcdRecord | undefined> {
  const name = nameOf(ticket.key, ticket.owner);
  const range = queueRange(ticket.key);
  const count = { request_range: { ...range, count_only: true } };
  const outcome = await etcd.write(ticket, {
    name,
    need: forHolder(ticket),
    // etcd compares before it writes anything, so it still sees a holder who leaves in this batch.
    build(lease, rank) {
      const write = put(name, valueOf(ticket, rank), lease);
      const besideReaders = {
        compare: [createdAt(name, NEVER), allShared(range)],
        success: [write],
      };
      return {
        compare: [createdUpTo(range, leaving?.stored.revision ?? NEVER)],
        success: [write, count],
        failure: ticket.limit === Infinity ? [{ request_txn: besideReaders }] : [],
      };
    },
  });
  const { succeeded, responses } = outcome;
  if (!succeeded && !responses[0]?.response_txn.succeeded) return undefined;
  const record = recordOf(ticket, name, outcome, etcd);
  record.isAdmitted = succeeded && responses[1]!.response_range.count === '1';
  return record;
}

export async function standInQueue(ticket: Ticket, etcd: Transactions): Promise<EtcdRecord> {
  const name = nameOf(ticket.key, ticket.owner);
  const need = ticket.ttl > WAITER_LEASE ? FOR_WAITER : forHolder(ticket);
  const outcome = await etcd.write(ticket, {
    name,
    need,
    build: (lease, rank) => ({
      compare: [createdAt(name, NEVER)],
      success: [put(name, valueOf(ticket, rank), lease)],
      failure: [{ request_range: { key: name } }],
    }),
  });
  if (outcome.succeeded) {
    const record = recordOf(ticket, name, outcome, etcd);
    if (need === FOR_WAITER) record.waitOn(outcome.lease);
    return record;
  }
  // An earlier claim, whose reply was lost, has written the record.
  const [stored] = readTickets(outcome.responses[0]!.response_range.kvs);
  if (stored!.isHandedOver) throw new Error('the ticket has been detached');
  const record = new EtcdRecord(ticket, stored!, etcd);
  return (await record.keep(false)) ? record : standInQueue(ticket, etcd);
}

function recordOf(ticket: Ticket, name: Buffer, outcome: Outcome, etcd: Transactions): EtcdRecord {
  const { revision, rank, sentAt } = outcome;
  const stored = {
    id: idOf(ticket.owner, revision),
    name,
    value: valueOf(ticket, rank),
    revision,
    rank,
  };
  return new EtcdRecord(ticket, stored, etcd, sentAt);
}
