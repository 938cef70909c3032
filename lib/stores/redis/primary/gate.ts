import { deferred } from '../../../timing/deferred.js';
import { SilenceTimer } from '../../../timing/silence-timer.js';
import type { Instance } from '../instance.js';
import type { OwnTicket } from '../operations/own-tickets.js';
import { prune } from '../operations/pruning.js';
import type { Request } from '../operations/request.js';
import { Batch, type Batcher } from '../scripts/batcher.js';
import { isSlotMoving, SlotMovingError, toStoreError } from '../transport/errors.js';
import type { RecoveryHost } from './recovery/host.js';
import { Recovery, type Refusal } from './recovery/recovery.js';
import type { RosterReply, RosterRequest } from './recovery/roster.js';
import type { Session, SessionListener } from './session.js';

/** Where a primary stands in its deployment. */
export interface Place {
  /** The slot that keeps its roster. */
  home: number;
  serves(slot: number): boolean;
  /** Takes over a batch if the error says that its slot is moving, and answers whether it did. */
  reroute?(batch: Batch, error: Error): boolean;
  /** The home slot is elsewhere, or on its way there. */
  homeMoved?(error: Error): void;
  lostConnection?(): void;
  refreshSlots?(): Promise<void>;
}

/** A server that went down less than this long ago may be restarting. No shutdown waits longer. */
const TIME_TO_RESTART = 5000;

function refuse(request: Request, { retryIn, reason }: Refusal): void {
  const { operation } = request;
  if (operation.heldOff) request.settle(operation.heldOff(request, retryIn, reason));
  else request.fail(new Error(reason));
}

/** Lets requests through to one primary, holds them back or refuses them, as its recovery says. */
export class Gate implements SessionListener {
  readonly recovery: Recovery;
  /** The slot that was used last. */
  lastSlot: number | undefined;
  private heldBack: Request[] = [];
  /** An outage lasts until the roster has been read, which a starting server may still refuse. */
  private isInOutage = false;
  private lastOutageAt = -Infinity;

  constructor(
    private readonly instance: Instance,
    private readonly place: Place,
    /** For the recovery's own requests, which go to this primary and are never held back. */
    private readonly forRecovery: Batcher,
    private readonly session: () => Session,
  ) {
    const host: RecoveryHost = {
      instance,
      serverName: () => session().name,
      backing: () => session().replicas.backing,
      servesSlot: (slot) => place.serves(slot),
      refreshSlots: async () => place.refreshSlots?.(),
      send: (request) => forRecovery.add(request),
      exchange: (request) => this.exchange(request),
    };
    this.recovery = new Recovery(host, this);
  }

  /** What may be sent now, while the recovery is not calm. The rest is held back or refused. */
  admit(batches: Batch[], now: number): Batch[] {
    return batches.map((batch) => this.sift(batch, now)).filter((one) => one.requests.length > 0);
  }

  /** Hands back what was held back, for whichever primary serves it by now. */
  resume(): void {
    this.isInOutage = false;
    this.instance.batcher.addAgain(this.heldBack.splice(0));
  }

  fail(error: Error): void {
    const storeError = toStoreError(error);
    for (const request of this.heldBack.splice(0)) request.fail(storeError);
  }

  /** Releases a grant that met a loss. Its claim may be sent again at once, so this goes first. */
  undo(ticket: OwnTicket): void {
    this.recovery.rollCall.restater.release(ticket);
    this.forRecovery.flush();
  }

  /** The error for a request that needed the home slot. */
  homeFailed(error: Error): Error {
    if (!this.place.homeMoved || !isSlotMoving(error)) return error;
    this.place.homeMoved(error);
    return new SlotMovingError(this.place.home);
  }

  /** The instance is closing. It leaves a list of its holds, so that no recovery waits for it. */
  async signOff(): Promise<void> {
    this.fail(new Error('the connection has been closed'));
    const signedOff = this.recovery.upkeep.signOff();
    if (!signedOff) return;
    const startedAt = performance.now();
    await within(Math.min(this.instance.context.timeout / 2, TIME_TO_RESTART), signedOff);
    const restartedBy = Math.min(this.lastOutageAt, startedAt) + TIME_TO_RESTART;
    if (restartedBy > performance.now()) await within(restartedBy - performance.now(), signedOff);
  }

  close(): void {
    this.session().close();
    this.recovery.disconnected();
    this.recovery.upkeep.stop();
    this.fail(new Error('the connection has been closed'));
  }

  connected(): void {
    this.recovery.connected();
  }

  down(error: Error): void {
    if (!this.isInOutage) this.lastOutageAt = performance.now();
    this.isInOutage = true;
    this.recovery.rollCall.sawServerDown = true;
    this.recovery.disconnected();
    this.fail(error);
    this.place.lostConnection?.();
  }

  heartbeat(): void {
    if (this.instance.activity.lease > 0) void prune(this.instance.batcher, this.lastSlot);
  }

  /** Even if another takes its place, that replica must be seen to be stale if it is promoted. */
  replicaMissed(): void {
    this.recovery.rollCall.announcer.repeatWithNextLease();
  }

  private sift(batch: Batch, now: number): Batch {
    const admitted = new Batch(batch.slot);
    admitted.omitsQueue = batch.omitsQueue;
    admitted.isAsking = batch.isAsking;
    for (const request of batch.requests) {
      const { operation, lease } = request;
      const verdict = this.recovery.judge(operation.kind, lease?.ttl ?? 0, now);
      if (verdict === 'send') admitted.add(request);
      else if (verdict === 'hold') this.holdBack(request, now);
      // A batch may be sent from within a caller's request, and answers must come later.
      else queueMicrotask(() => refuse(request, verdict));
    }
    return admitted;
  }

  private holdBack(request: Request, now: number): void {
    request.heldBackAt ??= now;
    this.heldBack.push(request);
  }

  private async exchange(request: RosterRequest): Promise<RosterReply> {
    try {
      const reply = await this.session().exchange(this.place.home, request);
      const { tokens } = this.instance;
      tokens.greatest = Math.max(tokens.greatest, reply.token);
      return reply;
    } catch (error) {
      throw this.homeFailed(error as Error);
    }
  }
}

async function within(limit: number, work: Promise<void>): Promise<void> {
  const { promise: timeIsUp, resolve } = deferred();
  const timer = new SilenceTimer(limit, resolve).start();
  await Promise.race([work, timeIsUp]);
  timer.stop();
}
