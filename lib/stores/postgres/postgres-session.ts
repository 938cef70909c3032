import pg, { type ClientConfig, type QueryArrayResult } from 'pg';
import type { Request, Result, Session, SessionEvents, Statement } from '../sql/database.js';
import { spellOut } from '../sql/literals.js';
import { CHANNEL, LITERALS } from './postgres-dialect.js';
import type { PostgresSource } from './postgres-source.js';
import { PreparedStatements } from './prepared-statements.js';

/** The parts of `pg` that its types leave out. */
interface ClientInternals {
  readonly processID: number;
  readonly secretKey: number;
  readonly connection: { startup(): void; cancel(processId: number, secretKey: number): void };
}

const internalsOf = (client: pg.Client): ClientInternals => client as unknown as ClientInternals;

/** One connection to PostgreSQL, or to a pooler in front of it. */
export class PostgresSession implements Session {
  /** Left out behind a pooler, whose other clients would inherit what this session sets. */
  backend: number | undefined;
  private readonly config: ClientConfig;
  private readonly client: pg.Client;
  private readonly prepared = new PreparedStatements();
  private canceller: pg.Client | undefined;
  /** Whether the request under way was committed without the standby's confirmation. */
  private isUnconfirmed = false;

  constructor(
    private readonly source: PostgresSource,
    events: SessionEvents,
    private readonly timeout: number,
  ) {
    this.config = source.clientConfig();
    this.client = new pg.Client(this.config);
    this.client.on('error', () => events.ended());
    this.client.on('notification', ({ channel, processId, payload = '' }) => {
      if (channel === CHANNEL && processId !== this.backend) events.heard(payload);
    });
    // A commit whose wait for the standby is cancelled succeeds, with no more than this warning.
    this.client.on('notice', ({ routine }) => {
      if (routine === 'SyncRepWaitForLSN') this.isUnconfirmed = true;
    });
  }

  get hears(): boolean {
    return this.isDirect;
  }

  private get isDirect(): boolean {
    return this.backend !== undefined;
  }

  async open(): Promise<void> {
    await this.client.connect();
    if (this.source.isPooled) return;
    const [result] = await this.query(['SELECT pg_backend_pid()']);
    const backend = Number(result!.rows[0]![0]);
    // A pooler makes up a process id.
    if (backend !== internalsOf(this.client).processID) return;
    await this.query([
      ...this.settings().map((setting) => `SET ${setting}`),
      // The table grows and empties too fast for the planner's statistics to be of use.
      'SET enable_seqscan = off',
      'SET enable_bitmapscan = off',
      'SET jit = off',
      // The server then ends a backend whose client has been cut off.
      'SET tcp_keepalives_idle = 60',
      `LISTEN ${CHANNEL}`,
    ]);
    this.backend = backend;
  }

  async send({ writes, reads }: Request): Promise<Result[]> {
    const script: string[] = [];
    const add = (statement: Statement): number => script.push(...this.toSql(statement)) - 1;
    if (writes.length > 0) script.push(...this.begin());
    const positions = writes.map(add);
    if (writes.length > 0) script.push('COMMIT');
    positions.push(...reads.map(add));

    this.isUnconfirmed = false;
    const results = await this.query(script);
    if (this.isUnconfirmed) {
      const error = new Error('the synchronous standby did not confirm the commit in time');
      throw Object.assign(error, { code: 'UNCONFIRMED' });
    }
    return positions.map((at) => ({ rows: results[at]!.rows, count: results[at]!.rowCount ?? 0 }));
  }

  rollBack(): Promise<unknown> {
    return this.query(this.isDirect ? ['ROLLBACK', this.prepared.forget()] : ['ROLLBACK']);
  }

  /**
   * A cancel request takes none of the server's connections, and poolers pass it on. It is sent in
   * place of a second client's greeting, so that it goes the same way, with the same TLS.
   */
  cancel(): void {
    if (this.canceller) destroyClient(this.canceller);
    const { processID, secretKey } = internalsOf(this.client);
    this.canceller = new pg.Client(this.config).on('error', () => {});
    const { connection } = internalsOf(this.canceller);
    connection.startup = () => connection.cancel(processID, secretKey);
    // The server's only answer is to hang up.
    this.canceller.connect().catch(() => {});
  }

  destroy(): void {
    if (this.canceller) destroyClient(this.canceller);
    destroyClient(this.client);
  }

  private settings(): string[] {
    return [
      'synchronous_commit = on',
      // Only a warning tells of a commit that the standby has not confirmed.
      'client_min_messages = warning',
      `lock_timeout = ${this.timeout}`,
    ];
  }

  private begin(): string[] {
    const settings = this.isDirect ? [] : this.settings().map((setting) => `SET LOCAL ${setting}`);
    return ['BEGIN ISOLATION LEVEL READ COMMITTED', ...settings];
  }

  private toSql(statement: Statement): string[] {
    return this.isDirect ? this.prepared.toSql(statement) : [spellOut(statement, LITERALS)];
  }

  private async query(statements: readonly string[]): Promise<QueryArrayResult[]> {
    const results = await this.client.query({ text: statements.join(';'), rowMode: 'array' });
    return Array.isArray(results) ? results : [results];
  }
}

function destroyClient(client: pg.Client): void {
  client.end().catch(() => {});
  client.connection.stream.destroy();
}
