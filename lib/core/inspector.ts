import { LockKeyError, LockUnavailableError, printable } from '../contract/index.js';
import type { LockInfo } from '../contract/index.js';
import { toLockInfo } from './holder-info.js';
import { checkKey, kindOf } from './keys.js';
import type { StoreGateway } from './store-gateway.js';

/** The operator's view of the store. */
export class Inspector {
  constructor(private readonly gateway: StoreGateway) {}

  async inspect(rawKey: string): Promise<LockInfo | null> {
    const { connection, prefix } = this.gateway;
    const key = checkKey(rawKey);
    const record = await this.ask(key, () => connection.inspect(prefix + key));
    return record && toLockInfo(record, prefix);
  }

  async *list(keyPrefix: string): AsyncGenerator<LockInfo> {
    if (typeof keyPrefix !== 'string')
      throw new LockKeyError('', `the prefix is ${kindOf(keyPrefix)}`);
    const { connection, prefix } = this.gateway;
    const pages = connection
      .list(prefix + (keyPrefix && checkKey(keyPrefix)))
      [Symbol.asyncIterator]();
    try {
      for (;;) {
        const page = await this.ask(keyPrefix, () => pages.next());
        if (page.done) return;
        for (const record of page.value) yield toLockInfo(record, prefix);
      }
    } finally {
      // Not awaited: it would queue behind a page that never came.
      pages.return?.().catch(() => {});
    }
  }

  /** Breaks only holds that were seen, so a successor who enters meanwhile keeps its lock. */
  async forceRelease(rawKey: string, owner?: string): Promise<boolean> {
    const { connection, prefix } = this.gateway;
    const key = checkKey(rawKey);
    const owners =
      owner === undefined
        ? ((await this.inspect(key))?.holders.map((holder) => holder.owner) ?? [])
        : [owner];
    const broken = await Promise.all(
      owners.map((one) => this.ask(key, () => connection.forceRelease(prefix + key, one))),
    );
    return broken.includes(true);
  }

  ping(): Promise<void> {
    return this.ask('', () => this.gateway.connection.ping());
  }

  private ask<T>(key: string, send: () => Promise<T>): Promise<T> {
    const { gateway } = this;
    gateway.clock.keepAlive(1);
    return new Promise((resolve, reject) => {
      gateway.request(send, (answer) => {
        gateway.clock.keepAlive(-1);
        if (!(answer instanceof Error)) resolve(answer);
        else reject(new LockUnavailableError(key, printable(answer.message), answer));
      });
    });
  }
}
