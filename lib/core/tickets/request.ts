import type { Answer } from '../../contract/index.js';
import type { LinkedList, Linked } from '../../structures/linked-list.js';

/** The requests of one kind: how many may be in flight, and those that wait for room. */
export interface Budget {
  readonly mostInFlight: number;
  /** Nothing of this kind is sent while one of those has a backlog. */
  readonly yieldsTo: readonly Budget[];
  readonly backlog: LinkedList<Request>;
  inFlight: number;
  /** Only requests that were sent in the current period count as being in flight. */
  period: number;
  hasMoved: boolean;
}

/** Whoever has a question for the store. A ticket asks its own, and tells them apart by budget. */
export interface Asker<T = unknown> {
  ask(budget: Budget): Answer<T>;
  /** Called once, and never synchronously. An `Error` means that the outcome is unknown. */
  hear(answer: T | Error, sentAt: number, budget: Budget): void;
  /** The store has answered after the request timed out. */
  hearLate?(budget: Budget): void;
}

/** Something that gives the store one `storeTimeout` to answer. */
export interface Timed extends Linked<Timed> {
  startStep: number;
  /** A request has none, because the scheduler fails it. */
  timeOut?(): void;
}

/** One question on its way. */
export class Request implements Timed {
  previous: Request | undefined = undefined;
  next: Request | undefined = undefined;
  state: 'backlog' | 'sent' | 'settled' = 'backlog';
  startStep = 0;
  period = 0;
  /** How many answers the store had given when this was sent. */
  answersBefore = 0;
  sentAt = NaN;

  constructor(
    readonly budget: Budget,
    readonly asker: Asker,
  ) {}
}
