import { INSTANCE, MISSED, type Fact, type Presence } from './roster.js';

/** What memory has of a fact about an instance. */
export interface Entry<Body = Presence> {
  readonly name: string;
  readonly serial: number;
  readonly body: Body;
  /** When the fact ends, on the monotonic clock. */
  readonly until: number;
  /** The epoch of the roster that is known to have it. */
  storedIn: string;
}

/** Whether the instance may hold locks that the roster does not list. */
export const mayHold = ({ body, until }: Entry, now: number): boolean =>
  body.lease > 0 && until - body.spare > now;

/** This instance's memory of one primary's instances, which outlives the server. */
export class Fleet {
  /** Instances that have listed all that they hold, although the server still had them as active. */
  readonly outdated = new Set<string>();
  private readonly entries = new Map<string, Entry<unknown>>();

  learn([name, serial, lastsFor, body]: Fact, storedIn: string, now: number): void {
    const known = this.entries.get(name);
    if (!known || known.serial < serial) {
      this.entries.set(name, { name, serial, body, until: now + lastsFor, storedIn });
    } else if (known.serial === serial) {
      known.storedIn = storedIn;
    } else if ((body as Presence).lease > 0 && (known.body as Presence).lease === 0) {
      this.outdated.add(name.slice(INSTANCE.length));
    }
  }

  /** A new primary of a Cluster gets its slots from the others, with their instances' locks. */
  borrow(other: Fleet, now: number): void {
    for (const entry of other.presences(now))
      if (mayHold(entry, now)) this.learn(toFact(entry, now), '', now);
  }

  presenceOf(instanceId: string): Entry | undefined {
    return this.entries.get(INSTANCE + instanceId) as Entry | undefined;
  }

  presences(now: number): Entry[] {
    return this.startingWith(INSTANCE, now) as Entry[];
  }

  /** The epochs whose roll calls closed without this instance. */
  missedBy(instanceId: string, now: number): string[] {
    const prefix = `${MISSED}${instanceId}:`;
    return this.startingWith(prefix, now).map(({ name }) => name.slice(prefix.length));
  }

  /** What this instance knows and the roster of this epoch does not. */
  missingFrom(epoch: string, now: number): Fact[] {
    const missing = this.startingWith('', now).filter(({ storedIn }) => storedIn !== epoch);
    return missing.map((entry) => toFact(entry, now));
  }

  private startingWith(prefix: string, now: number): Entry<unknown>[] {
    const found: Entry<unknown>[] = [];
    for (const entry of this.entries.values()) {
      if (entry.until <= now) this.entries.delete(entry.name);
      else if (entry.name.startsWith(prefix)) found.push(entry);
    }
    return found;
  }
}

const toFact = ({ name, serial, until, body }: Entry<unknown>, now: number): Fact => [
  name,
  serial,
  Math.ceil(until - now),
  body,
];
