import { StoreRefusedError, type Answer } from '../../contract/index.js';
import type { RedisConnection } from '../redis/redis-connection.js';

/** Once a majority has answered, a server that has owed an answer this long is not waited for. */
const PATIENCE = 100;

/** By server, with gaps for those that failed or had not answered. */
export type Answers<T> = (T | undefined)[];

export const count = <T>(answers: Answers<T>, isYes: (answer: T) => unknown): number =>
  answers.filter((answer) => answer !== undefined && isYes(answer)).length;

/** The independent servers, asked all at once. */
export class Voters {
  readonly majority: number;
  private readonly owesSince: number[];

  constructor(
    readonly servers: readonly RedisConnection[],
    private readonly warn: (message: string) => void,
  ) {
    this.majority = Math.floor(servers.length / 2) + 1;
    this.owesSince = servers.map(() => Infinity);
  }

  /** Whether so many said no that the others cannot make a majority. */
  vetoed(noes: number): boolean {
    return noes > this.servers.length - this.majority;
  }

  /** Resolves once a majority has answered and the rest cannot matter or are silent. */
  ask<T>(
    send: (server: RedisConnection) => Answer<T>,
    isSettled: (answers: Answers<T>) => boolean,
  ): Promise<Answers<T>> {
    const { servers, owesSince } = this;
    const answers: Answers<T> = servers.map(() => undefined);
    const pending = new Set(servers.keys());
    const errors: Error[] = [];
    const sentAt = performance.now();
    let timer: NodeJS.Timeout | undefined;
    return new Promise((resolve, reject) => {
      const finish = (): void => {
        pending.clear();
        clearTimeout(timer);
        if (this.vetoed(errors.length)) reject(this.noMajority(errors));
        else resolve(answers);
      };
      const tally = (): void => {
        if (this.vetoed(errors.length)) return finish();
        if (this.vetoed(errors.length + pending.size)) return;
        if (pending.size === 0 || isSettled(answers)) return finish();
        const owed = [...pending].map((index) => Math.min(owesSince[index]!, sentAt));
        const left = Math.max(...owed) + PATIENCE - performance.now();
        clearTimeout(timer);
        // After a blocked event loop, answers that have arrived are read before an immediate.
        timer = setTimeout(() => setImmediate(finish), Math.max(left, 0));
      };
      servers.forEach((server, index) => {
        owesSince[index] = Math.min(owesSince[index]!, sentAt);
        send(server).then(
          (answer) => {
            owesSince[index] = Infinity;
            if (!pending.delete(index)) return;
            answers[index] = answer;
            tally();
          },
          (error: Error) => {
            if (error instanceof StoreRefusedError)
              this.warn(`Redlock server ${index + 1}: ${error.message}`);
            if (!pending.delete(index)) return;
            errors.push(error);
            tally();
          },
        );
      });
    });
  }

  /** Whether a majority said yes. Rejects if that depends on servers that did not answer. */
  async decide(send: (server: RedisConnection) => Answer<number | boolean>): Promise<boolean> {
    const carried = (answers: Answers<unknown>): boolean =>
      count(answers, Boolean) >= this.majority;
    const isSettled = (answers: Answers<unknown>): boolean =>
      carried(answers) || this.vetoed(count(answers, (answer) => !answer));
    const answers = await this.ask(send, isSettled);
    if (isSettled(answers)) return carried(answers);
    throw new Error('the servers that answered disagree, and the rest are silent');
  }

  private noMajority(errors: Error[]): Error {
    const message = `${errors.length} of ${this.servers.length} servers failed: ${errors[0]!.message}`;
    const isFinal = errors.every((error) => error instanceof StoreRefusedError);
    return isFinal ? new StoreRefusedError(message) : new Error(message);
  }
}
