import { TicketBusyError } from '../../contract/index.js';
import { LinkedList } from '../../structures/linked-list.js';
import type { Alarm, AlarmClock } from '../../timing/alarm-clock.js';
import type { LockLog } from '../observing/lock-log.js';
import { Request, type Asker, type Budget, type Timed } from './request.js';

/** A time-out is counted in this many steps. A blocked event loop uses up one of them at most. */
const STEPS_PER_TIMEOUT = 16;

/** The request was not sent because the application has closed, which is no fault of the store. */
export class DisconnectedError extends Error {}

function newBudget(mostInFlight: number, ...yieldsTo: Budget[]): Budget {
  const backlog = new LinkedList<Request>();
  return { mostInFlight, yieldsTo, backlog, inFlight: 0, period: 0, hasMoved: false };
}

/**
 * Decides when each request goes to the store, and when it has timed out. Every kind has its own
 * bound on what is in flight, so a renewal never waits behind more than a few batches, however many
 * calls there are. The rest waits here, where giving up costs the store nothing.
 */
export class Scheduler implements Alarm {
  heapIndex = -1;
  readonly renewals = newBudget(1024);
  readonly releases = newBudget(512, this.renewals);
  // Taking more locks than can be kept or given back would only deepen an overload.
  readonly claims = newBudget(512, this.renewals, this.releases);
  readonly queries = newBudget(64, this.renewals);
  // One page of `list` can cost the store as much as hundreds of claims.
  readonly pages = newBudget(2, this.renewals);
  readonly stepLength: number;
  private readonly budgets = [this.renewals, this.releases, this.claims, this.queries, this.pages];
  /** All wait equally long, so they time out in order. */
  private readonly timed = new LinkedList<Timed>();
  private step = 0;
  private nextStepAt = 0;
  private backlogSize = 0;
  private unsettled = 0;
  /** How many answers the store has given. While it stands still, the store is silent. */
  private answers = 0;
  /** While this is set, the core is not ready to hear from the store. */
  private isCallingStore = false;
  private readonly onIdle: (() => void)[] = [];

  /**
   * @param onStep Runs within one step of every request.
   * @param onRoom Runs whenever the backlog may have become shorter.
   */
  constructor(
    private readonly clock: AlarmClock,
    readonly timeout: number,
    private readonly log: LockLog,
    private readonly onStep: () => void,
    private readonly onRoom: () => void,
  ) {
    this.stepLength = timeout / STEPS_PER_TIMEOUT;
  }

  /** @param now The time, if the caller has just read it. */
  submit<T>(budget: Budget, asker: Asker<T>, now?: number): Request {
    const request = new Request(budget, asker);
    this.unsettled++;
    const isCalm = this.backlogSize === 0 && budget.inFlight < budget.mostInFlight;
    if (isCalm || (budget.backlog.size === 0 && hasRoom(budget))) {
      this.send(request, now);
    } else {
      budget.backlog.push(request);
      this.backlogSize++;
    }
    return request;
  }

  /** Moves a request to the front of its backlog, if it is in one. */
  hurry(request: Request): void {
    if (request.state !== 'backlog') return;
    request.budget.backlog.remove(request);
    request.budget.backlog.unshift(request);
  }

  /** Drops a request that is still in the backlog. It gets no reply. */
  withdraw(request: Request): void {
    if (request.state !== 'backlog') return;
    this.leaveBacklog(request);
    request.state = 'settled';
    if (--this.unsettled === 0) this.becameIdle();
  }

  /** Starts one `storeTimeout` of time in which this process could have heard an answer. */
  startTimeout(member: Timed): void {
    member.startStep = this.step;
    this.timed.push(member);
    if (this.heapIndex < 0) this.scheduleStep(this.clock.now());
  }

  stopTimeout(member: Timed): void {
    this.timed.remove(member);
  }

  /** Calls back as soon as no request is left. */
  whenIdle(callback: () => void): void {
    if (this.unsettled === 0) callback();
    else this.onIdle.push(callback);
  }

