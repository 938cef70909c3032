import { LockDeadlockError, quote, type KeyRecord } from '../../contract/index.js';
import type { Alarm } from '../../timing/alarm-clock.js';
import { nameHolder, readAbout } from '../calls/holder-info.js';
import type { Locker } from '../locker.js';
import { isOwnMiss } from '../nesting/own-keys.js';
import { randomId } from '../tickets/random-id.js';
import type { Ticket } from '../tickets/ticket.js';
import { KeyList } from '../waiting/key-list.js';
import { isBusy } from '../waiting/refusal.js';
import type { Waiter } from '../waiting/waiter.js';
import { UNLIMITED, WaitGraph, type Link, type Wait } from './circles.js';
import { circleAmongSiblings, heldUpBy, type HeldUp } from './held-up.js';
import { Note, notesKeyOf, readNotes } from './notes.js';

/** Milliseconds between two looks: short while a wait is new, and longer as it grows. */
const PAUSE = { shortest: 10, longest: 200 };
/** One look covers the oldest waits, up to this many notes. A store may show no more holders. */
const MOST_NOTES = 1000;
/** Each wait may hold very many calls up, and a look must not block the event loop. */
const MOST_CALLS_EXAMINED = 50_000;

const REMEDY =
  'This call has given up so that the others can go on. Retry the whole transaction or outer ' +
  'call, or take such keys in one list.';

interface Suspect {
  readonly id: string;
  readonly note: Note;
}

/** Ends waits that form a circle, in this process or across instances. One look runs at a time. */
export class DeadlockDetector implements Alarm {
  heapIndex = -1;
  /** The long waits that may keep other keys held. */
  private readonly suspects = new Map<Waiter, Suspect>();
  private isLooking = false;
  private lastAddedAt = 0;
  private restsUntil = 0;

  constructor(
    private readonly locker: Locker,
    private readonly ttl: number,
  ) {}

  add(waiter: Waiter): void {
    const { call } = waiter;
    const { clock, gateway } = this.locker;
    const mayHoldOthers = call.keys.length > 1 || call.scopes.length > 0 || call.runningCaller();
    if (!mayHoldOthers || isOwnMiss(waiter.miss)) return;
    this.lastAddedAt = clock.now();
    const began = Math.round(Date.now() - (this.lastAddedAt - call.startedAt));
    this.suspects.set(waiter, { id: `${began} ${randomId()}`, note: new Note(gateway, this.ttl) });
    if (!this.isLooking) clock.set(this, this.restsUntil);
  }

  delete(waiter: Waiter): void {
    this.suspects.get(waiter)?.note.erase();
    this.suspects.delete(waiter);
  }

  ring(): void {
    const { clock } = this.locker;
    const startedAt = clock.now();
    this.isLooking = true;
    // A store that fails now is asked again in the next look.
    void this.look()
      .catch(() => {})
      .then(() => {
        const now = clock.now();
        this.isLooking = false;
        this.restsUntil = now + Math.min(Math.max(now - startedAt, PAUSE.shortest), PAUSE.longest);
        const pause = Math.min((now - this.lastAddedAt) / 2, PAUSE.longest);
        if (this.suspects.size > 0) clock.set(this, Math.max(now + pause, this.restsUntil));
      });
  }

  private async look(): Promise<void> {
    this.breakCirclesAmongSiblings();
    const first = await this.findCircles();
    if (first.size === 0) return;
    // The reads are not atomic. Owners are never reused, so what is seen twice was there at once.
    for (const [waiter, circle] of await this.findCircles()) {
      if (signatureOf(circle) !== signatureOf(first.get(waiter) ?? [])) continue;
      giveUp(
        waiter,
        circle.map(({ wait, holder }) => [wait.key, holder.about]),
      );
    }
  }

  private breakCirclesAmongSiblings(): void {
    // A sibling with no caller and one transaction holds up nothing that another could need.
    const nested = [...this.suspects.keys()].filter(
      ({ call }) => call.nesting && (call.runningCaller() ?? call.scopes.length > 1),
    );
    for (const [waiter, heldUp] of examine(nested.reverse())) {
      const circle = circleAmongSiblings(waiter.call, heldUp);
      if (!circle) continue;
      // The circle is gone only once that call has left its siblings.
      return giveUp(
        waiter,
        circle.map(({ key, ahead }) => [key, ahead.settings.about]),
      );
    }
  }

  private async findCircles(): Promise<Map<Waiter, Link[]>> {
    const own = this.writeNotes();
    const graph = await this.readGraph([...own.values()]);
    const circles = new Map<Waiter, Link[]>();
    for (const [waiter, wait] of own) {
      const circle = graph.circleOf(wait);
      if (circle) circles.set(waiter, circle);
    }
    return circles;
  }

