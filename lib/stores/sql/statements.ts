import { TOKENS_PER_GRANT, type Ticket } from '../../contract/index.js';
import { COUNTERS, TICKETS, type Dialect } from './dialect.js';

/** How many counter rows there are. Every instance must agree, so it can never change. */
export const STRIPES = 64;
/** The limit that stands for "shared" in the table. */
const UNLIMITED = 2 ** 31 - 1;
/** In characters. A value too long for its column would fail the whole batch. */
const LONGEST_ABOUT = 600;

/** FNV-1a. It can never change either. */
export function hashOf(key: string): number {
  let hash = 0x811c9dc5;
  for (let at = 0; at < key.length; at++) hash = Math.imul(hash ^ key.charCodeAt(at), 0x01000193);
  return hash >>> 0;
}

/** Which counter row orders the claims for a key. */
export const stripeOf = (key: string): number => (hashOf(key) >>> 8) % STRIPES;

/** A ticket that asks for a place. */
export interface Entry {
  readonly ticket: Ticket;
  readonly queue: boolean;
  /** Whether it has asked before, and so may have a row. */
  readonly again: boolean;
}

/** What can happen to a ticket's row, in the order in which one transaction applies it. */
export const ACTIONS = ['reclaim', 'renew', 'keep', 'release', 'expire'] as const;
export type Action = (typeof ACTIONS)[number];

const hex = (text: string): string => Buffer.from(text).toString('hex');

/** The SQL that the dialects share. */
export class Statements {
  constructor(readonly dialect: Dialect) {}

  /**
   * Locks the keys' counter rows until the commit, and reserves their places. Whoever is given a
   * place therefore sees every ticket ahead of it. The clock keeps tokens growing after data loss.
   */
  reserve(entries: readonly Entry[]): string {
    const { now, onDuplicate } = this.dialect;
    const block = entries.length * TOKENS_PER_GRANT;
    // In one order, so that transactions cannot deadlock.
    const stripes = [...new Set(entries.map(({ ticket }) => stripeOf(ticket.key)))];
    const rows = stripes.sort((a, b) => a - b).map((at) => `(${at}, ${now} * 1000 + ${block})`);
    return `INSERT INTO ${COUNTERS} (stripe, next_token) VALUES ${rows.join()} ${onDuplicate}
      next_token = GREATEST(${COUNTERS}.next_token, ${now} * 1000) + ${block}`;
  }

  /**
   * Adds each ticket that has no row. One that may not queue is added only if it will hold, so
   * that it is never in anyone's way; all such tickets for one key must have the same limit.
   */
  enter(entries: readonly Entry[]): string {
    const { dialect } = this;
    const counts = new Map<string, number>();
    const tried = new Set<string>();
    const rows = entries.map(({ ticket: { key, owner, about, limit, ttl }, queue }, index) => {
      const ahead = counts.get(key) ?? 0;
      counts.set(key, ahead + 1);
      if (!queue) tried.add(key);
      const texts = [owner, key, about.slice(0, LONGEST_ABOUT)].map((text) => this.text(text));
      const back = (entries.length - index) * TOKENS_PER_GRANT;
      const numbers = [Math.min(limit, UNLIMITED), ttl, stripeOf(key), back, queue ? -1 : ahead];
      return [...texts, ...numbers.map(Number)];
    });
    const columns = ['owner', 'lock_key', 'about', 'permits', 'ttl', 'stripe', 'back', 'ahead'];
    const queues = `LEFT JOIN (SELECT lock_key, COUNT(*) AS tickets, MIN(permits) AS permits
      FROM ${TICKETS} WHERE ${this.among('lock_key', tried)} GROUP BY lock_key) q
      ON q.lock_key = c.lock_key`;
    const admitted = `AND (c.ahead < 0 OR
      c.ahead + COALESCE(q.tickets, 0) < LEAST(c.permits, COALESCE(q.permits, c.permits)))`;
    return `INSERT INTO ${TICKETS} (owner, lock_key, about, permits, token, claimed_at, expires_at)
      SELECT c.owner, c.lock_key, c.about, c.permits, n.next_token - c.back,
        ${dialect.now}, ${dialect.now} + c.ttl
      FROM ${dialect.values(columns, rows)} JOIN ${COUNTERS} n ON n.stripe = c.stripe
      LEFT JOIN ${TICKETS} t ON t.owner = c.owner ${tried.size > 0 ? queues : ''}
      WHERE t.owner IS NULL ${tried.size > 0 ? admitted : ''}`;
  }

