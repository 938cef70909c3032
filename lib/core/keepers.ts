import type { Ticket } from '../contract/index.js';
import { Chain, type Link } from './chain.js';
import { ChurnMap } from './churn-map.js';

/** Whoever looks after a ticket now: its claim, then its lease. */
export interface Keeper extends Link<Keeper> {
  readonly ticket: Ticket;
  nudge(): void;
}

/** The keeper of every ticket that is still wanted. Few are ever looked up, so indexing waits. */
export class Keepers {
  private readonly unindexed = new Chain<Keeper>();
  private readonly byOwner = new ChurnMap<Keeper>();

  add(keeper: Keeper): void {
    this.unindexed.push(keeper);
  }

  remove(keeper: Keeper): void {
    if (!this.unindexed.remove(keeper)) this.byOwner.delete(keeper.ticket.owner);
  }

  find(owner: string): Keeper | undefined {
    for (let keeper; (keeper = this.unindexed.first); this.unindexed.remove(keeper)) {
      this.byOwner.set(keeper.ticket.owner, keeper);
    }
    return this.byOwner.get(owner);
  }

  all(): Keeper[] {
    return [...this.byOwner.values(), ...this.unindexed.toArray()];
  }
}
