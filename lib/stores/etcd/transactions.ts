import type { ICompare, IRangeRequest, IRangeResponse, IRequestOp } from 'etcd3';
import type { ITxnRequest, ITxnResponse } from 'etcd3';
import { Batcher } from '../ordered/batcher.js';
import type { Cluster } from './cluster.js';
import { leaseIsGone, wasTurnedDown } from './etcd-errors.js';
import { ORDINARY_VALUES_FROM, type Range } from './layout.js';
import { Leases, type LeaseNeed } from './leases.js';

/** etcd allows 128 operations by default, counting the longest branch of each nested level. */
const BATCH_SIZE = 100;

/** One ticket's transaction, to be nested in a batch. */
interface Step {
  /** The record that it writes. */
  readonly name: Buffer;
  readonly need?: LeaseNeed;
  build(lease: bigint, rank: number): ITxnRequest;
}

/** What a step did. */
export interface Outcome extends Pick<ITxnResponse, 'succeeded' | 'responses'> {
  readonly lease: bigint;
  readonly revision: string;
  /** Its position in the transaction. */
  readonly rank: number;
  readonly sentAt: number;
}

export const createdAt = (key: Buffer, revision: string): ICompare => ({
  key,
  target: 'Create',
  result: 'Equal',
  create_revision: revision,
});

/** No key in the range was created after this revision. */
export const createdUpTo = (range: Range, revision: string): ICompare => ({
  ...range,
  target: 'Create',
  result: 'Less',
  create_revision: Number(revision) + 1,
});

/** A shared ticket's value starts with "Infinity", and any other's with a digit. */
export const allShared = (range: Range): ICompare => ({
  ...range,
  target: 'Value',
  result: 'Greater',
  value: Buffer.from('I'),
});

export const hasValue = (key: Buffer, value: Buffer): ICompare => ({
  key,
  target: 'Value',
  result: 'Equal',
  value,
});

/** The record is there, and was never handed over. Only then does its value sort after "1". */
export const hasFirstOwner = (key: Buffer): ICompare => ({
  key,
  target: 'Value',
  result: 'Greater',
  value: ORDINARY_VALUES_FROM,
});

export const put = (key: Buffer, value: Buffer, lease: bigint): IRequestOp => ({
  request_put: { key, value, lease: String(lease) },
});

export const remove = (key: Buffer): IRequestOp => ({ request_delete_range: { key } });

/** A renewal that lands late, or that follows `holdAtLeast`, must not shorten the lease. */
export const extend = (key: Buffer, value: Buffer, lease: bigint): IRequestOp => ({
  request_txn: {
    compare: [{ key, target: 'Lease', result: 'Less', lease: String(lease + 1n) }],
    success: [put(key, value, lease)],
  },
});

/**
 * Sends the writes and the reads of one tick as few requests. Each transaction is one write to
 * etcd's log, and a gRPC call costs this process far more than a read in it.
 */
export class Transactions {
  readonly leases: Leases;
  private readonly writes = new Batcher<Step, Outcome>({
    size: BATCH_SIZE,
    wasTurnedDown,
    send: (steps) =>
      this.commit(steps).catch((error: unknown) => {
        if (!leaseIsGone(error)) throw error;
        this.leases.forget();
        return this.commit(steps);
      }),
  });
  private readonly reads = new Batcher<IRangeRequest, IRangeResponse>({
    size: BATCH_SIZE,
    wasTurnedDown,
    send: (ranges) => this.readAll(ranges),
  });

  constructor(readonly cluster: Cluster) {
    this.leases = new Leases(cluster);
  }

  write(ticket: { key: string; about: string }, step: Step): Promise<Outcome> {
    return this.writes.add(ticket, step);
  }

  read(key: string, range: IRangeRequest): Promise<IRangeResponse> {
    return this.reads.add({ key }, range);
  }

  private async commit(steps: Step[]): Promise<Outcome[]> {
    const sentAt = performance.now();
    const leases = await Promise.all(
      steps.map(async ({ need }) => (need ? this.leases.get(need) : 0n)),
    );
    const success = steps.map((step, rank) => ({ request_txn: step.build(leases[rank]!, rank) }));
    // This branch never runs. It has etcd apply the user's permissions to each record, which
    // some versions do only for operations that are not nested.
    const failure = steps.map(({ name }) => ({
      request_delete_range: { key: name, prev_kv: true },
    }));
    const { header, responses } = await this.cluster.call('txn', { success, failure });
    return responses.map(({ response_txn: outcome }, rank) => ({
      ...outcome,
      lease: leases[rank]!,
      revision: header.revision,
      rank,
      sentAt,
    }));
  }

  private async readAll(ranges: IRangeRequest[]): Promise<IRangeResponse[]> {
    if (ranges.length === 1) return [await this.cluster.call('range', ranges[0]!)];
    const success = ranges.map((range) => ({ request_range: range }));
    const { responses } = await this.cluster.call('txn', { success });
    return responses.map((response) => response.response_range);
  }
}
