// None of the transaction libraries has a hook that tells both which transaction a caller is in and
// when it has ended. So the one public method through which each begins a transaction is wrapped.
import { Scope, type ScopeSource } from '../../core/nesting/scope.js';

export type Begin<Self> = (this: Self, ...args: unknown[]) => Promise<unknown>;

const wrappers = new WeakSet<object>();

/** Replaces a method on the prototype that defines it, unless that has been done. */
export function wrapOnce<Self>(
  prototype: object,
  method: string,
  wrap: (original: Begin<Self>) => Begin<Self>,
): void {
  let owner = prototype as Record<string, Begin<Self>>;
  while (!Object.hasOwn(owner, method)) owner = Object.getPrototypeOf(owner) as typeof owner;
  if (wrappers.has(owner)) return;
  wrappers.add(owner);
  owner[method] = wrap(owner[method]!);
}

/** @throws Error if a library has been found, but not as this one knows it. */
export function requireMethods(library: string, object: unknown, methods: string[]): void {
  const members = Object(object) as Record<string, unknown>;
  const lacking = methods.filter((method) => typeof members[method] !== 'function');
  if (lacking.length > 0) throw cannotAttach(library, `it has no ${lacking.join(' or ')}`);
}

export function cannotAttach(library: string, reason: string): Error {
  return new Error(
    `DistributedLockModule cannot follow the transactions of ${library}, because ${reason}. Locks ` +
      `would be released before the commit. Upgrade nestjs-distributed-lock, or go back to the ` +
      `version of ${library} that you had.`,
  );
}

/** A savepoint hands its locks up to its transaction. A new transaction commits by itself. */
export function inScope(
  source: ScopeSource,
  isSavepoint: boolean,
  transaction: () => Promise<unknown>,
): Promise<unknown> {
  const scope = new Scope(source);
  return scope
    .run(transaction, isSavepoint ? undefined : source.database)
    .finally(() => scope.end());
}
