// Reads the roster's channel. Anyone can publish there, so whatever has another shape is ignored.
import { HOLD, INSTANCE, isEnding, MISSED, type Fact, type RosterNews } from './roster.js';

/** What `forceRelease` publishes, and release 0.2 also for `resume`: `facts['ended:<owner>']`. */
export interface EndedHold {
  readonly key: string;
  readonly owner: string;
  readonly lastsFor: number;
}

const ENDED = 'ended:';
const PRESENCE = { lease: 'number', spare: 'number', epoch: 'string', about: 'string' };
const LISTING = {
  key: 'string',
  about: 'string',
  limit: 'number',
  token: 'number',
  acquiredAt: 'number',
};

function hasFields(value: unknown, types: Record<string, string>): boolean {
  if (typeof value !== 'object' || value === null) return false;
  return Object.entries(types).every(([name, type]) => typeof Reflect.get(value, name) === type);
}

function isFact(value: unknown): value is Fact {
  if (!hasFields(value, { 0: 'string', 1: 'number', 2: 'number' })) return false;
  const [name, , , body] = value as Fact;
  if (!hasFields(body, {})) return false;
  if (name.startsWith(INSTANCE)) return hasFields(body, PRESENCE);
  if (!name.startsWith(HOLD)) return name.startsWith(MISSED);
  return hasFields(body, isEnding(value as Fact) ? { key: 'string' } : LISTING);
}

function readEnded(facts: unknown): EndedHold[] {
  return Object.entries(facts ?? {}).flatMap(([name, fact]: [string, EndedHold]) => {
    if (!name.startsWith(ENDED) || !hasFields(fact, { key: 'string', lastsFor: 'number' }))
      return [];
    return { key: fact.key, owner: name.slice(ENDED.length), lastsFor: fact.lastsFor };
  });
}

export function readNews(message: string): { news?: RosterNews; ended: EndedHold[] } {
  let parsed: (RosterNews & { facts?: unknown }) | null;
  try {
    parsed = JSON.parse(message) as typeof parsed;
  } catch {
    return { ended: [] };
  }
  const ended = readEnded(parsed?.facts);
  if (!parsed || !hasFields(parsed, { home: 'number', epoch: 'string' })) return { ended };
  const { changes = [] } = parsed;
  const isWellFormed = Array.isArray(changes) && changes.every(isFact);
  return isWellFormed ? { news: parsed, ended } : { ended };
}