  /** `lease` is in milliseconds from now. The first statement returns the owners it applied to. */
  change(action: Action, lease: number, owners: Iterable<string>): string[] {
    const { dialect } = this;
    const mine = this.among('owner', owners);
    const alive = `${mine} AND expires_at >= ${dialect.now}`;
    const end = `${dialect.now} + ${Number(lease)}`;
    const extend = `expires_at = GREATEST(expires_at, ${end})`;
    switch (action) {
      case 'reclaim':
        return dialect.change(alive, `${extend}, claimed_at = ${dialect.now}`);
      case 'renew':
        return dialect.change(alive, extend);
      case 'keep':
        return dialect.change(alive, `expires_at = ${end}`);
      case 'release':
        return dialect.change(alive);
      case 'expire':
        return dialect.change(`${mine} AND expires_at < ${dialect.now}`);
    }
  }

  /** Publishes the hash of each key that still has tickets. */
  wake(keys: Iterable<string>): string | undefined {
    const { dialect } = this;
    if (!dialect.publish) return undefined;
    const rows = Array.from(keys, (key) => [this.text(key), `'${hashOf(key)}'`]);
    return dialect.publish(`${dialect.values(['lock_key', 'message'], rows)}
      WHERE (SELECT 1 FROM ${TICKETS} t WHERE t.lock_key = c.lock_key LIMIT 1) = 1`);
  }

  /** Publishes an owner, in hexadecimal after a `!`. */
  alert(owner: string): string | undefined {
    return this.dialect.publish?.(this.dialect.values(['message'], [[`'!${hex(owner)}'`]]));
  }

  /** Rows for `readQueues`, queue by queue. */
  places(where: string, most?: number): string {
    return `SELECT lock_key, owner, about, permits, token, claimed_at, expires_at,
      expires_at - ${this.dialect.clock} FROM ${TICKETS} WHERE ${where}
      ORDER BY lock_key, token${most ? ` LIMIT ${most}` : ''}`;
  }

  /** Each owner that has a row, with what remains of its lease. */
  leases(owners: readonly string[]): string {
    return `SELECT owner, expires_at - ${this.dialect.clock} FROM ${TICKETS}
      WHERE ${this.among('owner', owners)}`;
  }

  expired(most: number, key?: string): string {
    return `SELECT owner FROM ${TICKETS} WHERE expires_at < ${this.dialect.clock}
      ${key === undefined ? '' : `AND lock_key = ${this.text(key)}`} LIMIT ${most}`;
  }

  guard(owners: readonly string[]): string {
    return this.dialect.guard(this.among('owner', owners));
  }

  /** Changes nothing, but fails where a claim would: on a replica, or without the privileges. */
  probe(): string {
    return `UPDATE ${COUNTERS} SET next_token = next_token
      WHERE stripe < 0 AND EXISTS (SELECT 1 FROM ${TICKETS} WHERE 1 = 0)`;
  }

  among(column: string, texts: Iterable<string>): string {
    return `${column} IN (${Array.from(texts, (text) => this.text(text)).join()})`;
  }

  /** The keys from `first` on that start with `prefix`. UTF-8 never has the byte 0xFF. */
  range(first: string, prefix: string): string {
    const end = this.dialect.bytes(`${hex(prefix)}ff`);
    return `lock_key >= ${this.text(first)} AND lock_key < ${end}`;
  }

  private text(text: string): string {
    return this.dialect.bytes(hex(text));
  }
}
