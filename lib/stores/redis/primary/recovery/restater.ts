import { OwnTicket } from '../../operations/own-tickets.js';
import { SHORTEST_ROLL_CALL } from './hold-off.js';
import { serves, type RecoveryHost } from './host.js';
import { toFact, type Hold, type HoldFact, type KeptHold } from './kept-holds.js';
import { findTickets, inGroups, MISSING, release, restate, RESTORED, verify } from './records.js';
import type { FoundTicket } from './records.js';
import type { RosterCopy } from './roster-copy.js';

/** So many facts are stored with one request. */
export const PAGE_SIZE = 250;
const RETRY_DELAY = 50;

/** Makes one primary's records agree with what this instance knows. */
export class Restater {
  /** Holds that were put back, until the instance's answer to the roll call has counted. */
  private readonly pending = new Set<Hold>();
  /** The same, until the roll call has closed. */
  private readonly restored = new Set<Hold>();
  private readonly untold = new Set<OwnTicket>();

  constructor(
    private readonly host: RecoveryHost,
    private readonly roster: RosterCopy,
  ) {}

  /** Whether a holder may still believe in a hold that the server does not have. */
  isTelling(now: number): boolean {
    for (const ticket of this.untold) {
      if (ticket.state === 'lost' && ticket.expiresAt > now) return true;
      this.untold.delete(ticket);
    }
    return false;
  }

  /** The holds that only this instance can restate. */
  ownHolds(): Hold[] {
    const { tickets, kept } = this.host.instance;
    return [...tickets.all(), ...kept.unlisted.values()].filter(
      (hold) => this.stands(hold) && serves(this.host, hold.key),
    );
  }

  /** The listed and the ended holds that the roster lacks, in random order. */
  unstored(): HoldFact[] {
    const { kept } = this.host.instance;
    kept.prune(performance.now());
    return [...kept.ended.values(), ...kept.listed.values()]
      .filter(({ key, storedIn }) => storedIn !== this.roster.epoch && serves(this.host, key))
      .map((fact) => ({ fact, place: Math.random() }))
      .toSorted((one, other) => one.place - other.place)
      .map(({ fact }) => fact);
  }

  /** Puts back what the server lacks. A hold is lost if someone later has its key. */
  async restate(holds: Hold[], lastTryAt = performance.now() + SHORTEST_ROLL_CALL): Promise<void> {
    let refused = await this.findMissing(holds, (hold) => this.restateOne(hold));
    // On a Cluster, a claim that met the loss first has the key for a moment, until it is undone.
    while (refused.length > 0 && performance.now() < lastTryAt) {
      await new Promise((resolve) => setTimeout(resolve, RETRY_DELAY));
      refused = await this.findMissing(refused, (hold) => this.restateOne(hold));
    }
    for (const hold of refused) this.lose(hold);
  }

  /** Loses what the server lacks. */
  async verify(holds: Hold[]): Promise<void> {
    for (const hold of await this.findMissing(holds, (one) => verify(this.host, one)))
      this.lose(hold);
  }

  /**
   * Gives the roster back its listed and ended holds, and makes the records agree. Every instance
   * starts at another place and skips what is there by then, so they share the work.
   */
  async relay(): Promise<void> {
    const { roster } = this;
    const lastTryAt = performance.now() + SHORTEST_ROLL_CALL;
    let facts = this.unstored();
    while ((facts = facts.filter(({ storedIn }) => storedIn !== roster.epoch)).length > 0) {
      const page = facts.splice(0, PAGE_SIZE);
      const endings = page.filter((fact) => 'isEnded' in fact);
      const holds = page.filter((fact): fact is KeptHold => !('isEnded' in fact));
      const onlyIfOpen = !roster.isClosed;
      await (onlyIfOpen ? this.restate(holds, lastTryAt) : this.verify(holds));
      const standing = [...endings, ...holds.filter((hold) => this.stands(hold))];
      const stored = standing.map((fact) => toFact(fact, performance.now()));
      const { isDone } = await roster.change({ facts: stored, onlyIfOpen, isQuiet: true });
      if (isDone) await inGroups(endings, async (ending) => this.release(ending));
      else this.undo(holds);
      if (!isDone) facts.push(...page);
    }
  }

