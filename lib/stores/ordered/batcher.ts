/** Enough for the server to work on one batch while this process fills the next. */
const LANES = 4;

/** How a store sends several operations as one request that is applied whole or not at all. */
export interface BatchSender<Operation, Result> {
  readonly size: number;
  /** Answers in the same order. */
  send(operations: Operation[]): Promise<Result[]>;
  /** Whether the server turned the request down, which any one of its operations may cause. */
  wasTurnedDown(error: unknown): boolean;
}

interface Job<Operation, Result> {
  readonly operation: Operation;
  resolve(result: Result): void;
  reject(error: unknown): void;
}

/** Gathers operations into few requests. Those for one key reach the server in order. */
export class Batcher<Operation, Result> {
  /** A lane exists while it is busy, and has one request under way. */
  private readonly lanes = new Map<number, Job<Operation, Result>[]>();

  constructor(private readonly sender: BatchSender<Operation, Result>) {}

  add(key: string, operation: Operation): Promise<Result> {
    let hash = 0;
    for (let at = 0; at < key.length; at++) hash += key.charCodeAt(at);
    const lane = hash % LANES;
    return new Promise((resolve, reject) => {
      const job = { operation, resolve, reject };
      const jobs = this.lanes.get(lane);
      if (jobs) return void jobs.push(job);
      this.lanes.set(lane, [job]);
      void this.drain(lane);
    });
  }

  private async drain(lane: number): Promise<void> {
    const jobs = this.lanes.get(lane)!;
    do {
      // Lets the callers that the last answers woke join in.
      await new Promise((resolve) => process.nextTick(resolve));
      const batch = jobs.splice(0, this.sender.size);
      if (batch.length === 0) break;
      await this.run(batch).catch((error: unknown) => {
        // Behind a server that does not answer, a backlog would only grow.
        for (const job of [...batch, ...jobs.splice(0)]) job.reject(error);
      });
    } while (jobs.length > 0);
    this.lanes.delete(lane);
  }

  private async run(batch: Job<Operation, Result>[]): Promise<void> {
    try {
      const results = await this.sender.send(batch.map((job) => job.operation));
      batch.forEach((job, index) => job.resolve(results[index]!));
    } catch (error) {
      if (!this.sender.wasTurnedDown(error)) throw error;
      if (batch.length === 1) return batch[0]!.reject(error);
      await Promise.all(batch.map((job) => this.run([job]).catch((alone) => job.reject(alone))));
    }
  }
}
