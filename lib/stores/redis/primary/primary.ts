import type { Instance } from '../instance.js';
import { Batcher, type Batch } from '../scripts/batcher.js';
import { FIRST_ANSWER, type Reply } from '../scripts/script-calls.js';
import { isSlotMoving, SlotMovingError, TicketError, toStoreError } from '../transport/errors.js';
import { Gate, type Place } from './gate.js';
import type { Announcer } from './recovery/announcer.js';
import type { Recovery } from './recovery/recovery.js';
import { EpochChangedError } from './recovery/roster.js';
import type { Session } from './session.js';

/** The answer of an operation that needs the queue, in a batch that has left it out. */
const NEEDS_THE_QUEUE = 9;

/**
 * One primary, through its restarts and failovers. It writes batches, and lets an answer count only
 * if the server had forgotten nothing, the lease is announced, and the replicas have it. All of
 * that is asked in the batches' own write.
 */
export class Primary {
  readonly gate: Gate;
  readonly recovery: Recovery;
  session!: Session;
  private readonly announcer: Announcer;

  constructor(
    private readonly instance: Instance,
    readonly place: Place,
  ) {
    const forRecovery = new Batcher(instance.layout, (batches) => {
      const endWrite = this.session.beginWrite();
      for (const batch of batches) this.sendForRecovery(batch);
      endWrite();
    });
    this.gate = new Gate(instance, place, forRecovery, () => this.session);
    this.recovery = this.gate.recovery;
    this.announcer = this.recovery.rollCall.announcer;
  }

  /** Uses a new server, as after a failover on a Cluster. The last one must have been closed. */
  attach(session: Session): void {
    this.recovery.disconnected();
    this.session = session;
  }

  send(offered: Batch[]): void {
    const { gate, recovery, announcer, session, instance } = this;
    const now = performance.now();
    gate.lastSlot = offered[0]!.slot;
    const batches = recovery.isCalm ? offered : gate.admit(offered, now);
    if (batches.length === 0) return;
    let longestLease = 0;
    for (const batch of batches) {
      longestLease = Math.max(longestLease, batch.longestLease);
      instance.batcher.inFlight += batch.requests.length;
      batch.epoch = recovery.roster.epoch;
      batch.sentAt = now;
    }
    const isCovered =
      longestLease === 0 || (longestLease <= announcer.coveredTtl && now < announcer.coveredUntil);

    const batch = batches[0]!;
    const needsChecks =
      batches.length > 1 ||
      batch.slot !== this.place.home ||
      (batch.needsReplicas && session.mustConfirm) ||
      session.link.isIdle ||
      !isCovered;
    if (needsChecks) return void this.sendWithChecks(batches, longestLease, isCovered);
    session.scripts.run(batch, batch.epoch).then(
      (reply) => this.finish(batch, reply, batch.epoch, undefined),
      (error: Error) => this.failed(batch, error),
    );
  }

  private async sendWithChecks(batches: Batch[], lease: number, isCovered: boolean): Promise<void> {
    const { session, announcer } = this;
    const { home } = this.place;
    const endWrite = session.beginWrite();
    const hasNewBacking = session.mustConfirm && session.replicas.backing !== announcer.backing;
    if (!isCovered || (lease > 0 && hasNewBacking)) announcer.cover(lease, batches[0]!.sentAt);
    const replied = Promise.allSettled(
      batches.map((batch) => session.scripts.run(batch, batch.slot === home ? batch.epoch : '')),
    );
    const epochRead = batches.some(({ slot }) => slot !== home) && session.readEpoch(home);
    const needsReplicas = session.mustConfirm && batches.some((batch) => batch.needsReplicas);
    const confirmed = needsReplicas && session.confirm();
    endWrite();

    const replies = await replied;
    const homeEpoch = epochRead ? await epochRead : '';
    const unconfirmed: [Batch, Reply][] = [];
    batches.forEach((batch, index) => {
      const reply = replies[index]!;
      const epoch = batch.slot === home ? batch.epoch : homeEpoch;
      if (reply.status === 'rejected') return this.failed(batch, reply.reason as Error);
      if (epoch instanceof Error) return this.epochUnread(batch, reply.value, epoch);
      // A claim that met a loss must be undone at once, for it stands in a restating holder's way.
      const mustWait = batch.needsReplicas && epoch === batch.epoch && !isLoss(reply.value);
      if (mustWait && confirmed) unconfirmed.push([batch, reply.value]);
      else this.finish(batch, reply.value, epoch, undefined);
    });
    if (unconfirmed.length === 0) return;
    const shortfall = confirmed ? await confirmed : undefined;
    for (const [batch, reply] of unconfirmed) this.finish(batch, reply, batch.epoch, shortfall);
  }

