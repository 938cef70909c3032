import { backOff } from '../../../../timing/back-off.js';
import type { Operation } from '../../operations/request.js';
import { SlotMovingError } from '../../transport/errors.js';
import type { HoldOff } from './hold-off.js';
import type { RecoveryHost } from './host.js';
import { describeWait, RecoveryLog } from './recovery-log.js';
import { RollCall } from './roll-call.js';
import { RosterCopy } from './roster-copy.js';
import { EpochChangedError, type RosterNews } from './roster.js';
import { limitAbsentees } from './strike-off.js';
import { Upkeep } from './upkeep.js';

/** While claims are held off, the roster is read this often, in case its news is lost. */
const POLL_INTERVAL = 250;
/** A home slot moves within moments, so requests stay held back for this many attempts. */
const ATTEMPTS_WHILE_MOVING = 10;
const RETRY_DELAY = { first: 10, longest: 150 };

export interface RecoveryListener {
  /** Requests that were held back may be able to go now. */
  resume(): void;
  /** Requests that were held back cannot be served for now. */
  fail(error: Error): void;
}

/** Why a grant must wait, and when to ask again. */
export interface Refusal {
  readonly retryIn: number;
  readonly reason: string;
}

/**
 * Decides which requests may go to one primary, and keeps the roll call moving.
 *
 * - `offline`: there is no connection.
 * - `unsure`: the server may have forgotten something, and nothing is sent until the roster is read.
 * - `current`: the latest roll call has been answered. Its hold-off says what may be sent.
 */
