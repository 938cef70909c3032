import { Backlog } from './backlog.js';
import { runBatch, type Batch, type Change, type Look, type RowState } from './batch.js';
import type { Row } from './dialect.js';
import type { Link } from './link.js';
import type { Front } from './queues.js';
import type { Entry, Statements } from './statements.js';

/** Of each kind of request, so that a flood of claims cannot starve renewals. */
const BATCH_SIZE = 500;
const QUERIES_PER_BATCH = 20;

/**
 * Sends the requests for its share of the keys over one link. What arrives during one tick, or
 * while a batch is under way, goes in the next batch.
 */
export class Lane {
  private readonly changes = new Backlog<Change, boolean>();
  private readonly claims = new Backlog<Entry, Front>();
  private readonly looks = new Backlog<Look, Front>();
  private readonly states = new Backlog<string, RowState>();
  private readonly queries = new Backlog<string, Row[]>();
  private readonly backlogs = [this.changes, this.claims, this.looks, this.states, this.queries];
  private running = false;

  constructor(
    readonly link: Link,
    private readonly sql: Statements,
  ) {}

  change(change: Change): Promise<boolean> {
    this.start();
    return this.changes.add(`${change.action}${change.lease} ${change.owner}`, change);
  }

  /** Deletes a ticket if its lease has ended. */
  expire(owner: string): Promise<boolean> {
    return this.change({ action: 'expire', owner, lease: 0 });
  }

  /** Answers with the front of the queue as it is after the claim. */
  claim(entry: Entry): Promise<Front> {
    this.start();
    return this.claims.add(entry.ticket.owner, entry);
  }

  look(look: Look): Promise<Front> {
    this.start();
    return this.looks.add(`${look.limit} ${look.key}`, look);
  }

  state(owner: string): Promise<RowState> {
    this.start();
    return this.states.add(owner, owner);
  }

  query(statement: string): Promise<Row[]> {
    this.start();
    return this.queries.add(statement, statement);
  }

  private start(): void {
    if (!this.running) process.nextTick(() => void this.drain());
    this.running = true;
  }

  private async drain(): Promise<void> {
    const { changes, claims, looks, states, queries } = this;
    const batch: Batch = {
      changes: changes.take(BATCH_SIZE),
      claims: claims.take(BATCH_SIZE, fitsTogether()),
      looks: looks.take(BATCH_SIZE),
      states: states.take(BATCH_SIZE),
      queries: queries.take(QUERIES_PER_BATCH),
    };
    try {
      await runBatch(batch, this.sql, this.link);
    } catch (error) {
      // The backlogs too, which would grow without bound while the server is silent.
      const unsent = this.backlogs.map((backlog) => backlog.take(Infinity));
      const sent = [batch.changes, batch.claims, batch.looks, batch.states, batch.queries];
      for (const job of [...sent, ...unsent].flat()) job.reject(error);
    }
    this.running = false;
    if (this.backlogs.some(({ size }) => size > 0)) this.start();
  }
}

/** The claims for one key in one batch either all queue, or all try with the same limit. */
function fitsTogether(): (entry: Entry) => boolean {
  const kinds = new Map<string, number>();
  return ({ ticket: { key, limit }, queue }) => {
    const kind = queue ? 0 : limit;
    if (!kinds.has(key)) kinds.set(key, kind);
    return kinds.get(key) === kind;
  };
}