  /** @param shortfall Why what the batch wrote does not count, if it does not. */
  private finish(batch: Batch, reply: Reply, epoch: string, shortfall: Error | undefined): void {
    const { batcher, tokens } = this.instance;
    const { requests } = batch;
    const isPlain = typeof reply === 'number';
    const now = performance.now();
    this.session.link.silence?.heard();
    // If a roll call was answered while this waited, what it granted has not been restated.
    const isCurrent = epoch === batch.epoch && epoch === this.recovery.roster.epoch;
    if (!isCurrent || (!isPlain && isLoss(reply))) return this.meetLoss(batch, reply);
    if (batch.longestLease > 0 && now >= this.announcer.coveredUntil && !shortfall)
      return void this.finishOnceCovered(batch, reply);

    batcher.inFlight -= requests.length;
    const micros = isPlain ? reply : reply[1]!;
    batch.token = isPlain ? reply : reply[0]!;
    batch.serverTime = Math.floor(micros / 1000);
    tokens.greatest = Math.max(tokens.greatest, batch.token);
    if (micros > 0) tokens.clockOffset = micros - now * 1000;
    for (let index = 0; index < requests.length; index++) {
      const request = requests[index]!;
      const answer = isPlain ? 1 : reply[FIRST_ANSWER + index];
      if (typeof answer === 'string') {
        request.fail(toStoreError(answer));
      } else if (batch.omitsQueue && answer === NEEDS_THE_QUEUE) {
        request.needsQueue = true;
        batcher.add(request);
      } else if (shortfall && request.operation.needsReplicas && answer !== 0) {
        // A miss does not count either, because the hold in its way may be just as unconfirmed.
        request.fail(shortfall);
      } else {
        request.settle(request.operation.read(answer, request, batch));
      }
    }
    // After a burst, V8 makes such lists in its old generation, where a full one keeps calls alive.
    requests.length = 0;
  }

  /** Someone may have struck this instance off, and listed its holds without these. */
  private async finishOnceCovered(batch: Batch, reply: Reply): Promise<void> {
    const shortfall = await this.announcer.confirm(batch.longestLease);
    if (shortfall instanceof SlotMovingError || shortfall instanceof EpochChangedError)
      return this.meetLoss(batch, reply);
    batch.longestLease = 0;
    this.finish(batch, reply, batch.epoch, shortfall && toStoreError(shortfall));
  }

  /** The requests are sent again after the recovery. Only a release that found its hold stands. */
  private meetLoss(batch: Batch, reply: Reply): void {
    this.instance.batcher.inFlight -= batch.requests.length;
    this.recovery.noticeLoss(batch.epoch);
    batch.requests.forEach((request, index) => {
      const { operation, own } = request;
      const hasSucceeded = answerAt(reply, index) === 1;
      if (hasSucceeded && operation.endsHold)
        return request.settle(operation.read(1, request, batch));
      if (hasSucceeded && own && own.state !== 'held' && operation.kind === 'grant')
        this.gate.undo(own);
      this.instance.batcher.addAgain([request]);
    });
  }

  private failed(batch: Batch, error: Error): void {
    const { batcher } = this.instance;
    batcher.inFlight -= batch.requests.length;
    this.session.noteError(error);
    if (error.message.startsWith('NOSCRIPT')) batcher.addAgain(batch.requests);
    else if (!this.place.reroute?.(batch, error)) batch.fail(toStoreError(error));
  }

  private epochUnread(batch: Batch, reply: Reply, error: Error): void {
    if (this.gate.homeFailed(error) instanceof SlotMovingError) return this.meetLoss(batch, reply);
    this.instance.batcher.inFlight -= batch.requests.length;
    batch.fail(toStoreError(error));
  }

  /** The recovery's next change to the roster checks the epoch, and no replica need confirm. */
  private sendForRecovery(batch: Batch): void {
    const { session, place, recovery } = this;
    session.scripts.run(batch, batch.slot === place.home ? recovery.roster.epoch : '').then(
      (reply) => {
        session.link.silence?.heard();
        if (isLoss(reply)) return batch.fail(new EpochChangedError());
        batch.requests.forEach((request, index) => {
          const answer = answerAt(reply, index);
          request.settle(typeof answer === 'string' ? new TicketError(answer) : answer);
        });
      },
      (error: Error) => {
        session.noteError(error);
        batch.fail(isSlotMoving(error) ? new SlotMovingError(batch.slot) : error);
      },
    );
  }
}

const isLoss = (reply: Reply): boolean => typeof reply !== 'number' && reply.length === 0;

const answerAt = (reply: Reply, index: number): unknown =>
  typeof reply === 'number' ? 1 : reply[FIRST_ANSWER + index];
