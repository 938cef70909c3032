/** Why replicas did not confirm a write, or nothing if they did. */
export type Shortfall = Error | undefined;

/**
 * One connection's `WAIT`s. Each covers all earlier writes and blocks the connection, so those
 * who ask while one is under way share the next. Otherwise a dead replica would build a backlog.
 */
export class ReplicaWaits {
  private current: Promise<Shortfall> | undefined;
  private next: Promise<Shortfall> | undefined;
  private nextNeeds = 0;

  constructor(private readonly send: (needed: number) => Promise<Shortfall>) {}

  confirm(needed: number): Promise<Shortfall> {
    if (!this.current) return this.start(needed);
    this.nextNeeds = Math.max(this.next ? this.nextNeeds : 0, needed);
    return (this.next ??= this.current.then(() => this.start(this.nextNeeds)));
  }

  private start(needed: number): Promise<Shortfall> {
    this.next = undefined;
    return (this.current = this.send(needed).then((shortfall) => {
      if (!this.next) this.current = undefined;
      return shortfall;
    }));
  }
}
