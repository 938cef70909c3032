import { admits, type Granted, type Ticket } from '../../contract/index.js';

/** A ticket's place in a queue. */
export interface Place {
  readonly ticket: Ticket;
  readonly nudge: () => void;
  expiresAt: number;
  expiry?: NodeJS.Timeout;
  /** Set once the ticket's own claim has been granted. */
  hold?: Pick<Granted, 'fencingToken'> & { readonly acquiredAt: number };
}

/** One key's tickets by owner: those that the admission rule lets in, then the rest in order. */
export class KeyQueue {
  readonly admitted = new Map<string, Place>();
  readonly waiting = new Map<string, Place>();
  private readonly admittedByLimit = new Map<number, number>();

  get isEmpty(): boolean {
    return this.admitted.size === 0;
  }

  find(owner: string): Place | undefined {
    return this.admitted.get(owner) ?? this.waiting.get(owner);
  }

  add(place: Place): void {
    if (this.waiting.size > 0 || !this.admit(place)) this.waiting.set(place.ticket.owner, place);
  }

  remove({ ticket: { owner, limit } }: Place): void {
    if (this.admitted.delete(owner)) this.countAdmitted(limit, -1);
    else this.waiting.delete(owner);
    for (const place of this.waiting.values()) {
      if (!this.admit(place)) break;
      this.waiting.delete(place.ticket.owner);
      queueMicrotask(place.nudge);
    }
  }

  private admit(place: Place): boolean {
    const { owner, limit } = place.ticket;
    if (!admits(this.admitted.size, Math.min(limit, ...this.admittedByLimit.keys()))) return false;
    this.admitted.set(owner, place);
    this.countAdmitted(limit, 1);
    return true;
  }

  private countAdmitted(limit: number, change: number): void {
    const count = (this.admittedByLimit.get(limit) ?? 0) + change;
    if (count === 0) this.admittedByLimit.delete(limit);
    else this.admittedByLimit.set(limit, count);
  }
}
