import { DRIFT } from './announcer.js';
import type { Entry } from './fleet.js';
import { AUTHORITY_LEASE } from './hold-off.js';
import type { RecoveryHost } from './host.js';
import { MOST_LISTED, toFact, type Hold, type KeptHold } from './kept-holds.js';
import { findTickets, inGroups } from './records.js';
import { PAGE_SIZE } from './restater.js';
import type { RosterCopy } from './roster-copy.js';
import { INSTANCE, type Fact, type Presence } from './roster.js';

/** Two readings of one expiry differ by less than this. */
const SAME_EXPIRY = 500;

/** Stores holds in the roster while it has room, and resolves with those that it had none for. */
export async function list(
  host: RecoveryHost,
  roster: RosterCopy,
  holds: KeptHold[],
  most: number,
): Promise<KeptHold[]> {
  const { kept } = host.instance;
  if (kept.listed.size + holds.length > most) kept.prune(performance.now());
  while (holds.length > 0 && kept.listed.size < most) {
    const page = holds.splice(0, Math.min(PAGE_SIZE, most - kept.listed.size));
    const standing = page.filter(({ owner }) => !kept.ended.has(owner));
    await roster.change({ facts: standing.map((hold) => toFact(hold, performance.now())) });
  }
  return holds;
}

/**
 * Lists the holds of instances that have stopped stamping, so that no roll call waits for them.
 * No grant that they get from now on counts without a new stamp, so the search misses none.
 */
export async function strikeOff(
  host: RecoveryHost,
  roster: RosterCopy,
  names: readonly string[],
  staleBefore: number,
): Promise<void> {
  const { epoch } = roster;
  const { kept } = host.instance;
  const holds = await findHolds(host, names.map(idOf));
  if (!holds || roster.epoch !== epoch) return;
  const { stale = [] } = await roster.change({ staleBefore });
  const ids = stale.filter((name) => names.includes(name)).map(idOf);
  const isNew = ({ owner, expiresAt }: Hold): boolean =>
    ids.some((id) => owner.startsWith(id)) &&
    expiresAt > (kept.listed.get(owner)?.expiresAt ?? 0) + SAME_EXPIRY;
  const listings = holds.filter(isNew).map((one) => kept.compact(one, one.owner, one.expiresAt));
  const leftOver = await list(host, roster, listings, MOST_LISTED.struck);
  if (roster.epoch !== epoch) return;
  const facts = ids.flatMap((id) => {
    const hasUnlisted = leftOver.some(({ owner }) => owner.startsWith(id));
    return struckPresence(roster, id, hasUnlisted);
  });
  await roster.change({ facts, staleBefore });
}

const idOf = (name: string): string => name.slice(INSTANCE.length);

/** Resolves with nothing if some slot could not be searched. */
async function findHolds(host: RecoveryHost, ids: string[]): Promise<Hold[] | undefined> {
  await host.refreshSlots();
  const slots = host.instance.layout.slots().filter((slot) => host.servesSlot(slot));
  const holds: Hold[] = [];
  const isWhole = await inGroups(slots, async (slot) => {
    for (const { hold } of await findTickets(host, slot, ids)) if (hold) holds.push(hold);
  });
  return isWhole ? holds : undefined;
}

/**
 * An absentee gets no lease until it has announced itself again. The roster must say so, or each
 * further loss would wait for it anew.
 */
export async function limitAbsentees(roster: RosterCopy): Promise<void> {
  const now = performance.now();
  // Until then it may still be granted locks by a primary that has been replaced.
  if (roster.isClosed || now < roster.holdOff(now).openedAt + AUTHORITY_LEASE) return;
  const isUnlimited = ({ serial, body }: Entry): boolean =>
    body.isActive && body.epoch !== roster.epoch && Number.isInteger(serial);
  const facts = roster.fleet
    .presences(now)
    .filter(isUnlimited)
    .map((entry) => amended(entry, entry.body.lease, {}));
  if (facts.length > 0) await roster.change({ facts });
}

function struckPresence(roster: RosterCopy, id: string, hasUnlisted: boolean): Fact<Presence>[] {
  const now = performance.now();
  const entry = roster.fleet.presenceOf(id);
  if (!entry) return [];
  const { lease } = entry.body;
  // The records lack what it held before a roll call that it has not answered.
  const absence = roster.holdOff(now).absentees.find(({ instanceId }) => instanceId === id);
  const holdsFor = hasUnlisted ? lease : Math.max(Math.ceil((absence?.until ?? 0) - now), 0);
  return [amended(entry, holdsFor, { isActive: false, lease: holdsFor > 0 ? lease : 0 })];
}

/** A word about another instance. Its serial beats that instance's last, and loses to its next. */
function amended(entry: Entry, holdsFor: number, changes: Partial<Presence>): Fact<Presence> {
  const { name, serial, body, until } = entry;
  const lastsFor = Math.max(Math.ceil(until - performance.now()), holdsFor) + DRIFT;
  const presence = { ...body, ...changes, spare: lastsFor - holdsFor };
  return [name, (serial + Math.floor(serial + 1)) / 2, lastsFor, presence];
}
