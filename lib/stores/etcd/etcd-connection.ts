import type { IKeyValue, ITxnRequest } from 'etcd3';
import { countHolders } from '../../contract/index.js';
import type { KeyRecord, Safeguard, StoreContext, Ticket } from '../../contract/index.js';
import type { Backend } from '../ordered/local-ticket.js';
import { OrderedConnection } from '../ordered/ordered-connection.js';
import type { JoinHints, QueueView } from '../ordered/queue-view.js';
import type { Snapshot } from '../ordered/records.js';
import { Cluster } from './cluster.js';
import { wasCompacted } from './etcd-errors.js';
import { EtcdRecord, ResumedRecord } from './etcd-record.js';
import type { EtcdTarget } from './etcd-source.js';
import { enterAtOnce, standInQueue } from './joining.js';
import { isOverdue, nameOf, prefixRange, queueRange, readTickets } from './layout.js';
import { toKeyRecord, type EtcdTicket } from './layout.js';
import { hasFirstOwner, hasValue, put, remove, Transactions } from './transactions.js';
import { Watches } from './watches.js';

const PAGE_SIZE = 1000;
/** More than one transaction creates, because their order shows only in their values. */
const OLDEST = { sort_target: 'Create', sort_order: 'Ascend', limit: 128 } as const;

type View = QueueView<EtcdRecord, EtcdTicket>;

/** Keeps each ticket as one etcd key, on a lease, ordered by creation revision. */
export class EtcdConnection extends OrderedConnection<EtcdRecord, EtcdTicket> {
  protected readonly backend: Backend<EtcdRecord, EtcdTicket> = this;
  private readonly cluster: Cluster;
  private readonly etcd: Transactions;
  private readonly watches: Watches;

  constructor(target: EtcdTarget, context: StoreContext) {
    super(context);
    this.cluster = new Cluster(target, context.timeout, () => this.watches.reset());
    this.etcd = new Transactions(this.cluster);
    this.watches = new Watches(this.cluster);
  }

  async join(ticket: Ticket, hints: JoinHints<EtcdRecord>): Promise<EtcdRecord> {
    const mayEnter = hints.seemsFree || hints.onlyReaders;
    const record = mayEnter ? await enterAtOnce(ticket, this.etcd, hints.lastToLeave) : undefined;
    return record ?? standInQueue(ticket, this.etcd);
  }

  async read(record: EtcdRecord): Promise<Snapshot<EtcdTicket>> {
    const tickets: EtcdTicket[] = [];
    let changesIn = Infinity;
    for (const queued of await this.queueOf(record.ticket.key)) {
      if (isOverdue(queued, this.cluster.term)) {
        if (await this.removeIfSame(queued)) continue;
        // Another reader has removed it first, or it has been resumed.
        return this.read(record);
      }
      const timeLeft = queued.expiresAt - Date.now();
      if (queued.keptMark !== undefined && timeLeft > 0) changesIn = Math.min(changesIn, timeLeft);
      tickets.push(queued);
    }
    return { tickets, changesIn };
  }

  watch(view: View): void {
    this.watches.add(view);
  }

  unwatch(view: View): void {
    this.watches.remove(view);
  }

  async describe({ about }: EtcdTicket): Promise<string> {
    return about;
  }

  async findDetached(keeper: string, ticket: Ticket): Promise<EtcdRecord | undefined> {
    const [head] = await this.queueOf(ticket.key);
    if (!head?.isHandedOver || head.owner !== keeper) return undefined;
    return isOverdue(head, this.cluster.term)
      ? undefined
      : new ResumedRecord(ticket, head, this.etcd);
  }

  async removeOwned(key: string, owner: string, holdersOnly: boolean): Promise<boolean> {
    const queue = await this.queueOf(key);
    const position = queue.findIndex((ticket) => ticket.owner === owner);
    const holds = position < countHolders(queue);
    if (position < 0 || (holdersOnly && !holds)) return false;
    const found = queue[position]!;
    // The record may have been handed over since it was read.
    const isSame = found.isHandedOver ? undefined : hasFirstOwner(found.name);
    return (await this.removeIfSame(found, isSame)) && holds;
  }

  /** A long queue is read only as far as its holders. */
  async inspect(key: string): Promise<KeyRecord | null> {
    const { kvs, more, count } = await this.etcd.read(key, { ...queueRange(key), ...OLDEST });
    if (!more) return this.recordsOf(kvs)[0] ?? null;
    const front = kvs.filter((record) => record.create_revision !== kvs.at(-1)!.create_revision);
    const [record] = this.recordsOf(front);
    if (record?.waiting)
      return { ...record, waiting: record.waiting + Number(count) - front.length };
    return this.recordsOf((await this.etcd.read(key, queueRange(key))).kvs)[0] ?? null;
  }

  async *list(keyPrefix: string): AsyncGenerator<KeyRecord[]> {
    const range = { ...prefixRange(keyPrefix), limit: PAGE_SIZE };
    for (;;) {
      const { kvs, more } = await this.cluster.call('range', range);
      if (!more) return yield this.recordsOf(kvs);
      // The page may end inside a queue. That queue is read alone, and the next page starts after it.
      const cutKey = readTickets(kvs.slice(-1))[0]?.key;
      const records = this.recordsOf(kvs).filter(({ key }) => key !== cutKey);
      const last = cutKey === undefined ? null : await this.inspect(cutKey);
      yield last ? [...records, last] : records;
      range.key =
        cutKey === undefined
          ? Buffer.concat([kvs.at(-1)!.key, Buffer.of(0)])
          : queueRange(cutKey).range_end;
    }
  }

  /**
   * The write is in a branch that never runs, so it adds nothing to etcd's history. Yet it needs a
   * quorum, free space and the permission to write, as a claim does.
   */
  async ping(): Promise<void> {
    const write = put(nameOf(this.context.prefix, ''), Buffer.of(), 0n);
    await this.cluster.call('txn', { failure: [write] });
  }

  /** etcd does not tell its settings, but only a compaction makes its first revision unreadable. */
  async safeguards(): Promise<Safeguard[]> {
    const key = nameOf(this.context.prefix, '');
    const on = await this.cluster.call('range', { key, revision: 1 }).then(
      () => false,
      (error: unknown) => wasCompacted(error) || Promise.reject(error),
    );
    const detail = on
      ? "etcd's history has been compacted at least once."
      : "etcd's history has never been compacted, and every lock adds to it until etcd is full. " +
        'Start etcd with --auto-compaction-retention=1h. If it has that flag, look again in an hour.';
    return [{ name: 'compaction', on, detail }];
  }

  async close(): Promise<void> {
    this.etcd.leases.close();
    this.cluster.close();
  }

  private async queueOf(key: string): Promise<EtcdTicket[]> {
    return readTickets((await this.etcd.read(key, queueRange(key))).kvs);
  }

  private recordsOf(records: readonly IKeyValue[]): KeyRecord[] {
    const queues = new Map<string, EtcdTicket[]>();
    for (const ticket of readTickets(records)) {
      if (isOverdue(ticket, this.cluster.term)) continue;
      if (!queues.get(ticket.key)?.push(ticket)) queues.set(ticket.key, [ticket]);
    }
    return Array.from(queues.values(), toKeyRecord);
  }

  private async removeIfSame(
    ticket: EtcdTicket,
    isSame = hasValue(ticket.name, ticket.value),
  ): Promise<boolean> {
    const { name } = ticket;
    const build = (): ITxnRequest => ({ compare: [isSame], success: [remove(name)] });
    return (await this.etcd.write(ticket, { name, build })).succeeded;
  }
}
