// What instances and lua/roster-script.lua say to each other. docs/recovery.md explains why.

/**
 * One entry of a roster, with the milliseconds that it has left. Of two facts with one name, the
 * one with the greater serial is true, and an `Ending` beats every other.
 */
export type Fact<Body = unknown> = [name: string, serial: number, lastsFor: number, body: Body];

/** `instance:<id>` is a `Presence`. */
export const INSTANCE = 'instance:';
/** `missed:<id>:<epoch>` says that granting resumed without that instance. */
export const MISSED = 'missed:';
/** `hold:<owner>` is a `Listing` or an `Ending`. */
export const HOLD = 'hold:';

/** What stands behind grants: every replica, nothing, or the word that this is still the primary. */
export type Backing = 'replicas' | 'none' | 'authority';

/** Whether an instance may hold locks that the roster does not list. */
export interface Presence {
  /** The longest of those leases. It is 0 if there are none. */
  readonly lease: number;
  /** They have all ended this many milliseconds before the fact does. */
  readonly spare: number;
  /** Whether it stamps, and may get more. */
  readonly isActive: boolean;
  readonly backing: Backing;
  /** The last roll call that it has answered. */
  readonly epoch: string;
  /** Whether it has lost holds whose holders do not know yet. */
  readonly isTelling?: boolean;
  /** Its process and host, for the log. */
  readonly about: string;
}

/** A hold that any instance may restate. */
export interface Listing {
  /** The lock key in Redis. */
  readonly key: string;
  readonly limit: number;
  readonly about: string;
  readonly token: number;
  readonly acquiredAt: number;
}

/** A hold that must not come back. Its serial is the time, because only the newest are kept. */
export interface Ending {
  readonly key: string;
  readonly isEnded: true;
}

/** The state of a roster's latest roll call. Times are milliseconds on the server's clock. */
export interface Header {
  /** Random. It changes when someone notices a loss, which opens a roll call. */
  readonly epoch: string;
  /** Counts the changes, so that an instance can ask for those that it lacks. */
  readonly version: number;
  /** The version of the newest `Ending` that was dropped to make room. */
  readonly droppedUpTo: number;
  readonly openedAt: number;
  /** Whatever replicas had confirmed and is now missing was lost before this time. */
  readonly forgotAt: number;
  /** Nothing is granted before the roll call is closed, and nothing is restated after. */
  readonly isClosed?: boolean;
  /** Someone has seen the server down, and knows none of those who were using it. */
  readonly awaitsStrangers?: boolean;
  /** Set by an instance without pub/sub: holders that it never heard of may have this backing. */
  readonly unheardBacking?: Backing;
}

/** Has a roll call opened if the server has forgotten something. */
export interface LossCheck {
  readonly newEpoch: string;
  /** A lower stored token shows a loss, unless a roll call after `seenOpenedAt` has covered it. */
  readonly seenToken: number;
  readonly seenOpenedAt: number;
}

/** It is made only if the roster still has the request's epoch, and meets the conditions. */
export interface RosterChange {
  readonly facts?: readonly Fact[];
  readonly header?: Partial<Header>;
  /** Raises the stored token, which every instance then exceeds. */
  readonly seenToken?: number;
  /** Renews the stamp of the fact with this name. The fact must still have this serial. */
  readonly stamp?: [name: string, serial: number];
  /** Asks for the task of striking off those whose stamps are stale. */
  readonly watches?: boolean;
  /** Asks whose stamps are older than this, and leaves the facts of all others alone. */
  readonly staleBefore?: number;
  readonly onlyIfOpen?: boolean;
  readonly onlyAtVersion?: number;
  /** The facts are not published, because nearly everyone has them. */
  readonly isQuiet?: boolean;
}

export interface RosterRequest extends RosterChange {
  readonly epoch: string;
  /** The version up to which the instance has read that epoch's facts. */
  readonly since: number;
  readonly check?: LossCheck;
}

export interface RosterReply {
  readonly serverTime: number;
  readonly token: number;
  readonly header?: Header;
  /** A page of the facts that the instance lacks, which brings it to the version `upTo`. */
  readonly facts: readonly Fact[];
  readonly upTo: number;
  /** Whether the change was made. */
  readonly isDone: boolean;
  /** The names of facts whose stamps are older than `staleBefore`. */
  readonly stale?: readonly string[];
  readonly staleBefore?: number;
  /** Whether `PUBLISH` failed, if it was tried. */
  readonly cannotPublish?: boolean;
}

/** What the roster's script publishes. */
export interface RosterNews {
  /** The slot that keeps this roster. */
  readonly home: number;
  readonly epoch: string;
  readonly version: number;
  readonly serverTime: number;
  /** If given, `changes` is all that has changed since this version. */
  readonly from?: number;
  readonly changes?: readonly Fact[];
  /** An active instance is alive, so idle ones need not watch the stamps. */
  readonly isWatched?: boolean;
}

export const isEnding = (fact: Fact): fact is Fact<Ending> => (fact[3] as Ending).isEnded === true;

/** The roster has another epoch by now, so the server has forgotten something again. */
export class EpochChangedError extends Error {
  constructor() {
    super('Redis has been restarted, replaced or flushed');
  }
}