export class Recovery {
  /** Whether every request may be sent without asking `judge`. This is the everyday case. */
  isCalm = false;
  readonly roster: RosterCopy;
  readonly rollCall: RollCall;
  readonly upkeep: Upkeep;
  private state: 'offline' | 'unsure' | 'current' = 'offline';
  private holdOff!: HoldOff;
  private readonly log: RecoveryLog;
  private isReading = false;
  private mustReadAgain = false;
  /** The shortest `ttl` of a claim that waits for the roll call to be closed. */
  private wantedTtl = Infinity;
  /** Counts the reasons to read the roster before anything more is sent. */
  private doubts = 0;
  private failures = 0;
  private timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly host: RecoveryHost,
    private readonly listener: RecoveryListener,
  ) {
    this.log = new RecoveryLog(
      () => host.serverName(),
      (message) => host.instance.context.log(message),
    );
    this.roster = new RosterCopy(host, {
      newEpoch: () => this.newEpoch(),
      learned: () => this.learned(),
    });
    this.rollCall = new RollCall(host, this.roster);
    this.upkeep = new Upkeep(host, this.roster, this.rollCall, {
      isCurrent: () => this.state === 'current',
      read: () => this.readIn(0),
    });
  }

  judge(kind: Operation<unknown>['kind'], ttl: number, now: number): 'send' | 'hold' | Refusal {
    if (this.state !== 'current') return 'hold';
    const { holdOff } = this;
    this.noteCalm(now);
    if (kind === 'renewal') return holdOff.holdsRenewalBack(ttl, now) ? 'hold' : 'send';
    // A release waits too, so that a broken lock is known as such before its call can resolve.
    if (now < holdOff.settlesAt) return 'hold';
    if (kind === 'other') return 'send';

    const left = holdOff.endsAt(ttl) - now;
    if (left <= 0 && this.roster.isClosed) return 'send';
    if (left <= 0) {
      this.wantedTtl = Math.min(this.wantedTtl, ttl);
      this.read();
      return 'hold';
    }
    this.readIn(POLL_INTERVAL);
    if (now < holdOff.openedAt + this.host.instance.context.timeout / 2) return 'hold';
    return {
      retryIn: Math.min(Math.ceil(left), POLL_INTERVAL),
      reason: `Redis has restarted, failed over or been flushed, and the recovery ${describeWait(holdOff, ttl, now)}`,
    };
  }

  connected(): void {
    this.state = 'unsure';
    this.doubt();
  }

  disconnected(): void {
    this.state = 'offline';
    this.isCalm = false;
    this.stopTimer();
  }

  /** A request that was sent in this epoch has found another, or none. */
  noticeLoss(epoch: string): void {
    if (epoch === this.roster.epoch && this.state === 'current') this.doubt();
  }

  hear(news: RosterNews): void {
    if (news.isWatched) this.upkeep.watchedAt = performance.now();
    const wasAwaiting = this.state === 'current' && this.holdOff.absentees.length > 0;
    if (!this.roster.hear(news)) this.read();
    else if (wasAwaiting && this.holdOff.absentees.length === 0) this.read();
  }

  /** Nothing more is sent until the roster has been read. */
  doubt(): void {
    if (this.state === 'offline') return;
    this.state = 'unsure';
    this.isCalm = false;
    this.doubts++;
    this.read();
  }

  read(): void {
    if (this.state === 'offline') return;
    this.mustReadAgain = true;
    if (!this.isReading) void this.keepReading();
  }

  private newEpoch(): void {
    if (this.state === 'current') this.state = 'unsure';
    if (this.rollCall.announcer.answered !== '') this.log.started(performance.now());
  }

  private learned(): void {
    const now = performance.now();
    this.holdOff = this.roster.holdOff(now);
    this.noteCalm(now);
    if (this.state === 'current') this.rollCall.review();
    this.upkeep.wake();
  }

  private noteCalm(now: number): void {
    this.isCalm =
      this.state === 'current' && this.roster.isClosed && this.holdOff.endsAt(Infinity) <= now;
  }

  private async keepReading(): Promise<void> {
    this.isReading = true;
    this.stopTimer();
    try {
      while (this.mustReadAgain && this.state !== 'offline') await this.step();
      this.failures = 0;
    } catch (error) {
      const isPassing = error instanceof SlotMovingError && this.failures < ATTEMPTS_WHILE_MOVING;
      if (error instanceof EpochChangedError) this.doubt();
      else if (!isPassing) this.listener.fail(error as Error);
      this.stopTimer();
      this.readIn(backOff(this.failures++, RETRY_DELAY.first, RETRY_DELAY.longest));
    } finally {
      this.isReading = false;
    }
  }

  private async step(): Promise<void> {
    const { rollCall, doubts } = this;
    this.mustReadAgain = false;
    await rollCall.catchUp();
    await limitAbsentees(this.roster);
    if (this.mayClose(performance.now())) {
      await rollCall.close();
      this.mustReadAgain ||= !this.roster.isClosed;
    }
    this.wantedTtl = Infinity;
    // What was read may be from before the newest doubt.
    if (this.state === 'offline' || doubts !== this.doubts) return;
    if (this.state === 'unsure') {
      this.state = 'current';
      this.host.instance.context.nudge();
    }
    this.noteCalm(performance.now());
    this.watchHoldOff(performance.now());
    this.listener.resume();
    this.upkeep.store();
  }

  /** With someone absent, it stays open until a claim needs it closed, so that they can return. */
  private mayClose(now: number): boolean {
    return !this.roster.isClosed && now >= this.holdOff.endsAt(this.wantedTtl);
  }

  private watchHoldOff(now: number): void {
    const { ttl } = this.host.instance.context;
    const { holdOff } = this;
    const left = holdOff.endsAt(ttl) - now;
    if (this.rollCall.restater.isTelling(now)) this.readIn(POLL_INTERVAL);
    if (left <= 0) return this.log.ended(now);
    this.log.waiting(holdOff, ttl, now);
    this.stopTimer();
    this.readIn(Math.min(now < holdOff.settlesAt ? holdOff.settlesAt - now : left, POLL_INTERVAL));
  }

  private readIn(delay: number): void {
    if (this.state === 'offline') return;
    this.timer ??= setTimeout(() => {
      this.timer = undefined;
      this.read();
    }, Math.ceil(delay));
  }

  private stopTimer(): void {
    clearTimeout(this.timer);
    this.timer = undefined;
  }
}
