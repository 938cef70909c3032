import { randomBytes } from 'node:crypto';
import { Fleet } from './fleet.js';
import { HoldOff } from './hold-off.js';
import { serves, type RecoveryHost } from './host.js';
import { EpochChangedError, HOLD, INSTANCE, isEnding } from './roster.js';
import type { Fact, Header, Presence, RosterChange, RosterNews, RosterReply } from './roster.js';
import type { RosterRequest } from './roster.js';

/** The times in a message that has lain unread for longer are of no use. */
const LATEST_NEWS = 1000;

export interface RosterListener {
  /** A new epoch has been found. */
  newEpoch(): void;
  learned(): void;
}

/** Keeps this instance's memory in step with one primary's roster. */
export class RosterCopy {
  /** The epoch that requests are sent in. It is empty before the first contact. */
  epoch = '';
  header: Header | undefined;
  /** Every change of this epoch up to this version has been learned. */
  version = 0;
  /** Endings were dropped before this instance had read them. */
  hasMissedEndings = false;
  readonly fleet = new Fleet();
  /** On the monotonic clock. It is set once, so that a step of the server's clock cannot move it. */
  private openedAt = 0;
  /** What turns the server's time into ours. It errs towards later. */
  private clockOffset = Infinity;

  constructor(
    private readonly host: RecoveryHost,
    private readonly listener: RosterListener,
  ) {}

  get isClosed(): boolean {
    return this.header?.isClosed === true;
  }

  holdOff(now: number): HoldOff {
    return new HoldOff(this.header!, this.openedAt, this.fleet.presences(now), now);
  }

  /** Learns all that is new, after opening a roll call if the server has forgotten something. */
  async read(): Promise<void> {
    const { layout, tokens } = this.host.instance;
    const check = {
      newEpoch: randomBytes(9).toString('base64url'),
      seenToken: layout.onlySlot === undefined ? 0 : tokens.greatest,
      seenOpenedAt: this.header?.openedAt ?? 0,
    };
    const reply = await this.send({ epoch: this.epoch, since: this.version, check });
    const header = reply.header!;
    if (header.epoch !== this.epoch) {
      this.epoch = header.epoch;
      this.version = 0;
      this.openedAt = performance.now() - Math.max(reply.serverTime - header.openedAt, 0);
      this.listener.newEpoch();
    }
    this.learnReply(reply);
    if (this.version < header.version) await this.change({});
  }

  /** Resolves once all that the roster had after the change has been learned. */
  async change(change: RosterChange): Promise<RosterReply> {
    const first = await this.exchange(change);
    while (this.version < first.header!.version) await this.exchange({});
    return first;
  }

  /** Answers whether the news leaves nothing to read. */
  hear({ epoch, from, version, serverTime, changes = [] }: RosterNews): boolean {
    const now = performance.now();
    const isFresh = now < serverTime + this.clockOffset + LATEST_NEWS;
    const isNext = isFresh && epoch === this.epoch && from !== undefined && from <= this.version;
    if (epoch === this.epoch && version <= this.version) return true;
    // After a gap, an instance could be taken for idle whose listed holds are still unknown.
    for (const fact of changes) if (isNext || isWarning(fact)) this.learn(fact, epoch, now);
    if (!isNext) return false;
    this.version = version;
    this.listener.learned();
    return true;
  }

  private async exchange(change: RosterChange): Promise<RosterReply> {
    const { epoch } = this;
    const reply = await this.send({ ...change, epoch, since: this.version });
    if (reply.header?.epoch !== epoch || this.epoch !== epoch) throw new EpochChangedError();
    this.learnReply(reply);
    return reply;
  }

  private async send(request: RosterRequest): Promise<RosterReply> {
    const sentAt = performance.now();
    const reply = await this.host.exchange(request);
    const [least, most] = [sentAt - reply.serverTime - 1, performance.now() - reply.serverTime];
    // A reply may lie unread while the process is frozen, so it only corrects what it contradicts.
    if (this.clockOffset < least || this.clockOffset > most) this.clockOffset = most;
    return reply;
  }

  private learnReply({ header, facts, upTo, serverTime }: RosterReply): void {
    if (this.version > 0 && this.version < header!.droppedUpTo) this.hasMissedEndings = true;
    if (this.header?.epoch !== this.epoch || this.header.version <= header!.version)
      this.header = header;
    for (const fact of facts) this.learn(fact, this.epoch, serverTime + this.clockOffset);
    this.version = Math.max(this.version, upTo);
    this.listener.learned();
  }

  /** @param now When the fact had as long left as it says. */
  private learn(fact: Fact, epoch: string, now: number): void {
    if (!fact[0].startsWith(HOLD)) return this.fleet.learn(fact, epoch, now);
    const known = this.host.instance.kept.learn(fact, now);
    if (known && serves(this.host, known.key)) known.storedIn = epoch;
  }
}

/** Whether a fact can only make an instance more careful. */
const isWarning = (fact: Fact): boolean =>
  isEnding(fact) || (fact[0].startsWith(INSTANCE) && (fact[3] as Presence).lease > 0);
