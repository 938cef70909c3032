import { SilenceTimer } from '../../timing/silence-timer.js';
import type { Database, Request, Result, Session } from './database.js';

/** How many milliseconds the server gets to end a request that has run out of time. */
const GRACE = 1000;

/** What a lane and its `SessionKeeper` need of the store. */
export interface SessionHost {
  /** Milliseconds. */
  readonly timeout: number;
  /** Whether a connection must stay open although it has been idle. */
  isNeeded(): boolean;
  heard(message: string): void;
  /** What is published from now on goes unheard, until the next request. */
  stoppedHearing(): void;
  warn(message: string): void;
}

/** A session that was given up while the server may have been at work for it. */
interface Abandoned {
  readonly backend: number;
  readonly at: number;
}

/**
 * Keeps one place of the pool: opens a session when one is needed, and closes it when it is idle.
 *
 * A server does not notice a closed socket while it waits for a lock, a disk or a standby, so
 * replacing every slow session would use up its connections. A slow request is therefore ended on
 * the server, and the session kept. Only a session that stays silent even then is replaced, and its
 * successor takes no work while the server is still busy with it.
 */
export class SessionKeeper {
  private state: 'none' | 'opening' | 'idle' | 'busy' | 'closed' = 'none';
  private session: Session | undefined;
  private abandoned: Abandoned | undefined;
  private idleTimer: NodeJS.Timeout | undefined;
  /** Rejects whatever is waiting for the server. */
  private interrupt: ((error: Error) => void) | undefined;

  constructor(
    private readonly database: Database,
    private readonly host: SessionHost,
  ) {}

  get isOpen(): boolean {
    return this.state === 'idle' || this.state === 'busy';
  }

  get hears(): boolean {
    return this.isOpen && this.session!.hears;
  }

  async send(request: Request): Promise<Result[]> {
    if (this.state === 'none') await this.open();
    const { session } = this;
    if (!session) throw new Error('the connection is closed');
    this.state = 'busy';
    try {
      return await this.inTime(session, session.send(request));
    } finally {
      if (this.state === 'busy') this.state = 'idle';
      this.idleTimer?.refresh();
    }
  }

  async rollBack(): Promise<void> {
    const { session } = this;
    if (session) await this.inTime(session, session.rollBack()).catch(() => this.drop());
  }

  drop(reason = 'the connection was lost'): void {
    const { session, hears } = this;
    if (!session) return;
    this.state = 'none';
    this.session = undefined;
    clearTimeout(this.idleTimer);
    this.idleTimer = undefined;
    this.interrupt?.(new Error(reason));
    session.destroy();
    if (hears) this.host.stoppedHearing();
  }

  close(): void {
    this.drop('the store is closed');
    this.state = 'closed';
  }

  private async open(): Promise<void> {
    const { database, host } = this;
    const session = database.createSession(
      {
        heard: (message) => host.heard(message),
        // A request that is under way fails by itself, with a better reason.
        ended: () => {
          if (this.session === session && this.state === 'idle') this.drop();
        },
      },
      host.timeout,
    );
    this.session = session;
    this.state = 'opening';
    try {
      // A database that has been asleep needs longer for this than for a request.
      const patience = Math.max(database.pool.connectTimeout, host.timeout);
      await this.waitFor(session.open(), patience, () => this.drop(noAnswer(patience)));
      await this.checkAbandoned(session);
    } catch (error) {
      this.drop();
      throw error;
    }
    const { idleTimeout } = database.pool;
    if (idleTimeout > 0) this.idleTimer = setTimeout(() => this.closeIfIdle(), idleTimeout).unref();
  }

  private async checkAbandoned(session: Session): Promise<void> {
    if (!this.abandoned) return;
    const { backend, at } = this.abandoned;
    // The age tells it from a backend that has the same number after a restart or a failover.
    const select = this.database.selectIfBusy(backend, Math.floor((performance.now() - at) / 1000));
    // A server that will not tell must not be locked out for that.
    const answer = session.send({ writes: [], reads: [select] }).catch(() => []);
    const [busy] = await this.inTime(session, answer);
    if (busy?.rows.length) {
      throw new Error(`the server is still at work on an earlier request, in backend ${backend}`);
    }
    this.abandoned = undefined;
  }

  private inTime<T>(session: Session, answer: Promise<T>): Promise<T> {
    const { timeout } = this.host;
    const grace = new SilenceTimer(GRACE, () => this.abandon(session));
    const onSilence = (): void => {
      grace.start();
      session.cancel?.();
    };
    return this.waitFor(answer, timeout, onSilence).finally(() => grace.stop());
  }

  private waitFor<T>(answer: Promise<T>, patience: number, onSilence: () => void): Promise<T> {
    const timer = new SilenceTimer(patience, onSilence).start();
    return new Promise<T>((resolve, reject) => {
      this.interrupt = reject;
      answer.then(resolve, reject);
    }).finally(() => timer.stop());
  }

  private abandon(session: Session): void {
    if (this.session !== session) return;
    const { backend } = session;
    if (backend !== undefined) this.abandoned ??= { backend, at: performance.now() };
    this.drop(noAnswer(this.host.timeout));
  }

  private closeIfIdle(): void {
    if (this.state === 'idle' && !this.host.isNeeded()) this.drop();
    else this.idleTimer?.refresh();
  }
}

const noAnswer = (timeout: number): string => `no answer within ${timeout} ms`;
