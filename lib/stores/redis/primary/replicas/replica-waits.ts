/**
 * One connection's `WAIT`s. Each covers all earlier writes and blocks the connection, so those
 * who ask while one is under way share the next. Otherwise a dead replica would build a backlog.
 */
export class ReplicaWaits {
  private current: Promise<number> | undefined;
  private next: Promise<number> | undefined;
  private nextNeeds = 0;

  constructor(private readonly send: (needed: number) => Promise<number>) {}

  /** Resolves with how many replicas have everything that was written before this call. */
  count(needed: number): Promise<number> {
    if (!this.current) return this.start(needed);
    this.nextNeeds = Math.max(this.next ? this.nextNeeds : 0, needed);
    const startNext = (): Promise<number> => this.start(this.nextNeeds);
    return (this.next ??= this.current.then(startNext, startNext));
  }

  private start(needed: number): Promise<number> {
    this.next = undefined;
    return (this.current = this.send(needed).finally(() => {
      if (!this.next) this.current = undefined;
    }));
  }
}
