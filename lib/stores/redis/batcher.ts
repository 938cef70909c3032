import type { Answer } from '../../contract/index.js';
import { Batch, type BatchOwner, type Operation, type Terms } from './batch.js';
import type { Topology } from './topology.js';

/** Small enough that Redis works on one batch while this process fills the next. */
const BATCH_SIZE = 64;
const PRUNE_EVERY = 100;

/** Gathers the operations of one tick into few script calls. */
export class Batcher implements BatchOwner {
  greatestToken = 0;
  private readonly filling = new Map<number, Batch>();
  private inFlight = 0;
  private flushDue = false;
  private prunedAt = 0;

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
    if (batch.entries.length === BATCH_SIZE) this.send(slot, batch);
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

  batchEnded(): void {
    this.inFlight--;
  }

  private readonly flush = (): void => {
    this.flushDue = false;
    for (const [slot, batch] of this.filling) this.send(slot, batch);
  };

  private send(slot: number, batch: Batch): void {
    this.filling.delete(slot);
    const now = performance.now();
    if (now - this.prunedAt > PRUNE_EVERY) {
      this.prunedAt = now;
      batch.addPruning();
    }
    this.inFlight++;
    this.topology.run(slot, batch);
  }
}
