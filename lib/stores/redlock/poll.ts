import { StoreRefusedError } from '../../contract/index.js';
import { SilenceTimer } from '../../timing/silence-timer.js';

/** Once a majority has answered, the others are waited for this many milliseconds at most. */
const PATIENCE = 100;

/** By server, with gaps for those that failed or have not answered. Late answers are filled in. */
export type Answers<T> = (T | undefined)[];

export function count<T>(answers: Answers<T>, isYes: (answer: T) => unknown): number {
  let found = 0;
  for (const answer of answers) if (answer !== undefined && isYes(answer)) found++;
  return found;
}

/** What all polls of one set of servers share. */
export interface Electorate {
  readonly majority: number;
  /** By server, whether it has used up a poll's patience and has not answered anything since. */
  readonly isSilent: boolean[];
}

/**
 * One question to every server. It ends when a majority has answered and the rest cannot matter
 * or are silent, and it fails when too many servers have failed to leave a majority.
 */
export class Poll<T> {
  private readonly answers: Answers<T>;
  private readonly errors: Answers<Error> = [];
  private answerCount = 0;
  private errorCount = 0;
  private isOver = false;
  private patience: SilenceTimer | undefined = undefined;

  constructor(
    private readonly electorate: Electorate,
    private readonly isSettled: (answers: Answers<T>) => boolean,
    private readonly resolve: (answers: Answers<T>) => void,
    private readonly reject: (error: Error) => void,
  ) {
    this.answers = electorate.isSilent.map(() => undefined);
  }

  answered(server: number, answer: T): void {
    this.electorate.isSilent[server] = false;
    this.answers[server] = answer;
    this.answerCount++;
    this.review();
  }

  failed(server: number, error: Error): void {
    this.errors[server] = error;
    this.errorCount++;
    this.review();
  }

  private review(): void {
    if (this.isOver) return;
    const { majority, isSilent } = this.electorate;
    if (this.answers.length - this.errorCount < majority) return this.end(this.noMajority());
    if (this.answerCount < majority) return;
    if (this.isSettled(this.answers)) return this.end();
    if (this.awaited().every((server) => isSilent[server])) return this.end();
    this.patience ??= new SilenceTimer(PATIENCE, () => {
      for (const server of this.awaited()) isSilent[server] = true;
      this.end();
    }).start();
  }

  private awaited(): number[] {
    const servers = [...this.answers.keys()];
    return servers.filter((server) => this.answers[server] === undefined && !this.errors[server]);
  }

  private end(error?: Error): void {
    this.isOver = true;
    this.patience?.stop();
    if (error) this.reject(error);
    else this.resolve(this.answers);
  }

  private noMajority(): Error {
    const errors = this.errors.filter((error) => error !== undefined);
    const message = `${errors.length} of ${this.answers.length} servers failed: ${errors[0]!.message}`;
    const isFinal = errors.every((error) => error instanceof StoreRefusedError);
    return isFinal ? new StoreRefusedError(message) : new Error(message);
  }
}
