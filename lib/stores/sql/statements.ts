import { TOKENS_PER_GRANT } from '../../contract/index.js';
import type { Dialect, RowChange, Statement, Values } from './database.js';
import { entryRows, type Entry } from './entries.js';
import { aboutRows, among, hex, textValue } from './literals.js';
import { hashOf, stripeOf } from './stripes.js';

/** Gives an exclusive hold's row to another owner. It keeps its place and its token. */
export interface Transfer {
  readonly key: string;
  readonly from: string;
  readonly to: string;
  readonly about: string;
  /** Milliseconds from now. */
  readonly lease: number;
}

/** What can happen to a ticket's row, in the order in which one transaction applies it. */
export const ACTIONS = ['reclaim', 'rename', 'renew', 'keep', 'release', 'expire'] as const;
type Action = (typeof ACTIONS)[number];

/** An action with its values. One statement can apply it to many rows. */
export interface Edit {
  readonly action: Action;
  /** Milliseconds from now. */
  readonly lease: number;
  /** For `rename`. */
  readonly about?: string;
}

const isAlive = (now: string): string => `expires_at >= ${now}`;

/** The SQL that the dialects share. */
export class Statements {
  constructor(private readonly dialect: Dialect) {}

  get canReport(): boolean {
    return this.dialect.report !== undefined;
  }

  /**
   * Locks the keys' counter rows until the commit, and reserves their places. Whoever is given a
   * place therefore sees every ticket ahead of it. The clock keeps tokens growing after data loss.
   */
  reserve(keys: readonly string[]): Statement {
    const { counters, clock, onDuplicate, literals } = this.dialect;
    // In one order, so that transactions cannot deadlock.
    const stripes = [...new Set(keys.map(stripeOf))].sort((a, b) => a - b);
    return aboutRows(stripes.length, literals, (values) => {
      const block = values.number(keys.length * TOKENS_PER_GRANT);
      const rows = stripes.map((at) => `(${values.number(at)}, ${clock} * 1000 + ${block})`);
      return `INSERT INTO ${counters} (stripe, next_token) VALUES ${rows.join()} ${onDuplicate}
        next_token = GREATEST(${counters}.next_token, ${clock} * 1000) + ${block}`;
    });
  }

  /**
   * Adds each ticket that has no row. One that will not hold gets a waiter's lease. If it may not
   * queue, it is not added; all such tickets for one key must have the same limit.
   *
   * @param reports Whether a single ticket reports its token if its key was free, and 0 if not.
   */
  enter(entries: readonly Entry[], reports: boolean): Statement {
    const { tickets, counters, clock, literals } = this.dialect;
    const counted = entries.filter(({ ticket, isBehind }) => ticket.limit > 1 && !isBehind);
    return aboutRows(entries.length, literals, (values) => {
      const { row, table } = this.asTable(entryRows(entries, values, this.dialect.longestAbout));
      const sources = [table ? `${table} CROSS JOIN ${counters} n` : `${counters} n`];
      const conditions = [`n.stripe = ${row.stripe}`];
      if (entries.some(({ again }) => again)) {
        sources.push(`LEFT JOIN ${tickets} t ON t.owner = ${row.owner}`);
        conditions.push('t.owner IS NULL');
      }
      const isFree = `${this.anyRowOf(row.lock_key)} IS NULL`;
      let holds = `${row.ahead} = 0 AND ${isFree}`;
      if (counted.length > 0) {
        const keys = among(values, 'lock_key', new Set(counted.map(({ ticket }) => ticket.key)));
        const count = `COUNT(*) AS tickets, MIN(permits) AS permits FROM ${tickets} WHERE ${keys}`;
        sources.push(
          table
            ? `LEFT JOIN (SELECT lock_key, ${count} GROUP BY lock_key) q ON q.lock_key = c.lock_key`
            : `CROSS JOIN (SELECT ${count}) q`,
        );
        holds += ` OR ${row.permits} > 1 AND ${row.ahead} + COALESCE(q.tickets, 0) <
          LEAST(${row.permits}, COALESCE(q.permits, ${row.permits}))`;
      }
      if (entries.some(({ queue }) => !queue)) conditions.push(`(${row.wait} > 0 OR ${holds})`);
      let token = `n.next_token - ${row.back}`;
      if (reports)
        token += ` + ${this.dialect.report!(`CASE WHEN ${isFree} THEN ${token} ELSE 0 END`)}`;
      return `INSERT INTO ${tickets}
        (owner, lock_key, about, permits, token, claimed_at, expires_at)
        SELECT ${row.owner}, ${row.lock_key}, ${row.about}, ${row.permits},
        ${token}, ${clock}, ${clock} + CASE WHEN ${holds} THEN ${row.ttl} ELSE ${row.wait} END
        FROM ${sources.join(' ')} WHERE ${conditions.join(' AND ')}`;
    });
  }

