import { BatchQueue, type Job } from '../common/batch-queue.js';

/** Enough for the server to work on one batch while this process fills the next. */
const QUEUES = 4;
/** Of keys and `about`s in one transaction. Encoded and repeated, they stay within a megabyte. */
const MOST_CHARACTERS = 64_000;

interface SizedJob<Step, Result> extends Job<Step, Result> {
  readonly characters: number;
}

/** How a store sends several steps as one transaction, which is applied whole or not at all. */
export interface TransactionSender<Step, Result> {
  /** The most steps in one transaction. */
  readonly size: number;
  /** Answers in the same order. */
  send(steps: Step[]): Promise<Result[]>;
  /** Whether the server turned the transaction down, which any one of its steps may cause. */
  wasTurnedDown(error: unknown): boolean;
}

/** Gathers steps into few transactions. Those for one key reach the server in order. */
export class Batcher<Step, Result> {
  private readonly queues: BatchQueue<SizedJob<Step, Result>>[];

  constructor(private readonly sender: TransactionSender<Step, Result>) {
    this.queues = Array.from(
      { length: QUEUES },
      () =>
        new BatchQueue<SizedJob<Step, Result>>({
          take: (waiting) => waiting.splice(0, this.countFitting(waiting)),
          send: (batch) => this.send(batch),
        }),
    );
  }

  add({ key, about = '' }: { key: string; about?: string }, step: Step): Promise<Result> {
    let hash = 0;
    for (let at = 0; at < key.length; at++) hash += key.charCodeAt(at);
    const characters = key.length + about.length;
    return new Promise((resolve, reject) => {
      this.queues[hash % QUEUES]!.add({ request: step, characters, resolve, reject });
    });
  }

  private countFitting(waiting: readonly SizedJob<Step, Result>[]): number {
    let [count, characters] = [0, 0];
    while (count < Math.min(waiting.length, this.sender.size) && characters < MOST_CHARACTERS) {
      characters += waiting[count++]!.characters;
    }
    return count;
  }

  private async send(batch: Job<Step, Result>[]): Promise<void> {
    try {
      const results = await this.sender.send(batch.map((job) => job.request));
      batch.forEach((job, index) => job.resolve(results[index]!));
    } catch (error) {
      if (!this.sender.wasTurnedDown(error)) throw error;
      if (batch.length === 1) return batch[0]!.reject(error);
      // Each step is sent again alone, so that only those at fault fail.
      await Promise.all(batch.map((job) => this.send([job]).catch((alone) => job.reject(alone))));
    }
  }
}
