import { StoreRefusedError, type Answer, type Safeguard } from '../../contract/index.js';
import { mergeSafeguards } from '../redis/operations/safeguards.js';
import type { RedisConnection } from '../redis/redis-connection.js';
import { count, Poll, type Answers, type Electorate } from './poll.js';

export const UNDECIDED = 'the servers that answered disagree, and the rest are silent';

/** Servers are named by their place in the user's list, because an address may hold a password. */
export const aboutServer = (index: number, message: string): string =>
  `Redlock server ${index + 1}: ${message}`;

/** Is told each server's answer, even one that comes after the outcome. */
type Heard<T> = (server: number, answer: T) => void;

/** The independent servers, asked all at once. */
export class Voters implements Electorate {
  readonly majority: number;
  readonly isSilent: boolean[];

  constructor(
    readonly servers: readonly RedisConnection[],
    private readonly warn: (message: string) => void,
  ) {
    this.majority = Math.floor(servers.length / 2) + 1;
    this.isSilent = servers.map(() => false);
  }

  /** Whether so many said no that the others cannot make a majority. */
  vetoed(noes: number): boolean {
    return noes > this.servers.length - this.majority;
  }

  /** Resolves once a majority has answered and `isSettled`, or else once the rest have had time. */
  ask<T>(
    send: (server: RedisConnection, index: number) => Answer<T>,
    isSettled: (answers: Answers<T>) => boolean = () => false,
    heard?: Heard<T>,
  ): Promise<Answers<T>> {
    return new Promise((resolve, reject) => {
      const poll = new Poll(this, isSettled, resolve, reject);
      this.servers.forEach((server, index) => {
        send(server, index).then(
          (answer) => {
            heard?.(index, answer);
            poll.answered(index, answer);
          },
          (error) => {
            // Locks go on without this server, so nobody else would report it.
            if (error instanceof StoreRefusedError) this.warn(aboutServer(index, error.message));
            poll.failed(index, error);
          },
        );
      });
    });
  }

  /** Whether a majority said yes. Rejects if that depends on servers that did not answer. */
  async decide(
    send: (server: RedisConnection, index: number) => Answer<number | boolean>,
    heard?: Heard<number | boolean>,
  ): Promise<boolean> {
    const answers = await this.ask(send, this.isDecided, heard);
    if (!this.isDecided(answers)) throw new Error(UNDECIDED);
    return count(answers, Boolean) >= this.majority;
  }

  /** The first majority of servers for which the probe resolves. */
  async majorityThat(
    probe: (server: RedisConnection) => Promise<unknown>,
  ): Promise<RedisConnection[]> {
    const answers = await this.ask(
      (server) => probe(server).then(() => server),
      () => true,
    );
    return answers.filter((server) => server !== undefined);
  }

  /** Whether every server answers, and then each safeguard, which is on only if it is on for all. */
  async safeguards(): Promise<Safeguard[]> {
    const name = 'all servers';
    const answers = { name, on: true, detail: `All ${this.servers.length} servers answer.` };
    const reports = this.servers.map((server) =>
      server.safeguards().then(
        // Waiters poll, so they need no wake-ups.
        (found) => [answers, ...found.filter((safeguard) => safeguard.name !== 'wake-ups')],
        (error: Error) => [{ name, on: false, detail: `Bring it back (${error.message}).` }],
      ),
    );
    return mergeSafeguards(await Promise.all(reports), aboutServer);
  }

  private readonly isDecided = (answers: Answers<number | boolean>): boolean =>
    count(answers, Boolean) >= this.majority || this.vetoed(count(answers, (answer) => !answer));
}
