import { AsyncResource } from 'node:async_hooks';
import { deferred, type Deferred } from '../../../../timing/deferred.js';
import { serves, type RecoveryHost } from './host.js';
import { MOST_LISTED, SHORTEST_LISTED, toFact, type Hold } from './kept-holds.js';
import { PAGE_SIZE } from './restater.js';
import type { RollCall } from './roll-call.js';
import type { RosterCopy } from './roster-copy.js';
import { list, strikeOff } from './strike-off.js';

const STAMP_INTERVAL = 1000;
/** An idle instance watches the stamps itself once no active one has done so for this long. */
const UNWATCHED_AFTER = 4000;

export interface UpkeepListener {
  /** Whether the latest roll call has been answered on this connection. */
  isCurrent(): boolean;
  /** The roster should be read, and checked for a loss. */
  read(): void;
}

/** Keeps one primary's roster true between roll calls: stamps, lists and strikes off. */
export class Upkeep {
  /** When an active instance last showed that it watches the stamps. */
  watchedAt = performance.now();
  /** Slots have moved, so this primary's roster may lack facts about its keys. */
  hasNewSlots = false;
  private timer: NodeJS.Timeout | undefined;
  private readonly running = new Set<string>();
  private mustStoreAgain = false;
  private signedOff: Deferred<void> | undefined;
  private isStopped = false;

  constructor(
    private readonly host: RecoveryHost,
    private readonly roster: RosterCopy,
    private readonly rollCall: RollCall,
    private readonly listener: UpkeepListener,
  ) {
    host.instance.activity.listeners.add(this.soon);
    host.instance.kept.listeners.add(this.soon);
  }

  /** Has the next round take place, unless one is due anyway. Rounds go on while they have work. */
  wake(): void {
    if (!this.isStopped) this.timer ??= setTimeout(() => this.round(), STAMP_INTERVAL);
  }

  /** Tells the roster what it should know of this instance and its holds. */
  store(): void {
    this.mustStoreAgain = true;
    this.run('store', async () => {
      while (this.mustStoreAgain && this.listener.isCurrent()) await this.storeOnce();
    });
  }

  /** Leaves a list of what this instance holds. Resolves once that is stored, if there is need. */
  signOff(): Promise<void> | undefined {
    const { tickets, kept } = this.host.instance;
    const now = performance.now();
    kept.endReleased();
    // Work that is left running still believes in its lease.
    for (const ticket of tickets.all())
      if (ticket.holdsAt(now) && !ticket.isLeaving) kept.keep(ticket, ticket.expiresAt);
    if (!this.rollCall.announcer.isOnRoster && kept.unsent.size === 0) return undefined;
    this.signedOff = deferred();
    this.store();
    return this.signedOff.promise;
  }

  stop(): void {
    this.isStopped = true;
    clearTimeout(this.timer);
    this.host.instance.activity.listeners.delete(this.soon);
    this.host.instance.kept.listeners.delete(this.soon);
  }

  /** A caller may be the cause, and the rounds that follow are none of its business. */
  private readonly soon: () => void = AsyncResource.bind(() => {
    this.wake();
    // Later, so that the primary that a lease is for announces it in that lease's own write.
    queueMicrotask(() => this.store());
  });

  private round(): void {
    const { activity, kept, context } = this.host.instance;
    const { announcer } = this.rollCall;
    const now = performance.now();
    this.timer = undefined;
    activity.review(now);
    announcer.noticeNextLease();
    kept.endReleased();
    const isActive = activity.lease > 0;
    const own = this.roster.fleet.presenceOf(context.instanceId);
    const hasPeers = this.roster.fleet
      .presences(now)
      .some((one) => one !== own && one.body.isActive);
    if (isActive || hasPeers || announcer.isOnRoster || kept.unsent.size > 0) this.wake();
    if (isActive || (hasPeers && now > this.watchedAt + UNWATCHED_AFTER))
      this.run('stamp', () => this.stampAndWatch());
    this.run('list', () => this.listKept(now + SHORTEST_LISTED));
    this.store();
  }

  private async stampAndWatch(): Promise<void> {
    const { host, roster } = this;
    const { stale, staleBefore } = await this.rollCall.announcer.stamp({ watches: true });
    if (!roster.isClosed) this.listener.read();
    if (stale?.length) this.run('strike', () => strikeOff(host, roster, stale, staleBefore!));
  }

  private async listKept(endingAfter: number): Promise<void> {
    const { host, roster } = this;
    const { kept } = host.instance;
    const { restater } = this.rollCall;
    const isHere = ({ key }: Hold): boolean => serves(host, key);
    if (roster.isClosed && roster.hasMissedEndings) {
      await restater.verify([...kept.unlisted.values(), ...kept.listed.values()].filter(isHere));
      roster.hasMissedEndings = false;
    }
    const holds = [...kept.unlisted.values()].filter(
      (hold) => hold.expiresAt > endingAfter && isHere(hold),
    );
    await list(host, roster, holds, MOST_LISTED.kept);
    if (!roster.isClosed || this.signedOff || !this.hasNewSlots) return;
    this.hasNewSlots = false;
    await restater.relay();
  }

  private async storeOnce(): Promise<void> {
    const { host, roster, signedOff } = this;
    const { announcer } = this.rollCall;
    const { unsent, unlisted } = host.instance.kept;
    this.mustStoreAgain = false;
    const facts = [...unsent].filter(({ key }) => serves(host, key));
    while (facts.length > 0) {
      const page = facts.splice(0, PAGE_SIZE);
      // A hold may have ended meanwhile. If that is in doubt, the next round finds out.
      const due = page.filter(
        (fact) => 'isEnded' in fact || (unlisted.has(fact.owner) && !roster.hasMissedEndings),
      );
      await roster.change({ facts: due.map((fact) => toFact(fact, performance.now())) });
      for (const fact of page) unsent.delete(fact);
    }
    if (signedOff) {
      await this.listKept(performance.now());
      announcer.isLeaving = true;
    }
    await announcer.update();
    signedOff?.resolve();
  }

  /** Runs one task of each name at a time. What fails is done again in a later round. */
  private run(name: string, task: () => Promise<void>): void {
    if (this.running.has(name) || this.isStopped || !this.listener.isCurrent()) return;
    this.running.add(name);
    void (async () => {
      try {
        await task();
      } catch {
        this.listener.read();
      } finally {
        this.running.delete(name);
      }
    })();
  }
}
