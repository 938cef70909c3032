/** One row for each ticket. */
export const TICKETS = 'distributed_locks';
/** A fixed set of rows that order claims and count fencing tokens. */
export const COUNTERS = 'distributed_lock_counters';

/** A row of a result, with its values in the order of the statement's columns. */
export type Row = readonly unknown[];

/** What a session reports besides the answers to its statements. */
export interface SessionEvents {
  ended(): void;
  /** Another session has published this text. */
  heard(message: string): void;
}

/** One network connection. */
export interface Session {
  /** Resolves once it can be used, with whether it will hear what others publish. */
  readonly ready: Promise<boolean>;
  /** Sends the statements in one round trip, and gives each one's rows. */
  run(statements: readonly string[]): Promise<Row[][]>;
  /** Closes the socket without waiting for the server. */
  destroy(): void;
}

/** What an error of the server means to the store. Any other leaves the outcome unknown. */
export type Fault = 'no-table' | 'rolled-back' | 'password' | 'database' | 'privilege' | 'schema';

/** What differs between SQL servers. */
export interface Dialect {
  readonly name: string;
  /** The server's clock in epoch milliseconds. */
  readonly clock: string;
  /** The clock as it was at `begin`. */
  readonly now: string;
  /** Starts a READ COMMITTED transaction. */
  begin(timeout: number): string[];
  readonly commit: readonly string[];
  /** Creates the tables, even if others do so at the same time. */
  readonly create: readonly string[];
  /** A literal for these bytes. No other text from outside enters a statement. */
  bytes(hex: string): string;
  /** A derived table `c` that has these rows. */
  values(columns: readonly string[], rows: readonly (string | number)[][]): string;
  /** Ends an INSERT into the counters, up to the assignment for a row that exists. */
  readonly onDuplicate: string;
  /**
   * Updates, or without `set` deletes, the matching tickets that nobody has locked. The first
   * statement returns their owners.
   */
  change(where: string, set?: string): string[];
  /** Publishes each text `c.message` of a FROM clause, where the server can. */
  publish?(from: string): string;
  /** Selects the `owner` of the matching tickets, and keeps them from being deleted. */
  guard(where: string): string;
  /** What a guard that found no ticket must run to get out of the store's way. */
  readonly unguard?: string;
  /** Whether a guard's error says that the ticket has been deleted. */
  wasDeleted?(error: unknown): boolean;
  /** By the `code` of the client's error. */
  readonly faults: Readonly<Record<string, Fault>>;
}

/** A server and the way to it. */
export interface Database {
  readonly dialect: Dialect;
  /** The most sessions that one application opens. */
  readonly connections: number;
  connect(events: SessionEvents, timeout: number): Session;
}
