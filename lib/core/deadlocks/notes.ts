// An instance tells the others of a wait by holding a shared lock, whose `about` is that wait as
// JSON. So no store needs to know of deadlocks, and a dead instance's notes expire with its locks.
import type { KeyRecord } from '../../contract/index.js';
import type { Bidder } from '../tickets/bid.js';
import type { Gateway } from '../tickets/gateway.js';
import { ID_LENGTH } from '../tickets/random-id.js';
import { Ticket } from '../tickets/ticket.js';
import type { Wait } from './circles.js';

const NOTES = '\0waits:';

/** A wait with more is written as several notes, so that each stays under 8 KB. */
const HOLDS_IN_A_NOTE = 40;

/** The key under which the instance that has this owner keeps its notes. */
export const notesKeyOf = (owner: string): string => NOTES + owner.slice(0, ID_LENGTH);

export const isNoteKey = (key: string): boolean =>
  key.length === NOTES.length + ID_LENGTH && key.startsWith(NOTES);

/** One wait as the store has it. */
export class Note {
  private text = '';
  private tickets: Ticket[] = [];

  constructor(
    private readonly gateway: Gateway,
    private readonly ttl: number,
  ) {}

  get size(): number {
    return this.tickets.length;
  }

  /** Does nothing if the store already has just this. */
  write(wait: Wait): void {
    const { gateway, ttl } = this;
    const text = JSON.stringify(wait);
    const isIntact = this.tickets.every(({ state }) => state !== 'left' && state !== 'abandoned');
    if (text === this.text && isIntact) return;
    const outdated = this.tickets;
    const holds = Object.entries(wait.holds);
    this.text = text;
    this.tickets = [];
    while (holds.length > 0) {
      const part = { ...wait, holds: Object.fromEntries(holds.splice(-HOLDS_IN_A_NOTE)) };
      const bidder: Bidder = { about: JSON.stringify(part), granted() {}, missed() {} };
      const terms = { limit: Infinity, ttl, holdAtLeast: 0 };
      const ticket = new Ticket(
        gateway,
        notesKeyOf(gateway.instanceId),
        terms,
        gateway.clock.now(),
      );
      this.tickets.push(ticket);
      ticket.claim(bidder, false);
    }
    for (const ticket of outdated) ticket.cancel();
  }

  erase(): void {
    this.text = '';
    for (const ticket of this.tickets.splice(0)) ticket.cancel();
  }
}

export function readNotes(record: KeyRecord | null): Wait[] {
  return (record?.holders ?? []).flatMap(({ about }) => {
    try {
      const wait = JSON.parse(about!) as Wait;
      const isWait = [wait.id, wait.key].every((text) => typeof text === 'string') && wait.holds;
      return isWait ? wait : [];
    } catch {
      // Anyone can take any key.
      return [];
    }
  });
}
