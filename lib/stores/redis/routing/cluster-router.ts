import type { ClusterSource, ServerOptions } from '../config/source.js';
import type { Instance } from '../instance.js';
import { Primary } from '../primary/primary.js';
import type { RosterNews } from '../primary/recovery/roster.js';
import { askCluster } from '../primary/replicas/authority.js';
import { Session, type SessionSettings } from '../primary/session.js';
import { Batch } from '../scripts/batcher.js';
import { isSlotMoving, SlotMovingError, toStoreError } from '../transport/errors.js';
import type { Subscriber } from '../transport/subscriber.js';
import { ClusterFinder } from './cluster-finder.js';
import type { Router } from './router.js';

const REROUTE_DELAY = 20;

/**
 * Redis Cluster. A copy of the user's client only finds the primaries: scripts go over our own
 * link to each, since a Cluster client would resend them and send `WAIT` elsewhere.
 */
export class ClusterRouter implements Router {
  private readonly finder: ClusterFinder;
  private byAddress = new Map<string, Primary>();
  /** Slots that cannot be this node's home for now, because their keys are on the way to another. */
  private readonly leavingSlots = new Map<number, string>();
  private closed = false;

  constructor(
    private readonly instance: Instance,
    cluster: ClusterSource,
    private readonly subscriber: Subscriber,
  ) {
    instance.layout.useSlots();
    this.finder = new ClusterFinder(cluster, instance.context.timeout, () => this.arrange());
  }

  send(batches: Batch[]): void {
    const writes = new Map<Primary, Batch[]>();
    for (const batch of batches) {
      const primary = this.byAddress.get(this.finder.primaryOf(batch.slot));
      if (!primary || this.closed) this.retry(batch, toStoreError(this.finder.lastError));
      else if (writes.has(primary)) writes.get(primary)!.push(batch);
      else writes.set(primary, [batch]);
    }
    for (const [primary, own] of writes) primary.send(own);
  }

  primaries(): Primary[] {
    return [...this.byAddress.values()];
  }

  anyServer(): ServerOptions | undefined {
    const primaries = [...this.finder.primaries().values()];
    return primaries[Math.floor(Math.random() * primaries.length)];
  }

  hear(news: RosterNews): void {
    const recovery = this.primaries().find(({ place }) => place.home === news.home)?.recovery;
    // The roll call may be on a node or in a slot that this instance does not know to use yet.
    if (news.epoch !== recovery?.roster.epoch) {
      this.leavingSlots.delete(news.home);
      this.finder.refresh();
    }
    recovery?.hear(news);
  }

  close(): void {
    this.closed = true;
    this.finder.close();
    for (const { gate } of this.primaries()) gate.close();
  }

  /** Nothing ran. While a slot moves, a script runs only on a node that has all of its keys. */
  private reroute(batch: Batch, error: Error): boolean {
    if (!isSlotMoving(error)) return false;
    const importer = this.byAddress.get(/^ASK \d+ (\S+)/.exec(error.message)?.[1] ?? '');
    // The queue may not exist, nor a claim's key, which must not keep a renewal from running.
    const singles = batch.requests.map((request) => {
      const single = new Batch(batch.slot).add(request);
      single.omitsQueue = request.operation.isEveryday === true && !request.needsQueue;
      return single;
    });
    const isLeast = singles.length === 1 && singles[0]!.omitsQueue === batch.omitsQueue;
    if (!isLeast && !error.message.startsWith('MOVED')) {
      this.send(singles);
    } else if (importer && !batch.isAsking) {
      singles[0]!.isAsking = true;
      importer.send(singles);
    } else {
      this.retry(batch, new SlotMovingError(batch.slot));
    }
    return true;
  }

  private retry(batch: Batch, error: Error): void {
    const { context, batcher } = this.instance;
    const now = performance.now();
    const patient = batch.requests.filter((request) => {
      const givesUp = this.closed || request.noteMoving(now) > context.timeout / 2;
      if (givesUp) queueMicrotask(() => request.fail(error));
      return !givesUp;
    });
    if (patient.length === 0) return;
    this.finder.refresh();
    setTimeout(() => batcher.addAgain(patient), REROUTE_DELAY);
  }

  /** Gives each serving node a `Primary`. A failover keeps the home slot, and a move the node. */
  private arrange(): void {
    const nodes = this.finder.primaries();
    const before = this.byAddress;
    const left = new Set([...before].flatMap(([address, one]) => (nodes.has(address) ? [] : one)));
    this.byAddress = new Map();
    for (const [address, options] of nodes) {
      const home = this.homeOf(address);
      if (home === undefined) {
        if (before.has(address)) left.add(before.get(address)!);
        continue;
      }
      const primary =
        before.get(address) ??
        [...left].find(({ place }) => place.home === home) ??
        this.addPrimary(home, [...before.values()]);
      this.byAddress.set(address, primary);
      if (!before.has(address)) this.connect(primary, address, options, left.delete(primary));
      primary.recovery.upkeep.hasNewSlots = true;
      if (primary.place.home === home) continue;
      primary.place.home = home;
      primary.recovery.doubt();
    }
    for (const { gate } of left) {
      gate.resume();
      gate.close();
    }
    // It may be listening to a node that has failed or left the Cluster.
    if (left.size > 0) this.subscriber.reconnect();
  }

  private homeOf(address: string): number | undefined {
    const { layout } = this.instance;
    const serves = (slot: number): boolean => this.finder.primaryOf(slot) === address;
    const stays = (slot: number): boolean => this.leavingSlots.get(slot) !== address;
    return layout.homeSlot((slot) => serves(slot) && stays(slot)) ?? layout.homeSlot(serves);
  }

  private addPrimary(home: number, others: readonly Primary[]): Primary {
    const { finder } = this;
    const primary: Primary = new Primary(this.instance, {
      home,
      serves: (slot) => this.byAddress.get(finder.primaryOf(slot)) === primary,
      reroute: (batch, error) => this.reroute(batch, error),
      homeMoved: ({ message }) => {
        const [slot, isLeaving] = [primary.place.home, !message.startsWith('MOVED')];
        if (isLeaving) this.leavingSlots.set(slot, finder.primaryOf(slot));
        finder.refresh();
      },
      refreshSlots: () => finder.refreshed(),
      lostConnection: () => finder.refresh(),
    });
    const { fleet } = primary.recovery.roster;
    for (const { recovery } of others) fleet.borrow(recovery.roster.fleet, performance.now());
    return primary;
  }

  private connect(
    primary: Primary,
    address: string,
    options: ServerOptions,
    isReplacement: boolean,
  ): void {
    const { instance, finder } = this;
    if (isReplacement) {
      primary.session.close();
      this.subscriber.reconnect();
    }
    const settings: SessionSettings = {
      subscriber: this.subscriber,
      options,
      authority: (_, askOnce) =>
        askCluster(finder.primaries(), address, primary.place.home, askOnce),
    };
    primary.attach(new Session(instance, settings, primary.gate));
  }
}