  /** Releases the tickets that a snapshot or a replica has brought back. */
  async sweep(): Promise<void> {
    const { host, roster } = this;
    const { context, layout } = host.instance;
    const others = [...roster.fleet.outdated];
    const slots = others.length > 0 ? layout.slots() : layout.usedSlots();
    const found: FoundTicket[][] = [];
    await inGroups(
      slots.filter((slot) => host.servesSlot(slot)),
      async (slot) => found.push(await findTickets(host, slot, [context.instanceId, ...others])),
    );
    // One of the others may have become active again, and restated what was found.
    if (others.length > 0) await roster.change({});
    for (const ticket of found.flat()) if (this.isStale(ticket)) this.release(ticket);
    roster.fleet.outdated.clear();
  }

  /** The answer to the roll call was in time, so nothing had been granted since the loss. */
  accept(): void {
    this.pending.clear();
  }

  /** These were put back too late: someone may have held their keys in between. */
  undo(holds: Hold[] = [...this.pending]): void {
    for (const hold of holds) {
      // Another instance may have been in time with it.
      const listing = this.host.instance.kept.listed.get(hold.owner);
      if (this.pending.delete(hold) && listing?.storedIn !== this.roster.epoch) this.revoke(hold);
    }
  }

  /** Ends a hold that the server has, but should not. */
  revoke(hold: Hold): void {
    if (!this.stands(hold)) return;
    this.lose(hold);
    this.release(hold);
  }

  /** Takes back what this instance has restated just before it heard that the hold had ended. */
  releaseEnded(): void {
    for (const hold of this.restored) {
      if (!this.host.instance.kept.ended.has(hold.owner)) continue;
      this.restored.delete(hold);
      this.release(hold);
    }
    if (this.roster.isClosed) this.restored.clear();
  }

  release({ key, owner }: { key: string; owner: string }): ReturnType<typeof release> {
    return release(this.host, key, owner);
  }

  private stands(hold: Hold): boolean {
    const now = performance.now();
    const { kept } = this.host.instance;
    if (hold instanceof OwnTicket) return hold.holdsAt(now) && !kept.ended.has(hold.owner);
    return hold.expiresAt > now && kept.find(hold.owner) !== undefined;
  }

  private isStale({ owner, hold }: FoundTicket): boolean {
    const { context, tickets, kept } = this.host.instance;
    if (kept.find(owner)) return false;
    if (owner.startsWith(context.instanceId)) return !tickets.find(owner)?.mayBeStored(!!hold);
    const instanceId = owner.slice(0, context.instanceId.length);
    return this.roster.fleet.presenceOf(instanceId)?.body.lease === 0;
  }

  private lose(hold: Hold): void {
    const { context, kept } = this.host.instance;
    kept.forget(hold.owner);
    if (!(hold instanceof OwnTicket)) return;
    hold.lose();
    this.untold.add(hold);
    context.nudge(hold.owner);
  }

  private async findMissing(holds: Hold[], ask: (hold: Hold) => Promise<number>): Promise<Hold[]> {
    const missing: Hold[] = [];
    await inGroups(holds, async (hold) => {
      if (this.stands(hold) && (await ask(hold)) === MISSING) missing.push(hold);
    });
    return missing;
  }

  private async restateOne(hold: Hold): Promise<number> {
    // If no answer comes, it may have been put back all the same.
    const wasPending = this.pending.has(hold);
    this.pending.add(hold);
    this.restored.add(hold);
    const answer = await restate(this.host, hold);
    if (answer !== RESTORED && !wasPending) this.pending.delete(hold);
    return answer;
  }
}
