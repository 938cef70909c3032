import type { ModulesContainer } from '@nestjs/core';
import { providersWith } from '../integrations/providers.js';
import { inScope, requireMethods, wrapOnce, type Begin } from './attaching.js';

interface EntityManager {
  /** All forks of one ORM share it. */
  readonly config: object;
  isInTransaction(): boolean;
  getUnitOfWork: unknown;
}

type Arguments = [work: (em: EntityManager) => unknown, options?: { propagation?: string }];

/** Gives each `em.transactional` of MikroORM a scope. Its `@Transactional` calls that too. */
export function joinMikroOrmTransactions(modules: ModulesContainer): void {
  const orms = providersWith<{ em: EntityManager; discoverEntity: unknown }>(
    modules,
    'discoverEntity',
  );
  for (const em of [
    ...orms.map(({ em }) => em),
    ...providersWith<EntityManager>(modules, 'getUnitOfWork'),
  ]) {
    requireMethods('MikroORM', em, ['transactional', 'isInTransaction']);
    wrapOnce(Object.getPrototypeOf(em) as object, 'transactional', withScope);
  }
}

function withScope(original: Begin<EntityManager>): Begin<EntityManager> {
  return function transactional(...args) {
    const [work, options] = args as Arguments;
    const propagation = options?.propagation ?? 'nested';
    const isInside = this.isInTransaction();
    const isSavepoint = isInside && propagation === 'nested';
    if (isInside && !isSavepoint && propagation !== 'requires_new')
      return original.apply(this, args);

    // MikroORM suspends a transaction by taking it away from the fork that it has made for it.
    let fork: EntityManager | undefined;
    const source = {
      database: this.config,
      isTransactionActive: () => fork?.isInTransaction() ?? false,
    };
    return inScope(source, isSavepoint, () =>
      original.call(this, (em: EntityManager) => work((fork = em)), ...args.slice(1)),
    );
  };
}
