import { setTimeout as sleep } from 'node:timers/promises';
import { ConflictException, Injectable, UnprocessableEntityException } from '@nestjs/common';
import { currentLock, WithLock } from 'nestjs-distributed-lock';
import { Database, type Change, type Outcome } from '../database.js';

const OPENING_BALANCE = 100;

export interface Transfer {
  /** Chosen by the client, which sends the same one when it retries. */
  id: string;
  from: string;
  to: string;
  amount: number;
}

@Injectable()
export class TransferService {
  constructor(private readonly database: Database) {}

  async balance(account: string): Promise<number> {
    return (await this.database.read<number>(`account:${account}`)) ?? OPENING_BALANCE;
  }

  /**
   * Money needs more than a lock, since no lock can stop a frozen process from writing when it
   * wakes. The fencing tokens refuse that write, and the id makes the client's retry harmless.
   */
  @WithLock(['account:<from>', 'account:<to>'], { ttl: '2s' })
  async transfer({ id, from, to, amount }: Transfer): Promise<Outcome> {
    const { fencingTokens } = currentLock();
    const change = (account: string, value?: number): Change => {
      const row = `account:${account}`;
      return { row, value, fencingToken: fencingTokens[row] };
    };

    // Raising the tokens first shuts out an earlier holder before anything is read.
    await this.commit([change(from), change(to)]);
    if (await this.database.read(`transfer:${id}`)) return 'repeated';
    const [source, target] = [await this.balance(from), await this.balance(to)];
    if (source < amount) throw new UnprocessableEntityException('The balance is too low');
    await this.checkForFraud();
    const receipt = { row: `transfer:${id}`, value: { from, to, amount } };
    return this.commit([change(from, source - amount), change(to, target + amount), receipt], id);
  }

  private async commit(changes: Change[], id?: string): Promise<Outcome> {
    const outcome = await this.database.commit(changes, id);
    if (outcome === 'fenced off') throw new ConflictException('Fenced off by a newer holder');
    return outcome;
  }

  /** Stands in for a call to another service. */
  private checkForFraud(): Promise<void> {
    return sleep(100);
  }
}
