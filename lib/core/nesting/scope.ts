import type { LockLostError } from '../../contract/index.js';
import type { Call } from '../calls/call.js';
import { scopeContext } from '../calls/context.js';
import type { Locker } from '../locker.js';
import { SharedKey } from './shared-key.js';

/** The library that began a transaction. */
export interface ScopeSource {
  /** What the transactions on one database have in common. */
  readonly database: object;
  /** False for a caller that has stepped out of the transaction. */
  isTransactionActive(): boolean;
}

/** A transaction, as far as locks are concerned. It keeps those taken inside it until it ends. */
export class Scope {
  isOpen = true;
  /** Those that it began in, even if it is no part of them. They cannot end before it does. */
  readonly around: readonly Scope[] = scopeContext.getStore()?.filter(({ isOpen }) => isOpen) ?? [];
  readonly kept = new Set<Call>();
  /** For the calls that may have one of its keys only afterwards. */
  readonly onEnd = new Set<() => void>();
  private readonly keys = new Map<Locker, Map<string, SharedKey>>();

  constructor(readonly source?: ScopeSource) {}

  /**
   * Runs work inside this scope. The caller ends the scope.
   * @param replaced The database whose open transactions this one is no part of.
   */
  run<T>(work: () => T | PromiseLike<T>, replaced?: object): Promise<T> {
    const outer = this.around.filter(({ source }) => !replaced || source?.database !== replaced);
    return scopeContext.run([this, ...outer], async () => work());
  }

  sharedKey(locker: Locker, key: string): SharedKey {
    const byKey = this.keys.get(locker) ?? new Map<string, SharedKey>();
    const shared = byKey.get(key) ?? new SharedKey(key);
    this.keys.set(locker, byKey.set(key, shared));
    return shared;
  }

  /** The call through which the scope has a key, if it has it. */
  holderOf(locker: Locker, key: string): Call | undefined {
    return this.keys.get(locker)?.get(key)?.firstHolder;
  }

  keep(call: Call): void {
    if (!this.isOpen || this.kept.has(call)) return;
    this.kept.add(call);
    call.addUser();
  }

  /** Releases what the scope keeps, and resolves the first loss among those locks. */
  async end(): Promise<LockLostError | undefined> {
    const kept = [...this.kept];
    this.isOpen = false;
    this.kept.clear();
    for (const byKey of this.keys.values()) for (const shared of byKey.values()) shared.clear();
    this.keys.clear();
    const released = kept.map((call) => new Promise((resolve) => call.removeUser(resolve)));
    for (const callback of this.onEnd) callback();
    await Promise.all(released);
    return kept.find(({ loss }) => loss)?.loss;
  }
}

/** Keeps every lock that is taken inside `work` until it has ended, and rejects if one was lost. */
export async function keepLocksDuring<T>(work: () => T | PromiseLike<T>): Promise<T> {
  const scope = new Scope();
  let result: T;
  try {
    result = await scope.run(work);
  } catch (error) {
    await scope.end();
    throw error;
  }
  const loss = await scope.end();
  if (loss) throw Object.assign(loss, { result });
  return result;
}
