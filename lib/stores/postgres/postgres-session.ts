import pg, { type ClientConfig, type QueryArrayResult } from 'pg';
import type { Row, Session, SessionEvents } from '../sql/dialect.js';
import { CHANNEL } from './postgres-dialect.js';

/** Refusals that have no SQLSTATE of their own: PgBouncer's, and pg's for a missing password. */
const UNCODED: [pattern: RegExp, code: string][] = [
  [/authentication failed|no such user|password must be a/, '28P01'],
  [/no such database/, '3D000'],
];

/** One connection to PostgreSQL, or to a pooler in front of it. */
export class PostgresSession implements Session {
  readonly ready: Promise<boolean>;
  private readonly client: pg.Client;
  private backend: number | undefined;

  constructor(config: ClientConfig, events: SessionEvents) {
    this.client = new pg.Client(config);
    this.client.on('error', () => events.ended());
    this.client.on('notification', ({ channel, processId, payload = '' }) => {
      if (channel === CHANNEL && processId !== this.backend) events.heard(payload);
    });
    this.ready = this.open().catch((error: Error) => {
      const code = UNCODED.find(([pattern]) => pattern.test(error.message))?.[1];
      throw code ? Object.assign(error, { code }) : error;
    });
  }

  async run(statements: readonly string[]): Promise<Row[][]> {
    const results = await this.client.query({ text: statements.join(';'), rowMode: 'array' });
    return [results as QueryArrayResult | QueryArrayResult[]].flat().map(({ rows }) => rows);
  }

  destroy(): void {
    this.client.end().catch(() => {});
    this.client.connection.stream.destroy();
  }

  private async open(): Promise<boolean> {
    await this.client.connect();
    const [rows] = await this.run(['SELECT pg_backend_pid()']);
    this.backend = Number(rows![0]![0]);
    // A pooler makes up a process id. Its other clients would inherit what this session sets.
    if (this.backend !== (this.client as { processID?: number }).processID) return false;
    await this.run([
      // The table grows and empties too fast for the planner's statistics to be of use.
      'SET enable_seqscan = off',
      'SET enable_bitmapscan = off',
      'SET jit = off',
      `LISTEN ${CHANNEL}`,
    ]);
    return true;
  }
}
