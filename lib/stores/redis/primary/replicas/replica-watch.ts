import type { Redis } from 'ioredis';
import { StoreRefusedError, type StoreContext } from '../../../../contract/index.js';
import { AUTHORITY_LEASE } from '../recovery/hold-off.js';
import type { Backing } from '../recovery/roster.js';
import { isForbidden } from '../../transport/errors.js';
import type { Verdict } from './authority.js';
import { ReplicaCount, type ListedReplica } from './replica-count.js';
import { ReplicaWaits } from './replica-waits.js';

/** While a replica is missing, the deployment is asked this often who the primary is. */
const ASK_EVERY = 750;
/** A replica that is not counted must confirm within this many milliseconds to count. */
const PROBE_TIMEOUT = 100;
/** A probe that fails blocks the connection, so it is repeated less and less often. */
const PROBE_DELAY = { first: 2000, factor: 4, longest: 600_000 };

export interface ReplicaWatchHost {
  readonly context: StoreContext;
  /** The `replicas` option. */
  readonly demanded: number | undefined;
  serverName(): string;
  askAuthority(): Promise<Verdict>;
  replicaMissed(): void;
  /** The deployment names another server as the primary. */
  replaced(): void;
}

/** Has one server process's replicas confirm writes, and decides when to go on without one. */
export class ReplicaWatch {
  isWaitForbidden = false;
  private readonly count = new ReplicaCount();
  private waits!: ReplicaWaits;
  private client!: Redis;
  private pauseTimer: NodeJS.Timeout | undefined;
  private asking: Promise<void> | undefined;
  private askedAt = -Infinity;
  /** Until then, the deployment's word that this is the primary stands. */
  private namedUntil = 0;
  private probing: Promise<void> | undefined;
  private nextProbeAt = 0;
  private probeDelay = PROBE_DELAY.first;

  constructor(private readonly host: ReplicaWatchHost) {}

  get needed(): number {
    return this.host.demanded ?? (this.isWaitForbidden ? 0 : this.count.needed);
  }

  get listed(): number {
    return this.count.listed;
  }

  get isReduced(): boolean {
    return this.count.isReduced && this.host.demanded === undefined && !this.isWaitForbidden;
  }

  /** Whether `confirm` has anything to ask. */
  get mustConfirm(): boolean {
    return this.needed > 0 || this.isReduced || !!this.probing || this.isProbeDue();
  }

  get backing(): Backing {
    if (this.isReduced) return 'authority';
    return this.needed > 0 && this.needed >= this.count.listed ? 'replicas' : 'none';
  }

  connected(client: Redis): void {
    const timeout = Math.ceil(this.host.context.timeout / 4);
    this.client = client;
    this.waits = new ReplicaWaits((needed) => client.wait(needed, timeout));
  }

  stop(): void {
    clearTimeout(this.pauseTimer);
    this.pauseTimer = undefined;
  }

  noteListed(replicas: readonly ListedReplica[]): void {
    const wasReduced = this.isReduced;
    this.count.noteListed(replicas, performance.now());
    if (this.count.unproven === 0) [this.nextProbeAt, this.probeDelay] = [0, PROBE_DELAY.first];
    this.countChanged(wasReduced);
  }

  /** Runs with each heartbeat. */
  async review(): Promise<void> {
    const { count } = this;
    const isPausing = count.pauseEndsAt !== undefined;
    if (this.host.demanded !== undefined || this.isWaitForbidden) return;
    if (!isPausing && !count.isReduced) return;
    void this.askAuthority();
    if (count.talking < count.needed + (isPausing ? 0 : 1)) return;
    const confirming = await this.client.wait(count.talking, PROBE_TIMEOUT).catch(() => 0);
    if (confirming >= count.needed) this.noteConfirming(confirming, performance.now());
  }