  private answered(request: Request, outcome: unknown): void {
    if (this.isCallingStore)
      return void Promise.resolve().then(() => this.answered(request, outcome));
    const { budget, asker } = request;
    if (request.state !== 'sent') return asker.hearLate?.(budget);
    this.timed.remove(request);
    if (request.period === budget.period) budget.inFlight--;
    budget.hasMoved = true;
    if (outcome instanceof Error && !(outcome instanceof TicketBusyError)) {
      this.failed(request, outcome);
    } else {
      this.answers++;
      if (this.log.isStoreDown) this.log.storeAnswered();
    }
    request.state = 'settled';
    asker.hear(outcome, request.sentAt, budget);
    if (--this.unsettled === 0 && this.onIdle.length > 0) this.becameIdle();
    if (this.backlogSize > 0) this.clock.outsideCallers(this.sendBacklog);
  }

  /** One step has passed. */
  ring(): void {
    this.step++;
    // This comes first, because a request that is sent below would schedule a step too.
    if (this.timed.size > 0) {
      // Steps that a blocked event loop has missed are not made up for.
      const now = this.clock.now();
      this.scheduleStep(now - this.nextStepAt < this.stepLength ? this.nextStepAt : now);
    }
    this.onStep();
    if (this.backlogSize > 0) this.passOverStuck();
    this.sendBacklog();
    if (!this.isDue(this.timed.first)) return;
    this.clock.afterInput(() => {
      while (this.isDue(this.timed.first)) this.timeOut(this.timed.shift()!);
    });
  }

  private timeOut(member: Timed): void {
    if (member instanceof Request)
      this.answered(member, new Error(`no answer within ${this.timeout} ms`));
    else member.timeOut!();
  }

  private send(request: Request, now = this.clock.now()): void {
    const { budget } = request;
    budget.inFlight++;
    budget.hasMoved = true;
    request.state = 'sent';
    request.period = budget.period;
    request.answersBefore = this.answers;
    request.sentAt = now;
    this.startTimeout(request);
    const fail = (error: unknown): void => this.answered(request, toError(error));
    this.isCallingStore = true;
    try {
      request.asker.ask(budget).then((answer) => this.answered(request, answer), fail);
    } catch (error) {
      fail(error);
    }
    this.isCallingStore = false;
  }

  private readonly sendBacklog = (): void => {
    for (const budget of this.budgets) {
      while (budget.backlog.first && hasRoom(budget)) {
        this.send(this.leaveBacklog(budget.backlog.first));
      }
    }
    this.onRoom();
  };

  /** Requests that are stuck, as on one silent node, must not keep the others from healthy ones. */
  private passOverStuck(): void {
    for (const budget of this.budgets) {
      // A page may take long on a healthy store, and more of them would only slow it down.
      if (!budget.hasMoved && budget !== this.pages) {
        budget.period++;
        budget.inFlight = 0;
      }
      budget.hasMoved = false;
    }
  }

  /** After a silence the backlog fails too, or it would meet that silence one share at a time. */
  private failed(request: Request, error: Error): void {
    if (!(error instanceof DisconnectedError)) this.log.storeFailed(error);
    // A store may give up a little before the time-out here does, so half of it is proof enough.
    const waitedLong = this.step - request.startStep >= STEPS_PER_TIMEOUT / 2;
    if (!waitedLong || request.answersBefore !== this.answers) return;
    for (const unsent of this.budgets.flatMap(({ backlog }) => backlog.toArray())) {
      // An earlier reply may have led to its withdrawal.
      if (unsent.state !== 'backlog') continue;
      this.leaveBacklog(unsent).state = 'settled';
      unsent.asker.hear(error, 0, unsent.budget);
      this.unsettled--;
    }
  }

  private leaveBacklog(request: Request): Request {
    request.budget.backlog.remove(request);
    this.backlogSize--;
    return request;
  }

  private becameIdle(): void {
    for (const callback of this.onIdle.splice(0)) callback();
  }

  private scheduleStep(lastStepAt: number): void {
    this.nextStepAt = lastStepAt + this.stepLength;
    this.clock.set(this, this.nextStepAt);
  }

  private isDue(member: Timed | undefined): boolean {
    return member !== undefined && this.step - member.startStep >= STEPS_PER_TIMEOUT;
  }
}

function hasRoom({ inFlight, mostInFlight, yieldsTo }: Budget): boolean {
  return inFlight < mostInFlight && yieldsTo.every(({ backlog }) => backlog.size === 0);
}

/** Under Jest, errors made by Node itself are not instances of the test's `Error`. */
function toError(error: unknown): Error {
  if (error instanceof Error) return error;
  return new Error(String((error as Error | null)?.message ?? error), { cause: error });
}
