import { StoreRefusedError } from '../../contract/index.js';
import type { Answer, LockStore, StoreConnection, StoreContext } from '../../contract/index.js';
import type { Ticket as TicketData } from '../../contract/index.js';
import { ChurnMap } from '../../structures/churn-map.js';
import { LinkedList } from '../../structures/linked-list.js';
import type { AlarmClock } from '../../timing/alarm-clock.js';
import type { LockLog } from '../observing/lock-log.js';
import { OwedReleases, retryDelay } from './owed-releases.js';
import { randomId } from './random-id.js';
import type { Budget } from './request.js';
import { DisconnectedError, Scheduler } from './scheduler.js';
import type { Ticket } from './ticket.js';

type Ask<T> = (connection: StoreConnection) => Answer<T>;

/** An `Error` means that the outcome is unknown. */
interface Answered<T> {
  readonly answer: T | Error;
  readonly sentAt: number;
}

/** The core's only way to the store. It owns the connection, and knows every ticket. */
export class Gateway {
  readonly prefix: string;
  readonly scheduler: Scheduler;
  /** Every owner starts with it, which tells the store whom to nudge. */
  instanceId = randomId();
  /** Unset between a shutdown and work that starts after it. */
  connection: StoreConnection | undefined;
  /** Most tickets come and go within one step of the scheduler, and need no alarm and no look-up. */
  readonly unwatched = new LinkedList<Ticket>();
  readonly watched = new ChurnMap<Ticket>();
  private readonly owedReleases: OwedReleases;
  private lastClose: Promise<void> | undefined;
  private onReconnect: (() => void) | undefined;

  constructor(
    readonly store: LockStore,
    private readonly options: Pick<StoreContext, 'prefix' | 'ttl' | 'timeout'>,
    readonly clock: AlarmClock,
    private readonly log: LockLog,
    onRoom: () => void,
  ) {
    this.prefix = options.prefix;
    this.scheduler = new Scheduler(clock, options.timeout, log, () => this.watchAll(), onRoom);
    this.owedReleases = new OwedReleases(clock);
    this.connect();
  }

  /** Why the store cannot detach holds, or nothing if it can. */
  get cannotDetach(): string | undefined {
    const hasMethod = this.connect().detach !== undefined;
    return this.store.unsupported?.detach ?? (hasMethod ? undefined : 'it has no such method');
  }

  /** Opens the connection unless it is open. */
  connect(): StoreConnection {
    if (this.connection) return this.connection;
    const context: StoreContext = {
      ...this.options,
      instanceId: this.instanceId,
      nudge: (owner) => this.nudge(owner),
      warn: (message) => this.log.warnOnce(message),
      log: (message) => this.log.note(message),
    };
    this.connection = this.clock.outsideCallers(() => this.store.open(context));
    this.onReconnect?.();
    return this.connection;
  }

  /** Tidying up after a ticket is no reason to connect again. */
  opened(): StoreConnection {
    if (!this.connection) throw new DisconnectedError('the application has shut down');
    return this.connection;
  }

  /** @param onReconnect Hears when something opens a new connection, which must be closed too. */
  async disconnect(onReconnect: () => void): Promise<void> {
    const { connection } = this;
    this.connection = undefined;
    this.onReconnect = onReconnect;
    this.instanceId = randomId();
    this.owedReleases.forget();
    this.log.storeClosed();
    if (connection) this.lastClose = connection.close();
    await this.lastClose;
  }

  /** Gives back a ticket whose outcome nobody waits for. */
  release(ticket: TicketData): void {
    const ask = (): Answer<boolean> => this.opened().release(ticket, 0);
    this.scheduler.submit(this.scheduler.releases, {
      ask,
      hear: (answer) => answer instanceof Error && this.oweRelease(ticket, answer, ask),
    });
  }

  /** A release has failed. It is tried again until the ticket must have expired. */
  oweRelease(ticket: TicketData, error: Error, ask: () => Answer<unknown>): void {
    const { scheduler, clock } = this;
    if (isFinal(error) || !this.connection) return;
    this.owedReleases.add({
      ticket,
      giveUpAt: clock.now() + Math.max(ticket.ttl, ticket.holdAtLeast),
      send: (done) =>
        scheduler.submit(scheduler.releases, { ask, hear: (again) => done(isFinal(again)) }),
    });
  }

  /** Asks once. */
  ask<T>(budget: Budget, ask: Ask<T>, isUrgent = false): Promise<Answered<T>> {
    return new Promise((resolve) => {
      const request = this.scheduler.submit<T>(budget, {
        ask: () => ask(this.connect()),
        hear: (answer, sentAt) => resolve({ answer, sentAt }),
      });
      if (isUrgent) this.scheduler.hurry(request);
    });
  }

  /** Repeats a question about a ticket until the store answers it or `giveUpAt` has passed. */
  async insist<T>(ticket: Ticket, giveUpAt: number, ask: Ask<T>): Promise<Answered<T>> {
    for (let failures = 0; ; failures++) {
      const outcome = await this.ask(this.scheduler.releases, ask);
      const delay = retryDelay(failures, ticket.ttl);
      if (isFinal(outcome.answer) || this.clock.now() + delay > giveUpAt) return outcome;
      await new Promise<void>((resolve) => this.clock.after(delay, resolve));
    }
  }

  private watchAll(): void {
    while (this.unwatched.first) this.unwatched.first.watch();
  }

  private nudge(owner: string | undefined): void {
    if (!this.connection) return;
    if (owner === undefined || !this.watched.get(owner)) this.watchAll();
    const tickets = owner === undefined ? this.watched.values() : [this.watched.get(owner)];
    this.clock.outsideCallers(() => tickets.forEach((ticket) => ticket?.nudge()));
  }
}

function isFinal(answer: unknown): boolean {
  return !(answer instanceof Error) || answer instanceof StoreRefusedError;
}