  change({ action, lease, about = '' }: Edit, owners: readonly string[]): Statement[] {
    const end = (now: string, values: Values): string => `${now} + ${values.number(lease)}`;
    const extend = (now: string, values: Values): string =>
      `expires_at = GREATEST(expires_at, ${end(now, values)})`;
    const apply = (parts: Partial<RowChange>): Statement[] =>
      this.dialect.change({ owners, where: isAlive, ...parts });
    switch (action) {
      case 'reclaim':
        return apply({ set: (now, values) => `${extend(now, values)}, claimed_at = ${now}` });
      case 'rename':
        return apply({
          set: (_, values) => `about = ${textValue(values, about, this.dialect.longestAbout)}`,
        });
      case 'renew':
        return apply({ set: extend });
      case 'keep':
        return apply({ set: (now, values) => `expires_at = ${end(now, values)}` });
      case 'release':
        return apply({});
      case 'expire':
        return apply({ where: (now) => `expires_at < ${now}` });
    }
  }

  transfer({ key, from, to, about, lease }: Transfer): Statement[] {
    return this.dialect.change({
      owners: [from],
      movesRow: true,
      where: (now, values) => `${isAlive(now)} AND lock_key = ${textValue(values, key)}`,
      set: (now, values) => `owner = ${textValue(values, to)},
        about = ${textValue(values, about, this.dialect.longestAbout)}, expires_at = ${now} + ${values.number(lease)}`,
    });
  }

  /** Publishes the hash of each key that still has tickets, where the server can. */
  wake(keys: readonly string[]): Statement | undefined {
    const { dialect } = this;
    if (!dialect.publish) return undefined;
    return aboutRows(keys.length, dialect.literals, (values) => {
      const { row, table } = this.asTable(
        keys.map((key) => ({ lock_key: textValue(values, key), hash: values.number(hashOf(key)) })),
      );
      return `SELECT ${dialect.publish!(row.hash)} ${table ? `FROM ${table}` : ''}
        WHERE ${this.anyRowOf(row.lock_key)} = 1`;
    });
  }

  /** Publishes an owner, in hexadecimal after a `!`, where the server can. */
  alert(owner: string): Statement | undefined {
    return this.dialect.publish && `SELECT ${this.dialect.publish(`'!${hex(owner)}'`)}`;
  }

  /** Rows for `readQueues`: the queues of these keys, one after the other. */
  queues(keys: readonly string[], most: number): Statement {
    return aboutRows(keys.length, this.dialect.literals, (values) =>
      this.places(among(values, 'lock_key', keys), most),
    );
  }

  /** The same for one key, without its expired tickets. */
  living(key: string, most: number): Statement {
    return (values) => this.places(this.isLivingIn(key, values), most);
  }

  /** The same for the keys from `first` on that start with `prefix`. */
  livingFrom(first: string, prefix: string, most: number): Statement {
    const { literals, clock } = this.dialect;
    // UTF-8 never has the byte 0xFF.
    const end = literals.bytes(`${hex(prefix)}ff`);
    const inRange = `lock_key >= ${textValue(literals, first)} AND lock_key < ${end}`;
    return this.places(`${inRange} AND ${isAlive(clock)}`, most);
  }

  countLiving(key: string): Statement {
    const { tickets, literals } = this.dialect;
    return `SELECT COUNT(*) FROM ${tickets} WHERE ${this.isLivingIn(key, literals)}`;
  }

  /** Each owner that has a row, with what remains of its lease. */
  leases(owners: readonly string[]): Statement {
    const { tickets, clock, literals } = this.dialect;
    return `SELECT owner, expires_at - ${clock} FROM ${tickets}
      WHERE ${among(literals, 'owner', owners)}`;
  }

  /** The owners of expired tickets, of one key or of all. */
  expired(most: number, key?: string): Statement {
    const { tickets, clock, literals } = this.dialect;
    return `SELECT owner FROM ${tickets} WHERE expires_at < ${clock}
      ${key === undefined ? '' : `AND lock_key = ${textValue(literals, key)}`} LIMIT ${most}`;
  }

  /** Changes nothing, but fails where a claim would: on a replica, or without the privileges. */
  probe(): Statement {
    const { tickets, counters } = this.dialect;
    return `UPDATE ${counters} SET next_token = next_token
      WHERE stripe < 0 AND EXISTS (SELECT 1 FROM ${tickets} WHERE 1 = 0)`;
  }

  /** 1 or NULL. PostgreSQL may answer an EXISTS by hashing the whole table. */
  private anyRowOf(key: string): string {
    return `(SELECT 1 FROM ${this.dialect.tickets} o WHERE o.lock_key = ${key} LIMIT 1)`;
  }

  private isLivingIn(key: string, values: Values): string {
    return `lock_key = ${textValue(values, key)} AND ${isAlive(this.dialect.clock)}`;
  }

  private places(where: string, most: number): string {
    return `SELECT lock_key, owner, about, permits, token, claimed_at, expires_at,
      expires_at - ${this.dialect.clock} AS remaining FROM ${this.dialect.tickets} WHERE ${where}
      ORDER BY lock_key, token LIMIT ${most}`;
  }

  /**
   * Lets one statement serve any number of rows: `row` has the SQL for each column. A single row
   * needs no `table`, which MySQL would copy into a temporary one.
   */
  private asTable<Columns extends Record<string, string>>(
    rows: readonly Columns[],
  ): { row: Columns; table?: string } {
    if (rows.length === 1) return { row: rows[0]! };
    const columns = Object.keys(rows[0]!);
    return {
      row: Object.fromEntries(columns.map((column) => [column, `c.${column}`])) as Columns,
      table: this.dialect.derivedTable(columns, rows.map(Object.values)),
    };
  }
}
