import { StoreRefusedError } from '../../contract/index.js';
import type { Database, Fault, Row, Session } from './dialect.js';

const MOST_ATTEMPTS = 4;

const REFUSALS: Partial<Record<Fault, string>> = {
  password: 'refused the user name or password',
  database: 'has no such database or schema',
  privilege: 'denies this user a privilege that locks need',
  schema: 'has a lock table that does not match the exported DDL',
};

/** One of the pool's connections, opened when it is needed. It runs one request at a time. */
export class Link {
  /** Whether it hears what other sessions publish. */
  hears = false;
  private session: Session | undefined;
  private interrupt: ((error: Error) => void) | undefined;
  private closed = false;

  constructor(
    private readonly database: Database,
    readonly timeout: number,
    private readonly heard: (message: string) => void,
  ) {}

  /** Tries again only after errors that prove that nothing was committed. */
  async run(statements: readonly string[]): Promise<Row[][]> {
    const { dialect } = this.database;
    let fault: Fault | undefined;
    for (let attempt = 1; ; attempt++) {
      try {
        if (fault === 'no-table') await this.send(dialect.create);
        return await this.send(statements);
      } catch (error) {
        // This also rolls back, and finds the new primary after a failover.
        this.drop();
        const { code = '', message } = error as NodeJS.ErrnoException;
        fault = dialect.faults[code];
        if ((fault === 'no-table' || fault === 'rolled-back') && attempt < MOST_ATTEMPTS) continue;
        // Only the text is kept: the client's error also carries the statements, with their keys.
        const refusal = fault && REFUSALS[fault];
        if (refusal) throw new StoreRefusedError(`${dialect.name} ${refusal} (${message})`);
        throw new Error(message || code);
      }
    }
  }

  close(): void {
    this.closed = true;
    this.interrupt?.(new Error('the store is closed'));
    this.drop();
  }

  private async send(statements: readonly string[]): Promise<Row[][]> {
    if (this.closed) throw new Error('the store is closed');
    const session = this.session ?? (await this.connect());
    return this.inTime(session.run(statements));
  }

  private async connect(): Promise<Session> {
    const ended = (): void => {
      if (this.session === session) this.drop();
    };
    const session = this.database.connect({ ended, heard: this.heard }, this.timeout);
    this.session = session;
    this.hears = await this.inTime(session.ready);
    return session;
  }

  private inTime<T>(answer: Promise<T>): Promise<T> {
    let timer: NodeJS.Timeout;
    return new Promise<T>((resolve, reject) => {
      const giveUp = (): void => reject(new Error(`no answer within ${this.timeout} ms`));
      timer = setTimeout(giveUp, this.timeout);
      this.interrupt = reject;
      answer.then(resolve, reject);
    }).finally(() => clearTimeout(timer));
  }

  private drop(): void {
    const { session } = this;
    this.session = undefined;
    this.hears = false;
    session?.destroy();
  }
}
