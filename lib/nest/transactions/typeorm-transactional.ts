import type { ModulesContainer } from '@nestjs/core';
import { providersWith } from '../integrations/providers.js';
import { cannotAttach, inScope, requireMethods, wrapOnce, type Begin } from './attaching.js';

const LIBRARY = 'typeorm-transactional';

/** Its `addTransactionalDataSource` marks a `DataSource` with this. */
const MARK = '@transactional/data-source';

interface EntityManager {
  readonly queryRunner?: object;
  getRepository(target: string): { readonly manager: EntityManager };
}

/** A `DataSource` that is made for a request is no provider at start-up, so TypeORM is loaded. */
export async function joinInstalledTypeOrm(): Promise<void> {
  try {
    await import('typeorm-transactional');
  } catch {
    return;
  }
  attach((await import('typeorm')).EntityManager.prototype);
}

/** In a monorepo, the application's own TypeORM may be out of this package's reach. */
export function joinProvidedTypeOrm(modules: ModulesContainer): void {
  for (const { manager } of providersWith<{ [MARK]: string; manager: EntityManager }>(
    modules,
    MARK,
  )) {
    attach(Object.getPrototypeOf(manager) as object);
    if (Object.hasOwn(repositoryOf(manager), 'manager')) {
      throw cannotAttach(
        LIBRARY,
        'repositories do not join them (is initializeTransactionalContext() called first?)',
      );
    }
  }
}

function attach(prototype: object): void {
  requireMethods(LIBRARY, prototype, ['transaction', 'getRepository']);
  wrapOnce(prototype, 'transaction', withScope);
}

/** In each of the library's set-ups, a repository has the manager of the caller's transaction. */
function repositoryOf(manager: EntityManager): { readonly manager: EntityManager } {
  return manager.getRepository('nestjs-distributed-lock');
}

/** A transaction that TypeORM runs without the library is no caller's, so its scope keeps nothing. */
function withScope(original: Begin<EntityManager>): Begin<EntityManager> {
  return function transaction(...args) {
    const repository = repositoryOf(this);
    let runner: object | undefined;
    const isTransactionActive = (): boolean =>
      runner !== undefined && repository.manager.queryRunner === runner;
    // The work is the first argument, or the second behind an isolation level.
    const notingRunner = (work: unknown): unknown => {
      if (typeof work !== 'function') return work;
      return (manager: EntityManager): unknown => {
        runner = manager.queryRunner;
        return work(manager);
      };
    };
    // While a new transaction runs, the one around it is not active, and so needs no telling apart.
    return inScope({ database: this, isTransactionActive }, true, () =>
      original.apply(this, args.map(notingRunner)),
    );
  };
}
