import { expect, test } from 'vitest';
import { openApp } from '../support/app.js';

class TransactionHost {
  runInTransaction() {}
}

// Each is what a later version of the library might provide.
test.for([
  [
    '@nestjs-cls/transactional',
    [{ provide: Symbol('TRANSACTIONAL_OPTIONS'), useValue: {} }, TransactionHost],
  ],
  [
    'MikroORM',
    [{ provide: 'orm', useValue: { discoverEntity() {}, em: { isInTransaction() {} } } }],
  ],
  [
    'typeorm-transactional',
    [{ provide: 'db', useValue: { '@transactional/data-source': 'default', manager: {} } }],
  ],
] as const)(
  'start-up fails if %s is there but cannot be followed',
  async ([library, providers]) => {
    await expect(openApp({ providers })).rejects.toThrow(
      `cannot follow the transactions of ${library}`,
    );
  },
);
