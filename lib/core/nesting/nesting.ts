import { LockBusyError } from '../../contract/index.js';
import { LightSignal, onAbort } from '../../timing/on-abort.js';
import { Call } from '../calls/call.js';
import { markTransaction } from '../calls/holder-info.js';
import type { Miss } from '../tickets/bid.js';
import { confirmAll, type OnConfirmed } from '../tickets/loss.js';
import type { Ticket } from '../tickets/ticket.js';
import { ABORTED, waitLocally } from '../waiting/waiter.js';
import { barringScope, NO_UPGRADE } from './own-keys.js';
import type { Scope } from './scope.js';
import { ticketOf, type SharedKey, type Sibling } from './shared-key.js';

/** Gets a call its lock in some other way. */
export type Take = (call: Call) => Promise<Miss | undefined>;

/**
 * Lets a call stand on keys that its callers or its transaction already hold. It waits for its
 * siblings, and has a further call take the keys that nobody holds yet.
 */
export class Nesting {
  /** Its places among its siblings. */
  readonly places = new Map<SharedKey, Sibling>();
  /** By key index, the call that it stands on. */
  readonly parents: (Call | undefined)[] = [];
  /** Those whose locks it keeps from being released, each with the tickets that it has of them. */
  private readonly used = new Map<Call, Ticket[]>();
  private turnsLacking = 0;
  private recallSignal: LightSignal | undefined;

  /** @param sharedKeys By key index. A transaction has one for each key, a caller only for its own. */
  constructor(
    readonly call: Call,
    private readonly sharedKeys: readonly (SharedKey | undefined)[],
    private readonly scope: Scope | undefined,
  ) {}

  /** @throws LockLostError or LockBusyError if a parent cannot give the call its key. */
  async enter(take: Take): Promise<Miss | undefined> {
    const { call } = this;
    call.nesting = this;
    try {
      const miss = (await this.awaitSiblings()) ?? (await this.findParents(take));
      if (miss) return miss;
      const tickets = call.keys.map((key, index) => ticketOf(this.parents[index]!, key));
      call.hold(tickets, call.locker.clock.now());
      tickets.forEach((ticket, index) => this.used.get(this.parents[index]!)!.push(ticket));
      for (const parent of this.used.keys()) parent.addNested(call);
      return undefined;
    } finally {
      if (call.state === 'waiting') {
        call.nesting = undefined;
        this.leave(() => {});
      }
    }
  }

  /** It is the call's turn on one more key. */
  admitted(): void {
    if (--this.turnsLacking === 0) this.call.waiter?.end(undefined);
  }

  /** A sibling has got, or is done with, a key that this call asks the store for. */
  recall(): void {
    this.recallSignal?.abort();
  }

  leave(done: OnConfirmed): void {
    const { call, sharedKeys } = this;
    this.parents.forEach((parent, index) => sharedKeys[index]?.giveBack(parent!));
    for (const [shared, sibling] of this.places) shared.leave(sibling);
    // In a transaction, a loss after the call has returned still aborts its signal.
    if (!this.scope) for (const parent of this.used.keys()) parent.nested?.delete(call);
    confirmAll(
      [...this.used],
      ([parent, tickets], reply) => parent.removeUser(reply, tickets),
      done,
    );
  }

  /** A call queues for all its keys in one step, so that siblings cannot wait in a circle. */
  private awaitSiblings(): Promise<Miss | undefined> | undefined {
    const { call, places } = this;
    for (const shared of this.sharedKeys) {
      if (!shared) continue;
      const { caller } = shared;
      const limit = shared.limitFor(call);
      const sibling = { nesting: this, limit, previous: undefined, next: undefined };
      if (caller) this.use(caller);
      places.set(shared, sibling);
      this.turnsLacking++;
      shared.join(sibling);
    }
    if (this.turnsLacking === 0) return undefined;
    const [{ key, inside }] = [...places].find(([shared, own]) => !shared.inside.has(own))!;
    const [ahead] = inside;
    return waitLocally(call, { key, blocker: ahead!.nesting.call.settings.about });
  }

  private async findParents(take: Take): Promise<Miss | undefined> {
    const { call, parents, sharedKeys, scope } = this;
    for (;;) {
      const barred = scope && barringScope(call, [scope]);
      if (barred) return barred;
      sharedKeys.forEach((shared, index) => {
        const parent = parents[index] ? undefined : shared?.borrow();
        if (parent) this.standOn(parent, index);
      });
      const lacking = [...call.keys.keys()].filter((index) => !parents[index]);
      if (lacking.length === 0) return undefined;
      const miss = await this.takeLacking(lacking, take);
      if (miss?.error !== ABORTED || call.signal?.aborted) return miss;
    }
  }

  private standOn(parent: Call, keyIndex: number): void {
    const { call } = this;
    const key = call.keys[keyIndex]!;
    this.parents[keyIndex] = parent;
    this.use(parent);
    parent.heldAt(call.locker.clock.now());
    if (parent.loss) throw parent.loss;
    // The ticket's limit counts, because the parent may itself be a reader inside a writer.
    if (call.settings.limit < ticketOf(parent, key).limit) {
      const own = this.scope ? 'transaction' : 'caller';
      throw new LockBusyError(key, `its own ${own} shares it with others, and ${NO_UPGRADE}`);
    }
  }

  private async takeLacking(lacking: number[], take: Take): Promise<Miss | undefined> {
    const { call, scope } = this;
    const sharedKeys = lacking.flatMap((index) => this.sharedKeys[index] ?? []);
    const signal = (this.recallSignal = new LightSignal());
    const stopListening = call.signal && onAbort(call.signal, () => signal.abort());
    if (call.signal?.aborted) signal.abort();
    const rest = this.callFor(lacking, signal);
    for (const shared of sharedKeys) shared.askers.add(this);
    try {
      const miss = await take(rest);
      if (miss) return miss;
      for (const index of lacking) this.parents[index] = rest;
      for (const shared of sharedKeys) shared.add(rest);
      this.use(rest);
      scope?.keep(rest);
      rest.leaveTickets();
      call.locker.announce(rest);
      return undefined;
    } finally {
      stopListening?.();
      if (rest.state === 'waiting') call.locker.forget(rest);
      for (const shared of sharedKeys) shared.askers.delete(this);
      for (const shared of sharedKeys) shared.recallAskers();
    }
  }

  private callFor(keyIndexes: number[], signal: LightSignal): Call {
    const { call } = this;
    const { locker, settings, scopes, startedAt } = call;
    const keys = keyIndexes.map((index) => call.keys[index]!);
    const about = this.scope ? markTransaction(settings.about) : settings.about;
    const rest = new Call(locker, keys, { ...settings, about }, signal, call, scopes, startedAt);
    rest.site = call.site;
    rest.runsWork = true;
    return locker.track(rest);
  }

  private use(parent: Call): void {
    if (this.used.has(parent)) return;
    parent.addUser();
    this.used.set(parent, []);
  }
}
