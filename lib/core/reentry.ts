import { LockBusyError, type Ticket } from '../contract/index.js';
import type { Obstacle } from './acquisition.js';
import type { Holders } from './holders.js';
import type { Loss, Verdict } from './lease.js';
import { callerHolding } from './lock-context.js';
import { askAll, LockHandle, type Tenure } from './lock-handle.js';
import { onAbort } from './on-abort.js';
import type { Call } from './waiter.js';

/** For each lock and key, the end of the last re-entrant call that has queued under it. */
const lastInTurn = new WeakMap<LockHandle, Map<string, Promise<unknown>>>();

/** A re-entrant call's footing: for each key a caller's lock, or one taken for the other keys. */
export class Reentry implements Tenure {
  private outers: LockHandle[];
  private handle: LockHandle | undefined;
  private endTurn!: () => void;

  /** Nothing if the call's callers hold none of its keys. */
  static for(call: Call, holders: Holders): Reentry | undefined {
    const owners = call.keys.map((key) => callerHolding(key, call.caller, holders));
    owners.forEach((owner, index) => {
      owner?.assertHeld();
      if (!owner || call.plan.limit >= owner.plan.limit) return;
      const reason = 'its own caller shares it with others, and a lock cannot be upgraded';
      throw new LockBusyError(call.keys[index]!, reason);
    });
    return owners.some(Boolean) ? new Reentry(call, owners, holders) : undefined;
  }

  private constructor(
    private readonly call: Call,
    private owners: readonly (LockHandle | undefined)[],
    private readonly holders: Holders,
  ) {
    this.outers = [...new Set(owners)].filter((owner) => owner !== undefined);
    for (const outer of this.outers) outer.users++;
  }

  async enter(
    take: (call: Call) => Promise<LockHandle | Obstacle>,
  ): Promise<LockHandle | Obstacle> {
    const { call } = this;
    const otherKeys = call.keys.filter((_, index) => !this.owners[index]);
    let outcome: LockHandle | Obstacle | undefined = await this.awaitTurn();
    if (!outcome && otherKeys.length > 0) outcome = await take({ ...call, keys: otherKeys });
    if (outcome instanceof LockHandle) {
      const fresh = outcome;
      this.owners = this.owners.map((owner) => owner ?? fresh);
      this.outers.push(fresh);
    } else if (outcome) {
      this.leave(() => {});
      return outcome;
    }
    const handle = (this.handle = new LockHandle(call, this, 0, this.holders));
    for (const outer of this.outers) {
      (outer.nested ??= new Set()).add(handle);
      if (outer.loss) handle.lose({ key: outer.loss.key, reason: 'its caller had lost it' });
    }
    return handle;
  }

  ticketAt(keyIndex: number): Ticket {
    const owner = this.owners[keyIndex]!;
    return owner.tenure.ticketAt(owner.keys.indexOf(this.call.keys[keyIndex]!));
  }

  tokenAt(keyIndex: number): number {
    const owner = this.owners[keyIndex]!;
    return owner.tokenAt(owner.keys.indexOf(this.call.keys[keyIndex]!));
  }

  check(now: number): void {
    for (const outer of this.outers) outer.tenure.check(now);
  }

  lost(loss: Loss): void {
    for (const outer of this.outers) outer.tenure.lost(loss);
  }

  confirm(verdict: Verdict): void {
    askAll(this.outers, (outer, reply) => outer.tenure.confirm(reply), verdict);
  }

  leave(verdict: Verdict): void {
    this.endTurn();
    for (const outer of this.outers) outer.nested?.delete(this.handle!);
    askAll(this.outers, (outer, reply) => outer.drop(reply), verdict);
  }

  /** Queues for all keys in one step, so that calls under one parent cannot wait in a circle. */
  private awaitTurn(): Promise<Obstacle | undefined> {
    const { keys, plan, signal } = this.call;
    const { clock } = this.holders;
    const ended = new Promise<void>((resolve) => (this.endTurn = resolve));
    const earlier = this.owners.map(async (owner, index) => {
      if (!owner) return;
      const turns = lastInTurn.get(owner) ?? new Map<string, Promise<unknown>>();
      const previous = turns.get(keys[index]!);
      lastInTurn.set(owner, turns.set(keys[index]!, previous?.then(() => ended) ?? ended));
      await previous;
    });
    return new Promise((resolve) => {
      const settle = (obstacle?: Obstacle): void => {
        clock.clear(alarm);
        stopListening?.();
        resolve(obstacle);
      };
      const answer = { held: false, retryIn: 0, blocker: this.outers[0]!.plan.about } as const;
      const giveUp = (): void => settle({ key: keys[this.owners.findIndex(Boolean)]!, answer });
      const alarm = clock.after(plan.wait, giveUp);
      const stopListening = signal && onAbort(signal, giveUp);
      void Promise.all(earlier).then(() => settle());
    });
  }
}
