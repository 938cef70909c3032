import { hostname } from 'node:os';
import { serves, type RecoveryHost } from './host.js';
import type { Hold } from './kept-holds.js';
import type { RosterCopy } from './roster-copy.js';
import { INSTANCE, type Backing, type Fact, type Presence, type RosterChange } from './roster.js';

/** A stamp covers grants for this long. It must be well below `STALE_AFTER` in the roster's script. */
const STAMP_COVERS = 3000;
/** An active instance's fact reaches this far beyond its leases, so that it is seldom published. */
const SPARE_TIME = 300_000;
/** It is made again this early, so that the last one still covers a lease if the next is missed. */
const LEAST_SPARE_TIME = 60_000;
/** Each copy of a fact ends a little later than the one that it was made from. */
export const DRIFT = 5000;

/** This instance's presence on one primary's roster: it announces changes, and stamps in between. */
export class Announcer {
  /** Until then, nobody can have struck this instance off, so its grants and renewals count. */
  coveredUntil = 0;
  /** The longest `ttl` that needs no call of `cover`. */
  coveredTtl = 0;
  /** What the last announcement said of it. */
  backing: Backing | undefined;
  /** The last roll call that this instance has answered in full. */
  answered = '';
  /** It is closing, and has listed what it could. */
  isLeaving = false;
  private readonly name: string;
  /** The serial of the last announcement, or 0 if it must be made again. */
  private serial = 0;
  /** The latest end that was ever announced. A later fact must outlive every copy of that. */
  private latestEnd = 0;
  private underWay: Promise<Error | undefined> | undefined;

  constructor(
    private readonly host: RecoveryHost,
    private readonly roster: RosterCopy,
    /** Whether a holder may still believe in a hold that the server does not have. */
    private readonly isTelling: () => boolean,
  ) {
    this.name = INSTANCE + host.instance.context.instanceId;
  }

  /** Whether the roster may have this instance as one to wait for. */
  get isOnRoster(): boolean {
    const own = this.own();
    return own !== undefined && (own.body.lease > 0 || own.storedIn !== this.roster.epoch);
  }

  /** Announces a lease that is about to be asked for, in the same write, unless it is covered. */
  cover(ttl: number, now: number): void {
    this.host.instance.activity.noteLease(ttl, now);
    const isStale = now >= this.coveredUntil && !this.underWay;
    if (isStale || this.isOutdated(now)) void this.announce();
    this.coveredTtl = Math.max(this.coveredTtl, ttl);
  }

  /** For a grant or renewal that has come uncovered. Resolves with why it does not count, if so. */
  async confirm(ttl: number): Promise<Error | undefined> {
    this.host.instance.activity.noteLease(ttl, performance.now());
    const error = await this.underWay;
    return error ?? (performance.now() < this.coveredUntil ? undefined : this.announce());
  }

  /** Has the next lease go through `cover`, which notes that it is in use. */
  noticeNextLease(): void {
    this.coveredTtl = 0;
  }

  repeatWithNextLease(): void {
    this.serial = this.coveredTtl = this.coveredUntil = 0;
  }

  /** Sends a change with this instance's stamp, if it is active. */
  async stamp(change: RosterChange): ReturnType<RosterCopy['change']> {
    const { serial, name } = this;
    const sentAt = performance.now();
    const isActive = this.own()?.body.isActive && serial > 0;
    const reply = await this.roster.change(
      isActive ? { ...change, stamp: [name, serial] } : change,
    );
    if (!isActive || serial !== this.serial) return reply;
    if (reply.isDone) this.coveredUntil = sentAt + STAMP_COVERS;
    else this.repeatWithNextLease();
    return reply;
  }

  /** Makes the roster say what is true by now. */
  async update(): Promise<void> {
    const error = await (this.isOutdated(performance.now()) ? this.announce() : this.underWay);
    if (error) throw error;
  }

  /** Resolves whether the roll call was still open. */
  async answer(): Promise<boolean> {
    const { epoch } = this.roster;
    return this.send(this.compose(epoch), true);
  }

  private own(): ReturnType<RosterCopy['fleet']['presenceOf']> {
    return this.roster.fleet.presenceOf(this.host.instance.context.instanceId);
  }

  private isOutdated(now: number): boolean {
    const [own, wanted] = [this.own(), this.wanted()];
    if (wanted.lease === 0) return this.isOnRoster;
    if (own?.serial !== this.serial) return true;
    const { lease, isActive, backing, epoch, isTelling, spare } = own.body;
    return (
      lease !== wanted.lease ||
      isActive !== wanted.isActive ||
      backing !== wanted.backing ||
      isTelling !== wanted.isTelling ||
      epoch !== this.answered ||
      (isActive && own.until - spare < now + lease + LEAST_SPARE_TIME)
    );
  }

  private wanted(): Omit<Presence, 'spare' | 'epoch' | 'about'> {
    const { host, isLeaving } = this;
    const { activity, kept } = host.instance;
    const isLeftOver = ({ key, expiresAt }: Hold): boolean =>
      expiresAt > performance.now() && serves(host, key);
    const lease = !isLeaving || [...kept.unlisted.values()].some(isLeftOver) ? activity.lease : 0;
    const isTelling = this.isTelling() || undefined;
    return { lease, isActive: lease > 0 && !isLeaving, backing: host.backing(), isTelling };
  }

  private announce(): Promise<Error | undefined> {
    const fact = this.compose(this.answered);
    this.roster.fleet.learn(fact, '', performance.now());
    const underWay = this.send(fact, false)
      .then(
        () => undefined,
        (error: Error) => error,
      )
      .finally(() => {
        if (this.underWay === underWay) this.underWay = undefined;
      });
    return (this.underWay = underWay);
  }

  private compose(epoch: string): Fact<Presence> {
    const now = performance.now();
    const wanted = this.wanted();
    const holdsFor = wanted.lease + (wanted.isActive ? SPARE_TIME : 0);
    this.latestEnd = Math.max(this.latestEnd, now + holdsFor);
    const lastsFor = Math.ceil(this.latestEnd - now) + DRIFT;
    const about = `pid ${process.pid} on ${hostname()}`;
    const presence = { ...wanted, spare: lastsFor - holdsFor, epoch, about };
    return [this.name, this.host.instance.activity.nextSerial(), lastsFor, presence];
  }

  private async send(fact: Fact<Presence>, onlyIfOpen: boolean): Promise<boolean> {
    const [, serial, , { isActive, backing }] = fact;
    const sentAt = performance.now();
    this.serial = serial;
    this.backing = backing;
    this.coveredUntil = this.coveredTtl = 0;
    try {
      const { isDone } = await this.roster.change({ facts: [fact], onlyIfOpen });
      if (isDone && isActive && serial === this.serial) this.coveredUntil = sentAt + STAMP_COVERS;
      return isDone;
    } catch (error) {
      if (serial === this.serial) this.repeatWithNextLease();
      throw error;
    }
  }
}
