import type { ModulesContainer } from '@nestjs/core';
import { openScopes } from '../../core/calls/context.js';
import { inScope, requireMethods, wrapOnce, type Begin } from './attaching.js';

interface TransactionHost {
  isTransactionActive(): boolean;
}

/** Gives each transaction of @nestjs-cls/transactional a scope. */
export function joinClsTransactions(modules: ModulesContainer): void {
  for (const { providers } of modules.values()) {
    const isPlugin = [...providers.keys()].some(
      (token) => String(token) === 'Symbol(TRANSACTIONAL_OPTIONS)',
    );
    for (const { metatype } of providers.values()) {
      const prototype = metatype?.prototype as object | undefined;
      const isHost =
        prototype &&
        Object.hasOwn(prototype, 'withoutTransaction') &&
        'withTransaction' in prototype;
      if (!isHost && !(isPlugin && metatype?.name === 'TransactionHost')) continue;
      requireMethods('@nestjs-cls/transactional', prototype, [
        'withTransaction',
        'isTransactionActive',
      ]);
      wrapOnce(prototype!, 'withTransaction', withScope);
    }
  }
}

function withScope(original: Begin<TransactionHost>): Begin<TransactionHost> {
  return function withTransaction(...args) {
    const [propagation] = args;
    const begin = (): Promise<unknown> => original.apply(this, args);
    const isInside = openScopes().some(({ source }) => source?.database === this);
    const isSavepoint = isInside && propagation === 'NESTED';
    if (isInside && !isSavepoint && propagation !== 'REQUIRES_NEW') return begin();
    const isTransactionActive = (): boolean => this.isTransactionActive();
    return inScope({ database: this, isTransactionActive }, isSavepoint, begin);
  };
}