  /** Resolves with why the writes so far do not count, or with nothing if they do. */
  async confirm(needed: number): Promise<Error | undefined> {
    const sentAt = performance.now();
    // Only a WAIT on the connection that wrote says anything.
    const { waits } = this;
    try {
      if (this.isProbeDue()) this.probing = this.probe().finally(() => (this.probing = undefined));
      if (this.probing) {
        await this.probing;
        needed = Math.max(needed, this.needed);
      }
      const confirming = needed > 0 ? await waits.count(needed) : 0;
      // A count of none, or one for fewer than are needed by now, says nothing of the others.
      if (needed > 0 && needed >= this.needed) this.noteConfirming(confirming, sentAt);
      if (confirming < needed) {
        void this.askAuthority();
        return new Error(`only ${confirming} of ${needed} replicas confirmed the write`);
      }
    } catch (error) {
      return this.waitFailed(error as Error);
    }
    if (!this.isReduced || performance.now() < this.namedUntil) return undefined;
    await this.askAuthority();
    if (performance.now() < this.namedUntil) return undefined;
    return new Error('a replica is missing, and it is not certain that this is still the primary');
  }

  private isProbeDue(): boolean {
    const isAutomatic = this.host.demanded === undefined && !this.isWaitForbidden;
    if (!isAutomatic || this.count.unproven === 0) return false;
    return !this.probing && performance.now() >= this.nextProbeAt;
  }

  /** Lets `WAIT` decide on replicas that show no offset. It must follow a write. */
  private async probe(): Promise<void> {
    this.count.noteProbed(await this.client.wait(this.count.online, PROBE_TIMEOUT));
    if (this.count.unproven === 0) return;
    this.nextProbeAt = performance.now() + this.probeDelay;
    this.probeDelay = Math.min(this.probeDelay * PROBE_DELAY.factor, PROBE_DELAY.longest);
    this.host.context.warn(
      'Redis lists a replica that confirms no WAIT, as while it loads. Locks go on without it, and a failover to it can admit a second holder',
    );
  }

  private noteConfirming(confirming: number, since: number): void {
    const wasReduced = this.isReduced;
    this.count.noteConfirming(confirming, since);
    this.countChanged(wasReduced);
  }

  private countChanged(wasReduced: boolean): void {
    this.watchPause();
    if (wasReduced && !this.isReduced) this.log('has all its replicas confirm locks again');
  }

  private watchPause(): void {
    const endsAt = this.count.pauseEndsAt;
    if (endsAt === undefined) return this.stop();
    if (this.pauseTimer) return;
    this.host.replicaMissed();
    this.pauseTimer = setTimeout(() => this.endPause(), endsAt - performance.now());
  }

  private endPause(): void {
    this.stop();
    this.count.endPause();
    if (!this.isReduced) return;
    this.log(
      `has a replica that does not confirm locks. They go on with ${this.needed} confirming, for as long as this server is named as the primary`,
    );
    this.host.context.nudge();
  }

  private askAuthority(): Promise<void> | undefined {
    const now = performance.now();
    if (this.asking || now - this.askedAt < ASK_EVERY) return this.asking;
    this.askedAt = now;
    return (this.asking = this.host.askAuthority().then((verdict) => {
      this.asking = undefined;
      if (verdict === 'primary') this.namedUntil = now + AUTHORITY_LEASE;
      if (verdict !== 'replaced') return;
      this.namedUntil = 0;
      this.host.replaced();
    }));
  }

  private waitFailed(error: Error): Error | undefined {
    const { demanded, context } = this.host;
    if (!isForbidden(error)) return new Error(error.message);
    if (demanded)
      return new StoreRefusedError(`Redis refuses WAIT, which replicas: ${demanded} needs`);
    this.isWaitForbidden = true;
    context.warn(
      'Redis refuses WAIT, so replicas do not confirm locks and a failover can admit a second holder',
    );
    return undefined;
  }

  private log(text: string): void {
    this.host.context.log(`Redis at ${this.host.serverName()} ${text}`);
  }
}
