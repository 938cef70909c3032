import type { Safeguard } from '../../contract/index.js';
import type { Refusals } from '../common/refusals.js';

/** One row for each ticket. */
export const TICKETS = 'distributed_locks';
/** A fixed set of rows that order claims and count fencing tokens. */
export const COUNTERS = 'distributed_lock_counters';
/** How many bytes of a ticket's `about` are kept. */
export const LONGEST_ABOUT = 8192;
/** What the store's connections call themselves. */
export const APPLICATION_NAME = 'nestjs-distributed-lock';

/** A row of a result, with its values in the order of the statement's columns. */
export type Row = readonly unknown[];

/** What one statement gave. */
export interface Result {
  readonly rows: Row[];
  /** How many rows an UPDATE or DELETE matched. */
  readonly count: number;
  /** What an INSERT passed to `Dialect.report`. */
  readonly reported?: number;
}

/** Writes values into a statement. No text of a lock's enters one in any other way. */
export interface Values {
  bytes(hex: string): string;
  number(value: number): string;
}

/** A function is a statement that comes again with other values, so a session may prepare it. */
export type Statement = string | ((values: Values) => string);

/** What is sent in one round trip. */
export interface Request {
  /** These run in one READ COMMITTED transaction. */
  readonly writes: readonly Statement[];
  /** These run after its commit. */
  readonly reads: readonly Statement[];
}

/** Sends a request, and gives the results of its writes and then of its reads. */
export type Send = (request: Request) => Promise<Result[]>;

/** What a session reports besides the answers to its requests. */
export interface SessionEvents {
  ended(): void;
  /** Another session has published this text. */
  heard(message: string): void;
}

/** One network connection. */
export interface Session {
  /** Whether it hears what other sessions publish. */
  readonly hears: boolean;
  /** The server's number for the process or thread that serves it, if it has one to itself. */
  readonly backend: number | undefined;
  open(): Promise<void>;
  send(request: Request): Promise<Result[]>;
  /** Makes it usable again after a request has failed. */
  rollBack(): Promise<unknown>;
  /** Asks the server to give up the request that is under way, where that is possible. */
  cancel?(): void;
  /** Closes the socket without waiting for the server. */
  destroy(): void;
}

/** A change to the tickets that nobody has locked. Its parts are given the time as SQL. */
export interface RowChange {
  readonly owners: readonly string[];
  /** What else must be true of a row. */
  readonly where: (now: string, values: Values) => string;
  /** The assignments. Without them the row is deleted. */
  readonly set?: (now: string, values: Values) => string;
  /** Whether the assignments give the row another owner. */
  readonly movesRow?: boolean;
}

/** How to write statements for one server and one pair of tables. */
export interface Dialect {
  /** The tables' full names, which no setting of a session can turn to other tables. */
  readonly tickets: string;
  readonly counters: string;
  /** The server's clock in epoch milliseconds. */
  readonly clock: string;
  readonly literals: Values;
  /** How many bytes fit in the column `about`. */
  readonly longestAbout: number;
  /** A derived table `c` that has these rows. */
  derivedTable(columns: readonly string[], rows: readonly string[][]): string;
  /** Ends an INSERT into the counters, up to the assignment for a row that exists. */
  readonly onDuplicate: string;
  /** For one owner, the last statement counts its row. For more, one returns the owners changed. */
  change(change: RowChange): Statement[];
  /** An expression that publishes a value, where the server can. */
  publish?(message: string): string;
  /** An expression of value 0 that hands a number to the result of its INSERT, where that pays. */
  report?(value: string): string;
  /** Selects the `owner` of the matching tickets, and keeps them from being deleted. */
  guard(where: string): string;
  /** What a guard that found no ticket must run to get out of the store's way. */
  readonly unguard?: string;
}

/** Where the tables are, or are to be. */
export interface Tables {
  readonly dialect: Dialect;
  /** Creates them, even if others do so at the same time. */
  readonly create: Request;
}

/** The errors after which a connection is still of use. */
export type Fault = 'no-table' | 'deadlock' | 'timed-out';

/** The settings that both stores take from their pool options. Times are in milliseconds. */
export interface PoolSettings {
  /** The most sessions that one application opens. */
  readonly connections: number;
  readonly connectTimeout: number;
  /** With 0, an idle connection stays open. */
  readonly idleTimeout: number;
}

/** A server and the way to it. */
export interface Database {
  readonly name: string;
  readonly pool: PoolSettings;
  readonly createTables: boolean;
  /** By the `code` of the client's error. */
  readonly faults: Readonly<Record<string, Fault>>;
  /** Their patterns are tried on the error's code, a space and its message. */
  readonly refusals: Refusals;
  /** For the tables that were found last. */
  dialect?: Dialect;
  /** The server ends a session's own waits for a lock after about `timeout` milliseconds. */
  createSession(events: SessionEvents, timeout: number): Session;
  findTables(send: Send, warn: (message: string) => void): Promise<Tables>;
  /** Selects a row if the backend has been at work on one statement for that long or longer. */
  selectIfBusy(backend: number, seconds: number): string;
  /** The statement whose rows `safeguards` judges. */
  readonly selectSettings: string;
  safeguards(settings: readonly Row[], hears: boolean): Safeguard[];
}
