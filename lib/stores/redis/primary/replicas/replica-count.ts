/** A replica that stops confirming may have been promoted. A failover shows within this time. */
const REPLICA_PAUSE = 4500;
/** A missing replica that is no longer listed is taken to be removed after this long. */
const REMOVED_AFTER = 60_000;

/** What `INFO replication` says of one replica. */
export interface ListedReplica {
  /** It is so as soon as the snapshot is sent. */
  readonly isOnline: boolean;
  /**
   * It has loaded the data. One that only copies the stream, like `redis-cli`, never gets there,
   * and nor does the placeholder that some services list for their real replicas.
   */
  readonly hasOffset: boolean;
  /** Milliseconds since the primary last heard from it, in whole seconds. */
  readonly silentFor: number;
}

/**
 * How many replicas of one server process must confirm a grant.
 *
 * - Whole: `needed` is every replica that has been counted and not removed.
 * - Pausing: fewer confirm than are needed, so nothing counts.
 * - Reduced: the pause is over, and `needed` is those that still confirm.
 */
export class ReplicaCount {
  needed = 0;
  /** All that `INFO` lists, counted or not. */
  listed = 0;
  /** Those that were heard from just now. */
  talking = 0;
  /** Online replicas with no offset, of which only a `WAIT` can tell whether they confirm. */
  unproven = 0;
  /** Those with no offset that have confirmed one. */
  private proven = 0;
  private counted = 0;
  private mostCounted = 0;
  private wholeAt = 0;
  private pause: { readonly since: number; confirming: number } | undefined;

  get isReduced(): boolean {
    return this.needed < this.mostCounted;
  }

  get pauseEndsAt(): number | undefined {
    return this.pause && this.pause.since + REPLICA_PAUSE;
  }

  noteListed(replicas: readonly ListedReplica[], now: number): void {
    const online = replicas.filter(({ isOnline }) => isOnline);
    const withoutOffset = online.filter(({ hasOffset }) => !hasOffset);
    this.proven = Math.min(this.proven, withoutOffset.length);
    this.unproven = withoutOffset.length - this.proven;
    const counted = [
      ...online.filter(({ hasOffset }) => hasOffset),
      ...withoutOffset.slice(this.unproven),
    ];
    this.counted = counted.length;
    const recent = counted.filter(({ silentFor }) => silentFor <= REPLICA_PAUSE + 1000).length;
    this.listed = replicas.length;
    this.talking = counted.filter(({ silentFor }) => silentFor <= 1000).length;
    // A replica that has failed to confirm is counted again only once it has confirmed.
    if (!this.isReduced) this.needed = Math.max(this.needed, recent);
    if (!this.isReduced) this.wholeAt = now;
    this.mostCounted = Math.max(this.mostCounted, counted.length);
    if (counted.length < this.needed) this.noteConfirming(counted.length, now);
    // A failover prefers a replica that has everything. With none left, it can only go to the missing one.
    const hasSuccessor = this.needed > 0 && this.needed === counted.length && !this.pause;
    if (hasSuccessor && now - this.wholeAt > REMOVED_AFTER) this.mostCounted = this.needed;
  }

  /** So many have confirmed a `WAIT` for all that are online. */
  noteProbed(confirming: number): void {
    const gained = Math.min(Math.max(confirming - this.counted, 0), this.unproven);
    this.proven += gained;
    this.unproven -= gained;
    this.counted += gained;
    this.mostCounted = Math.max(this.mostCounted, this.counted);
    if (gained > 0) this.needed = Math.max(this.needed, this.counted);
  }

  /** How many a probe waits for. */
  get online(): number {
    return this.counted + this.unproven;
  }

  /** @param since When the write that so many have confirmed was sent. */
  noteConfirming(count: number, since: number): void {
    if (count < this.needed) this.pause = { since: this.pause?.since ?? since, confirming: count };
    else this.pause = undefined;
    this.needed = Math.max(this.needed, Math.min(count, this.mostCounted));
  }

  endPause(): void {
    this.needed = this.pause?.confirming ?? this.needed;
    this.pause = undefined;
  }
}
