import type { Answer } from '../../contract/index.js';
import { Batch, type BatchOwner, type Operation, type Terms } from './batch.js';
import type { Topology } from './topology.js';

/** A smaller batch is not worth a write of its own, and a larger one holds Redis for too long. */
const BATCH_SIZE = { least: 32, most: 128 };
/** How often, in milliseconds, the store is pruned and the size of batches is chosen. */
const REVIEW_EVERY = 100;

/** Gathers the operations of one tick into few script calls. */
export class Batcher implements BatchOwner {
  greatestToken = 0;
  private readonly filling = new Map<number, Batch>();
  /** Operations that await their answers: now, and at most since the last review. */
  private inFlight = 0;
  private mostInFlight = 0;
  private batchSize = BATCH_SIZE.least;
  private flushDue = false;
  private reviewedAt = 0;

  constructor(
    private readonly topology: Topology,
    private readonly prefix: string,
  ) {}

  add<T>(
    slot: number,
    operation: Operation<T>,
    key: string | undefined,
    value: string,
    terms?: Terms,
  ): Answer<T> {
    const batch = this.batchFor(slot);
    const answer = batch.add(operation, key, value, terms);
    if (batch.entries.length >= this.batchSize) this.send(slot, batch);
    return answer;
  }

  /** Makes sure that the script runs soon in a slot, to prune it and record a restart. */
  batchFor(slot: number): Batch {
    let batch = this.filling.get(slot);
    if (batch) return batch;
    this.filling.set(
      slot,
      (batch = new Batch(this, `${this.prefix}\0${this.topology.tagOf(slot)}`)),
    );
    if (this.flushDue) return batch;
    // When idle, latency matters most. When busy, other sockets' callers can join the batch.
    if (this.inFlight === 0) process.nextTick(this.flush);
    else setImmediate(this.flush);
    this.flushDue = true;
    return batch;
  }

  batchEnded(batch: Batch): void {
    this.inFlight -= batch.entries.length;
  }

  private readonly flush = (): void => {
    this.flushDue = false;
    for (const [slot, batch] of this.filling) this.send(slot, batch);
  };

  private send(slot: number, batch: Batch): void {
    this.filling.delete(slot);
    this.inFlight += batch.entries.length;
    this.mostInFlight = Math.max(this.mostInFlight, this.inFlight);
    const now = performance.now();
    if (now - this.reviewedAt > REVIEW_EVERY) {
      this.reviewedAt = now;
      batch.addPruning();
      // Redis works on one half of the load while this process prepares the other.
      const half = Math.ceil(this.mostInFlight / 2);
      this.batchSize = Math.min(Math.max(half, BATCH_SIZE.least), BATCH_SIZE.most);
      this.mostInFlight = 0;
    }
    this.topology.run(slot, batch);
  }
}
