import type { KeyRecord, StoreConnection, StoreContext, Ticket } from '../../contract/index.js';
import type { Entry, Snapshot } from '../ordered/entry.js';
import { OrderedConnection } from '../ordered/ordered-connection.js';
import type { QueueView } from '../ordered/queue-view.js';
import { Cluster } from './cluster.js';
import type { EtcdTarget } from './etcd-source.js';
import { idOf, nameOf, prefixRange, queueRange, readPlaces } from './layout.js';
import { toKeyRecord, tokenOf, valueOf, type EtcdPlace } from './layout.js';
import { batchSteps, createdAt, extend, put, remove } from './transactions.js';
import { Watches } from './watches.js';

const PAGE_SIZE = 1000;

interface EtcdEntry extends Entry {
  readonly name: Buffer;
  /** When the record was created. One that a late claim has created again is not this entry. */
  readonly revision: string;
  readonly rank: number;
  value: Buffer;
}

/** Keeps each ticket as one etcd key, on a lease, ordered by creation revision. */
export class EtcdConnection
  extends OrderedConnection<EtcdEntry, EtcdPlace>
  implements StoreConnection
{
  private readonly cluster: Cluster;
  private readonly watches: Watches;
  private readonly steps: ReturnType<typeof batchSteps>;

  constructor(target: EtcdTarget, context: StoreContext) {
    super(context);
    this.cluster = new Cluster(target, context.timeout, () => this.watches.reset());
    this.watches = new Watches(this.cluster);
    this.steps = batchSteps(this.cluster);
  }

  async inspect(key: string): Promise<KeyRecord | null> {
    return toKeyRecord(await this.queueOf(key));
  }

  async *list(keyPrefix: string): AsyncGenerator<KeyRecord[]> {
    const range = { ...prefixRange(keyPrefix), limit: PAGE_SIZE };
    for (;;) {
      const { kvs, more } = await this.cluster.call('range', range);
      const queues = new Map<string, EtcdPlace[]>();
      for (const place of readPlaces(kvs)) {
        if (!queues.get(place.key)?.push(place)) queues.set(place.key, [place]);
      }
      // The page may end inside a queue, which is then read whole and skipped.
      const cut = more ? readPlaces(kvs.slice(-1))[0]?.key : undefined;
      if (cut !== undefined) queues.set(cut, await this.queueOf(cut));
      yield [...queues.values()].flatMap((queue) => toKeyRecord(queue) ?? []);
      if (!more) return;
      range.key =
        cut === undefined
          ? Buffer.concat([kvs.at(-1)!.key, Buffer.of(0)])
          : queueRange(cut).range_end;
    }
  }

  async forceRelease(key: string, owner: string): Promise<boolean> {
    const record = await this.inspect(key);
    if (!record?.holders.some((holder) => holder.owner === owner)) return false;
    const success = [remove(nameOf(key, owner))];
    const { responses } = await this.cluster.call('txn', { success });
    this.context.nudge(owner);
    return responses[0]!.response_delete_range.deleted !== '0';
  }

  /** A read needs a quorum, as a claim does. */
  async ping(): Promise<void> {
    await this.queueOf(this.context.prefix);
  }

  async close(): Promise<void> {
    this.cluster.close();
  }

  async read({ ticket }: EtcdEntry): Promise<Snapshot<EtcdPlace>> {
    return { places: await this.queueOf(ticket.key) };
  }

  watch(view: QueueView<EtcdEntry, EtcdPlace>): void {
    this.watches.add(view);
  }

  protected override unwatch(view: QueueView<EtcdEntry, EtcdPlace>): void {
    this.watches.remove(view);
  }

  protected async join(ticket: Ticket, seemsFree: boolean): Promise<EtcdEntry> {
    const { key, owner, ttl } = ticket;
    const name = nameOf(key, owner);
    const count = seemsFree ? [{ request_range: { ...queueRange(key), count_only: true } }] : [];
    let value!: Buffer;
    const outcome = await this.steps.add(key, {
      name,
      life: ttl,
      build: (lease, rank) => ({
        compare: createdAt(name, '0'),
        success: [put(name, (value = valueOf(ticket, rank)), lease), ...count],
        failure: [{ request_range: { key: name } }],
      }),
    });
    const range = outcome.responses.at(-1)!.response_range;
    // An earlier claim, whose reply was lost, may have written the record.
    const { revision, rank } = outcome.succeeded ? outcome : readPlaces(range.kvs)[0]!;
    const entry: EtcdEntry = {
      ticket,
      name,
      value: outcome.succeeded ? value : valueOf(ticket, rank),
      revision,
      rank,
      id: idOf(owner, revision),
      fencingToken: tokenOf(revision, rank),
      sentAt: outcome.sentAt,
      validFor: ttl,
      admitted: outcome.succeeded && seemsFree && range.count === '1',
    };
    return outcome.succeeded || (await this.keep(entry, false)) ? entry : this.join(ticket, false);
  }

  protected async keep(entry: EtcdEntry, granting: boolean): Promise<boolean> {
    const { ticket, name, revision } = entry;
    if (granting) entry.value = valueOf(ticket, entry.rank);
    const { succeeded, sentAt } = await this.steps.add(ticket.key, {
      name,
      life: Math.max(ticket.ttl, granting ? ticket.holdAtLeast : 0),
      build: (lease) => ({
        compare: createdAt(name, revision),
        success: [extend(name, entry.value, lease)],
      }),
    });
    entry.sentAt = sentAt;
    return succeeded;
  }

  protected async leave(entry: EtcdEntry, keepFor: number): Promise<boolean> {
    const { ticket, name, value, revision } = entry;
    const { succeeded } = await this.steps.add(ticket.key, {
      name,
      life: keepFor,
      build: (lease) => ({
        compare: createdAt(name, revision),
        success: [keepFor > 0 ? put(name, value, lease) : remove(name)],
        failure: [remove(name)],
      }),
    });
    return succeeded;
  }

  protected erase({ key, owner }: Ticket): Promise<unknown> {
    const name = nameOf(key, owner);
    return this.steps.add(key, { name, life: 0, build: () => ({ success: [remove(name)] }) });
  }

  protected async describe({ about }: EtcdPlace): Promise<string> {
    return about;
  }

  private async queueOf(key: string): Promise<EtcdPlace[]> {
    return readPlaces((await this.cluster.call('range', queueRange(key))).kvs);
  }
}
