import { LockKeyError, LockUnavailableError, printable } from '../../contract/index.js';
import type { KeyRecord, LockInfo, Safeguard, StoreConnection } from '../../contract/index.js';
import { toLockInfo } from '../calls/holder-info.js';
import { checkKey, kindOf } from '../calls/keys.js';
import { isNoteKey } from '../deadlocks/notes.js';
import type { Locker } from '../locker.js';

/** The operator's view of the store. */
export class Inspector {
  constructor(private readonly locker: Locker) {}

  async inspect(typedKey: string): Promise<LockInfo | null> {
    const { prefix } = this.locker.gateway;
    const key = checkKey(typedKey);
    const record = await this.ask(key, (store) => store.inspect(prefix + key));
    return record && toLockInfo(record, prefix);
  }

  async *list(keyPrefix: string): AsyncGenerator<LockInfo> {
    if (typeof keyPrefix !== 'string') {
      throw new LockKeyError('', `the prefix is ${kindOf(keyPrefix)}`);
    }
    const { prefix, scheduler } = this.locker.gateway;
    const start = prefix + (keyPrefix && checkKey(keyPrefix));
    let pages: AsyncIterator<readonly KeyRecord[]> | undefined;
    const nextPage = (store: StoreConnection): Promise<IteratorResult<readonly KeyRecord[]>> =>
      (pages ??= store.list(start)[Symbol.asyncIterator]()).next();
    try {
      for (;;) {
        // Lists that have begun go first, so that few of them are in memory at once.
        const page = await this.ask(keyPrefix, nextPage, scheduler.pages, pages !== undefined);
        if (page.done) return;
        for (const record of page.value) {
          const info = toLockInfo(record, prefix);
          if (!isNoteKey(info.key)) yield info;
        }
      }
    } finally {
      // Not awaited: it would queue behind a page that never came.
      pages?.return?.().catch(() => {});
    }
  }

  /** Breaks only holds that were seen, so a successor who enters meanwhile keeps its lock. */
  async forceRelease(typedKey: string, onlyOwner?: string): Promise<boolean> {
    const { prefix } = this.locker.gateway;
    const key = checkKey(typedKey);
    const owners = onlyOwner === undefined ? await this.ownersOf(key) : [onlyOwner];
    const broken = await Promise.all(
      owners.map((owner) => this.ask(key, (store) => store.forceRelease(prefix + key, owner))),
    );
    return broken.includes(true);
  }

  ping(): Promise<void> {
    return this.ask('', (store) => store.ping());
  }

  safeguards(): Promise<readonly Safeguard[]> {
    return this.ask('', async (store) => store.safeguards?.() ?? []);
  }

  private async ownersOf(key: string): Promise<string[]> {
    const info = await this.inspect(key);
    return info?.holders.map(({ owner }) => owner) ?? [];
  }

  private async ask<T>(
    key: string,
    question: (store: StoreConnection) => Promise<T>,
    budget = this.locker.gateway.scheduler.queries,
    isUrgent = false,
  ): Promise<T> {
    const { locker } = this;
    locker.countActivity(1);
    const { answer } = await locker.gateway.ask(budget, question, isUrgent);
    locker.countActivity(-1);
    if (answer instanceof Error) {
      throw new LockUnavailableError(key, printable(answer.message), answer);
    }
    return answer;
  }
}