  private writeNotes(): Map<Waiter, Wait> {
    const canShare = this.locker.gateway.store.unsupported?.shared === undefined;
    const waits = new Map<Waiter, Wait>();
    let notes = 0;
    for (const [waiter, heldUp] of examine([...this.suspects.keys()].filter(mayBlockOthers))) {
      const { id, note } = this.suspects.get(waiter)!;
      const wait = describe(waiter, id, heldUp);
      if (!wait) continue;
      waits.set(waiter, wait);
      if (canShare) note.write(wait);
      if ((notes += note.size) >= MOST_NOTES) break;
    }
    for (const [waiter, { note }] of this.suspects) if (!waits.has(waiter)) note.erase();
    return waits;
  }

  /** Follows the waits: a key, its holders, their instances' notes, the keys that those name. */
  private async readGraph(own: Wait[]): Promise<WaitGraph> {
    const graph = new WaitGraph();
    const notesRead = new Set([notesKeyOf(this.locker.gateway.instanceId)]);
    for (const wait of own) graph.add(wait);
    for (let waits: readonly Wait[] = own; waits.length > 0;) {
      const keys = [...new Set(waits.map(({ key }) => key))].filter(
        (key) => !graph.records.has(key),
      );
      await Promise.all(keys.map(async (key) => graph.records.set(key, await this.inspect(key))));
      const owners = keys.flatMap((key) => graph.holdersOf(key).map(({ owner }) => owner));
      const unread = owners
        .map(notesKeyOf)
        .filter((key) => !notesRead.has(key) && notesRead.add(key));
      const records = await Promise.all(unread.map((key) => this.inspect(key)));
      for (const wait of records.flatMap(readNotes)) graph.add(wait);
      waits = owners.flatMap((owner) => graph.waitsKeeping(owner));
    }
    return graph;
  }

  private async inspect(key: string): Promise<KeyRecord | null> {
    const { gateway } = this.locker;
    // With no wait left, the application may have closed.
    if (this.suspects.size === 0) return null;
    const { answer } = await gateway.ask(gateway.scheduler.queries, (store) =>
      store.inspect(gateway.prefix + key),
    );
    if (answer instanceof Error) throw answer;
    return answer;
  }
}

function* examine(waiters: Waiter[]): Generator<[Waiter, HeldUp]> {
  let examined = 0;
  for (const waiter of waiters) {
    const heldUp = heldUpBy(waiter.call);
    yield [waiter, heldUp];
    if ((examined += heldUp.size) >= MOST_CALLS_EXAMINED) return;
  }
}

/** Whether it waits for a taken key in the store, while it or its side may hold another. */
function mayBlockOthers({ call, bid, miss = call.miss }: Waiter): boolean {
  if (call.nesting || !miss || !isBusy(miss)) return false;
  if (call.scopes.some((scope) => scope.holderOf(call.locker, miss.key))) return false;
  const listHolds = bid instanceof KeyList && bid.tickets[0]?.state === 'held';
  return listHolds || call.scopes.length > 0 || call.caller !== undefined;
}

/** Nothing if the waiter holds nobody up, or waits for a key that its own side has. */
function describe(
  { call, bid, miss = call.miss }: Waiter,
  id: string,
  all: HeldUp,
): Wait | undefined {
  const { key } = miss!;
  const isHeld = ({ state }: Ticket): boolean => state === 'held';
  const heldUp = [...all].filter(([{ locker }]) => locker === call.locker);
  const listTickets = bid instanceof KeyList ? bid.tickets.filter(isHeld) : [];
  const othersTickets = heldUp.flatMap(([{ tickets }]) => tickets.filter(isHeld));
  const held = [...othersTickets, ...listTickets];
  // Such a call may be a listener that nobody awaits. A list may have won the key since its miss.
  const hasKey =
    heldUp.some(
      ([{ keys, tickets }, delay]) => !delay && tickets.length > 0 && keys.includes(key),
    ) || listTickets.some(({ name }) => name === key);
  if (hasKey || held.length === 0) return undefined;
  return {
    id,
    key,
    limit: Math.min(call.settings.limit, UNLIMITED),
    holds: Object.fromEntries(held.map(({ owner, limit }) => [owner, Math.min(limit, UNLIMITED)])),
    mayGiveUp: othersTickets.length > 0,
  };
}

function signatureOf(circle: Link[]): string {
  return JSON.stringify(circle.map(({ wait, holder }) => [wait.id, holder.owner]));
}

function giveUp(waiter: Waiter, circle: [key: string, about: string | undefined][]): void {
  const [key, blocker] = circle[0]!;
  const steps = circle.map(([one, about]) => `${quote(one)} is held by ${nameHolder(about)}`);
  const reason = `calls wait for each other in a circle: ${steps.join(', which waits, and ')}, which waits for this call. ${REMEDY}`;
  const cycle = circle.map(([one]) => one);
  waiter.refuse({ key, blocker, error: new LockDeadlockError(cycle, reason, readAbout(blocker)) });
}
