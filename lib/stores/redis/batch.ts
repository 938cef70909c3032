import type { Answer } from '../../contract/index.js';
import { BatchEntry } from './batch-entry.js';
import { UNLIMITED } from './queue-script.js';
import { toStoreError } from './redis-errors.js';
import type { ScriptCall } from './redis-server.js';

/** What the script's `T` letter sets. */
export interface Terms {
  readonly ttl: number;
  readonly holdAtLeast: number;
  readonly limit: number;
  readonly about: string;
}

/** A kind of operation: its letter in the script's program, and how to read its answer. */
export interface Operation<T> {
  readonly letter: string;
  /** An answer of 1 then counts only once replicas have it. */
  readonly needsReplicas?: boolean;
  read(answer: unknown, terms: Terms, token: number): T;
}

export interface BatchOwner {
  /** Keeps tokens growing even if a restart also sets the server's clock back. */
  greatestToken: number;
  batchEnded(batch: Batch): void;
}

/** The operations of one script call. */
export class Batch implements ScriptCall {
  needsReplicas = false;
  readonly entries: BatchEntry<unknown>[] = [];
  private program = '';
  private readonly keys: string[];
  private readonly values: string[] = [];
  private terms: Terms | undefined;

  constructor(
    private readonly owner: BatchOwner,
    helperPrefix: string,
  ) {
    this.keys = [`${helperPrefix}records`, `${helperPrefix}queue`];
  }

  add<T>(
    operation: Operation<T>,
    key: string | undefined,
    value: string,
    terms?: Terms,
  ): Answer<T> {
    if (terms) this.setTerms(terms);
    if (operation.needsReplicas) this.needsReplicas = true;
    this.program += operation.letter;
    this.keys.push(key ?? this.keys[0]!);
    this.values.push(value);
    const entry = new BatchEntry(operation, terms);
    this.entries.push(entry as BatchEntry<unknown>);
    return entry;
  }

  addPruning(): void {
    this.program += 'S';
    this.values.push('');
  }

  arguments(restartedAt: number): string[] {
    // One argument, because each costs the client and the server more than its bytes do.
    const json = JSON.stringify([this.program, restartedAt, this.owner.greatestToken, this.values]);
    return [String(this.keys.length), ...this.keys, json];
  }

  answered(reply: unknown[], unconfirmed?: Error): void {
    const token = reply[0] as number;
    this.owner.batchEnded(this);
    if (this.needsReplicas) this.owner.greatestToken = Math.max(this.owner.greatestToken, token);
    this.entries.forEach((entry, index) => {
      const { operation, terms } = entry;
      const answer = reply[index + 1];
      if (typeof answer === 'string') entry.settle(toStoreError(answer));
      else if (unconfirmed && operation.needsReplicas && answer === 1) entry.settle(unconfirmed);
      else entry.settle(operation.read(answer, terms!, token));
    });
  }

  failed(error: Error): void {
    this.owner.batchEnded(this);
    const storeError = toStoreError(error);
    for (const entry of this.entries) entry.settle(storeError);
  }

  private setTerms(terms: Terms): void {
    const { ttl, holdAtLeast, limit, about } = terms;
    const last = this.terms;
    if (
      last?.ttl === ttl &&
      last.about === about &&
      last.limit === limit &&
      last.holdAtLeast === holdAtLeast
    )
      return;
    this.terms = terms;
    this.program += 'T';
    this.values.push(`${ttl} ${Math.max(ttl, holdAtLeast)} ${Math.min(limit, UNLIMITED)} ${about}`);
  }
}
