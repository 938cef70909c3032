import { Announcer } from './announcer.js';
import { mayHold } from './fleet.js';
import type { RecoveryHost } from './host.js';
import { Restater } from './restater.js';
import type { RosterCopy } from './roster-copy.js';
import { MISSED, type Fact, type Header } from './roster.js';

/** An instance that has only others' holds to restate is waited for as if it had such a lease. */
const LEASE_FOR_RELAYING = 5000;

/** This instance's part in one primary's roll calls. */
export class RollCall {
  readonly restater: Restater;
  readonly announcer: Announcer;
  /** If that was before its first contact, the server may just have restarted. */
  sawServerDown = false;
  /** The epochs whose roll calls it has answered, or has drawn the consequences of missing. */
  private readonly settled = new Set<string>();
  /** The last epoch whose roll call it has both answered and seen closed. */
  private concluded = '';

  constructor(
    private readonly host: RecoveryHost,
    private readonly roster: RosterCopy,
  ) {
    this.restater = new Restater(host, roster);
    this.announcer = new Announcer(host, roster, () => this.restater.isTelling(performance.now()));
  }

  /** Reads the roster, and answers its roll call if that is new. One call runs at a time. */
  async catchUp(): Promise<void> {
    await this.roster.read();
    if (this.roster.epoch !== this.announcer.answered) await this.answer();
    this.review();
  }

  /** Lets granting resume, unless the roster has changed since it was judged. */
  async close(): Promise<void> {
    const { roster } = this;
    const now = performance.now();
    const facts = roster.holdOff(now).absentees.flatMap(({ instanceId }): Fact[] => {
      const presence = roster.fleet.presenceOf(instanceId);
      const name = `${MISSED}${instanceId}:${roster.epoch}`;
      return presence ? [[name, 0, Math.ceil(presence.until - now), {}]] : [];
    });
    await roster.change({ facts, header: { isClosed: true }, onlyAtVersion: roster.version });
    this.review();
  }

  /** Acts on what has been learned while the roll call is open. */
  review(): void {
    const { roster, restater, settled } = this;
    if (this.concluded === roster.epoch) return;
    restater.releaseEnded();
    const { instanceId } = this.host.instance.context;
    for (const epoch of roster.fleet.missedBy(instanceId, performance.now())) {
      if (epoch === roster.epoch || settled.has(epoch)) continue;
      // Its keys may have been granted after that roll call, whatever the server has now.
      for (const hold of restater.ownHolds()) restater.revoke(hold);
      settled.add(epoch);
    }
    if (roster.isClosed && this.announcer.answered === roster.epoch) this.concluded = roster.epoch;
  }

  private async answer(): Promise<void> {
    const { host, roster, restater, announcer } = this;
    const { activity, context, kept } = host.instance;
    const { epoch } = roster;
    // An earlier attempt may have counted, although its reply never came.
    const own = roster.fleet.presenceOf(context.instanceId);
    if (own?.body.epoch === epoch && own.storedIn === epoch) restater.accept();
    kept.endReleased();
    await this.relayFleet();
    // A slot may have moved here since this instance last used it.
    if (activity.lease > 0) await host.refreshSlots();

    if (!roster.isClosed) await restater.restate(restater.ownHolds());
    await restater.relay();
    restater.releaseEnded();
    if (announcer.answered !== '') await restater.sweep();
    const isInTime = !roster.isClosed && (activity.lease === 0 || (await announcer.answer()));
    if (isInTime) {
      restater.accept();
    } else {
      restater.undo();
      await restater.verify(restater.ownHolds());
    }
    announcer.answered = epoch;
    this.settled.add(epoch);
    await announcer.update();
  }

  /** Tells the server whom it has forgotten, this instance included, before anything slow. */
  private async relayFleet(): Promise<void> {
    const { host, roster, announcer } = this;
    const { activity, tokens } = host.instance;
    const now = performance.now();
    const facts = roster.fleet.missingFrom(roster.epoch, now);
    const header = this.warnings(now);
    const relayed = roster.change({ facts, header, seenToken: tokens.greatest });
    if (!roster.isClosed && this.restater.unstored().length > 0)
      activity.noteLease(LEASE_FOR_RELAYING, now);
    // A newcomer that showed itself before it has answered would be waited for as an absentee.
    const hasNoPart = roster.isClosed && announcer.answered === '';
    await Promise.all([relayed, hasNoPart || announcer.update()]);
  }

  /** What this instance knows that must make the roll call last longer. */
  private warnings(now: number): Partial<Header> {
    const { host, roster } = this;
    const { epoch, openedAt } = roster.header!;
    const { cannotPublish, cannotSubscribe } = host.instance.pubSub;
    const isVeteran = this.announcer.answered !== '';
    // A server that lacks a presence may lack confirmed holds too.
    const hasForgotten = roster.fleet
      .presences(now)
      .some((one) => mayHold(one, now) && one.storedIn !== epoch && one.body.epoch !== epoch);
    return {
      ...(hasForgotten && { forgotAt: openedAt }),
      ...(isVeteran && (cannotPublish || cannotSubscribe) && { unheardBacking: host.backing() }),
      ...(!isVeteran && this.sawServerDown && !roster.isClosed && { awaitsStrangers: true }),
    };
  }
}
