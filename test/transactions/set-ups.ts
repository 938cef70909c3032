// Each real transaction library behind the few things that the shop needs of it.
import { AsyncLocalStorage } from 'node:async_hooks';
import { Scope } from '@nestjs/common';
import { DistributedLockService } from '../../lib/index.js';

/** The packages that only test/transactions has. The type checker and the linter do not need them. */
const load = (name): Promise<any> => import(name);

async function dataSourceFor({ url, poolSize }) {
  const { DataSource } = await import('typeorm');
  return new DataSource({ type: 'postgres', url, poolSize });
}

async function typeormTransactional(config, { patch = true, driver = 'AUTO', perRequest = false }) {
  const library = await import('typeorm-transactional');
  library.initializeTransactionalContext({ storageDriver: library.StorageDriver[driver] });
  let made;
  const make = async () =>
    library
      .addTransactionalDataSource({ dataSource: await dataSourceFor(config), patch })
      .initialize();
  const useFactory = () => (made ??= make());
  return {
    providers: [{ provide: 'db', useFactory, scope: perRequest ? Scope.REQUEST : Scope.DEFAULT }],
    Transactional: (propagation) => library.Transactional({ propagation }),
    // A repository joins the transaction whether or not the DataSource is patched.
    query: (db, sql) => db.getRepository('stock').query(sql),
  };
}

export const SET_UPS = {
  async 'nestjs-cls'(config) {
    const cls = await import('@nestjs-cls/transactional');
    const { TransactionalAdapterTypeOrm } =
      await import('@nestjs-cls/transactional-adapter-typeorm');
    const { ClsModule } = await import('nestjs-cls');
    const providers = [
      { provide: 'source', useValue: await (await dataSourceFor(config)).initialize() },
    ];
    const database = { module: class Database {}, providers, exports: providers };
    const adapter = new TransactionalAdapterTypeOrm({ dataSourceToken: 'source' });
    const plugins = [new cls.ClsPluginTransactional({ imports: [database], adapter })];
    return {
      imports: [ClsModule.forRoot({ plugins })],
      providers: [{ provide: 'db', useExisting: cls.TransactionHost }],
      Transactional: (propagation) => cls.Transactional(propagation),
      query: (db, sql) => db.tx.query(sql),
    };
  },

  'typeorm-transactional': (config) => typeormTransactional(config, {}),

  'typeorm-transactional with patch: false, on cls-hooked': (config) =>
    typeormTransactional(config, { patch: false, driver: 'CLS_HOOKED' }),

  'typeorm-transactional with a request-scoped DataSource': (config) =>
    typeormTransactional(config, { perRequest: true }),

  async MikroORM({ url, poolSize }) {
    const { MikroOrmModule } = await load('@mikro-orm/nestjs');
    const { EntityManager, PostgreSqlDriver, Transactional } = await load('@mikro-orm/postgresql');
    const options = {
      driver: PostgreSqlDriver,
      clientUrl: url,
      pool: { max: poolSize },
      entities: [],
      discovery: { warnWhenNoEntities: false },
      allowGlobalContext: true,
      registerRequestContext: false,
    };
    return {
      imports: [MikroOrmModule.forRoot(options)],
      providers: [{ provide: 'db', useExisting: EntityManager }],
      Transactional: (propagation) =>
        Transactional({ propagation: propagation.toLowerCase(), context: (shop) => shop.db }),
      query: (db, sql) => db.getContext(false).execute(sql),
    };
  },

  /** Its transactions are only passed around, so they are wrapped in `keepLocksDuring`. */
  async Prisma({ url, poolSize }) {
    const [{ PrismaClient }, { PrismaPg }] = [
      await load('@prisma/client'),
      await load('@prisma/adapter-pg'),
    ];
    const prisma = new PrismaClient({
      adapter: new PrismaPg({ connectionString: url, max: poolSize }),
    });
    const current = new AsyncLocalStorage<any>();
    const begin = (locks, work) =>
      locks.keepLocksDuring(() =>
        prisma.$transaction((tx) => current.run(tx, work), { timeout: 50_000, maxWait: 50_000 }),
      );
    return {
      providers: [{ provide: 'db', useExisting: DistributedLockService }],
      Transactional: (propagation) => (_target, _key, descriptor) => {
        const body = descriptor.value;
        descriptor.value = function (this: any, ...args) {
          const work = () => body.apply(this, args);
          return propagation === 'REQUIRED' && current.getStore() ? work() : begin(this.db, work);
        };
      },
      query: (_db, sql) => (current.getStore() ?? prisma).$queryRawUnsafe(sql),
    };
  },
};
