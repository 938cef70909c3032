import { transformSync as swc } from '@swc/core';
import { transformSync as esbuild } from 'esbuild';
import { Binary, UUID } from 'bson';
import dayjs from 'dayjs';
import { Decimal } from 'decimal.js';
import { DateTime, Interval } from 'luxon';
import moment from 'moment';
import fc from 'fast-check';
import ts from 'typescript';
import { describe, expect, test } from 'vitest';
import { currentLock, lockKey, LockKeyError, MemoryLockStore, WithLock } from '../../lib/index.js';
import { attachLocks } from '../../lib/testing.js';
import { openService } from '../support/app.js';
import { loggedLike } from '../support/log.js';

const keys = async () => currentLock().keys;

/** An object whose `run` has the given parameter list and resolves with its keys. */
function withParameters(template, parameters, service?) {
  // oxlint-disable-next-line no-implied-eval -- the parameter list is the input under test
  const Shop = new Function(
    'keys',
    `return class Shop { tenant = 'acme'; run(${parameters}) { return keys(); } }`,
  )(keys);
  const descriptor: any = Object.getOwnPropertyDescriptor(Shop.prototype, 'run');
  WithLock(template)(Shop.prototype, 'run', descriptor);
  Object.defineProperty(Shop.prototype, 'run', descriptor);
  return attachLocks(new Shop(), service);
}

test.for([
  ['k:<id>', 'id', ['7'], 'k:7'],
  ['k:< id >', 'id', ['7'], 'k:7'],
  ['k:<dto.user.id>', 'dto', [{ user: { id: 7 } }], 'k:7'],
  ['k:<1>:<0.id>', 'a, b', [{ id: 1 }, 2], 'k:2:1'],
  ['<this.tenant>:<id>', 'id', [7], 'acme:7'],
  ['k:<id>', "a = [1, ')'], b = { c: (1, 2) }, id", [undefined, undefined, 7], 'k:7'],
  ['k:<id>', '/* x, */ a, // y,\n id', [0, 7], 'k:7'],
  ['k:<id>', "id = 'guest'", [], 'k:guest'],
  ['k:<id>', "id = (globalThis.covered++, 'guest')", [], 'k:guest'],
  ['k:<id>', '{ user: { id } }', [{ user: { id: 7 } }], 'k:7'],
  ['k:<id>:<userId>', '{ userId: id }', [{ userId: 7 }], 'k:7:7'],
  ['k:<id>', '{ id = 3 } = {}', [], 'k:3'],
  ['k:<second>', '[, second]', [[1, 7]], 'k:7'],
  ['k:<rest.1>', 'first, ...rest', [0, 1, 7], 'k:7'],
  ['k:<größe>', 'größe', [7], 'k:7'],
  ['{shop}:<id>', 'id', [7], '{shop}:7'],
  ['k:<id>', 'id', ['<id> $& {0}'], 'k:<id> $& {0}'],
] as const)('%s with (%s)', async ([template, parameters, args, key]) => {
  expect(await withParameters(template, parameters).run(...args)).toEqual([key]);
});

test('lockKey checks its parts as a template does', async () => {
  const shop = withParameters((tenant, id) => lockKey`t:${tenant}:${id}`, 'tenant, id');
  expect(await shop.run('acme', 7)).toEqual(['t:acme:7']);
  for (const bad of [undefined, null, '', NaN, {}, []]) {
    await expect(shop.run('acme', bad)).rejects.toThrow(/Invalid lock key "t:.*part 2 is/);
  }
  expect(() => lockKey`user:${undefined}`).toThrow(LockKeyError);
  expect(loggedLike(/"user:.*part 1 is undefined/)).toHaveLength(1);
});

test('a list of templates gives sorted, distinct keys', async () => {
  const shop = withParameters(['a:<from>', 'a:<to>'], 'from, to');
  expect(await shop.run(2, 1)).toEqual(['a:1', 'a:2']);
  expect(await shop.run(1, 1)).toEqual(['a:1']);
});

test('a key function gets the arguments and the instance, and its error is the cause', async () => {
  const cause = new Error('no ids');
  const shop = withParameters(function (this: any, ids) {
    if (!ids) throw cause;
    return ids.map((id) => `${this.tenant}:${id}`);
  }, 'ids');
  expect(await shop.run([1, 2])).toEqual(['acme:1', 'acme:2']);
  await expect(shop.run()).rejects.toMatchObject({ name: 'LockKeyError', cause });
});

test.for([
  [
    'k:<userID>',
    /Shop\.run: .*<userID>, which is not a parameter\. Parameters: userId, dto\..*<0>/,
  ],
  ['k:<userId', /unmatched/],
  ['k:userId>', /unmatched/],
  ['k:<>', /malformed/],
  ['k:<dto..id>', /malformed/],
  ['k:<dto[0]>', /malformed/],
  ['k:<this>', /malformed/],
  ['k:${userId}', /where <userId> belongs/],
  ['k:{dto.id}', /where <dto.id> belongs/],
  ['  ', /must be a template/],
  [undefined, /must be a template/],
  [[], /1 to 1000 keys/],
] as const)('%j is refused when the class is defined', ([template, message]) => {
  expect(() => withParameters(template, 'userId, dto')).toThrow(message);
});

describe('values', () => {
  class ObjectId {
    toString() {
      return '507f1f77';
    }
  }

  test.for([
    [0, '0'],
    [false, 'false'],
    [2n ** 70n, '1180591620717411303424'],
    [new Date(0), '1970-01-01T00:00:00.000Z'],
    [new ObjectId(), '507f1f77'],
  ])('%s goes in verbatim', async ([value, text]) => {
    expect(await withParameters('k:<id>', 'id').run(value)).toEqual([`k:${text as string}`]);
  });

  test.for([
    [undefined, 'is undefined'],
    [null, 'is null'],
    ['', 'is empty'],
    [NaN, 'is NaN'],
    [Infinity, 'is Infinity'],
    [[1], 'is an array'],
    [{}, 'no toString of its own'],
    [Object.create(null), 'no toString of its own'],
    [{ toString: 'text' }, 'no toString of its own'],
    [Promise.resolve(1), 'no toString of its own'],
    [new Date(NaN), 'invalid Date'],
    [Buffer.from('a'), 'binary data'],
    [Symbol('a'), 'a symbol'],
    ['é'.repeat(512), 'longer than 1024 bytes'],
    ['\ud800', 'well-formed'],
  ])('bad value %# rejects, and is logged, before the store is asked', async ([value, reason]) => {
    let claims = 0;
    const memory = new MemoryLockStore();
    const open = (context) => ({ ...memory.open(context), claim: () => claims++ });
    const shop = withParameters('k:<id>', 'id', openService({ store: { name: 'spy', open } }));
    const error = await shop.run(value).catch((thrown) => thrown);
    expect(error).toBeInstanceOf(LockKeyError);
    expect(error.message).toContain(reason);
    expect(loggedLike(/Invalid lock key/)).toHaveLength(1);
    expect(claims).toBe(0);
  });

  test('a misspelt field and a computed default reject', async () => {
    await expect(withParameters('k:<dto.usr.id>', 'dto').run({ user: { id: 1 } })).rejects.toThrow(
      '<dto.usr.id> is undefined in Shop.run',
    );
    await expect(withParameters('k:<id>', 'id = Math.random()').run()).rejects.toThrow(
      'default that is not a literal',
    );
  });

  test('too many keys, or none, are refused', async () => {
    const locks = openService();
    const many = Array.from({ length: 1001 }, (_, index) => `k${index}`);
    await expect(locks.acquire(many)).rejects.toThrow('1 to 1000 keys, not 1001');
    await expect(locks.acquire([])).rejects.toThrow(LockKeyError);
    expect((await locks.acquire(many.slice(1))).keys).toHaveLength(1000);
  });

  test('a template and the same text given to the service are one lock', async () => {
    const locks = openService({ wait: 0 });
    const shop = withParameters('k:<id>', 'id', locks);
    const id = fc.oneof(fc.string({ unit: 'binary', minLength: 1 }), fc.integer(), fc.bigInt());
    const property = fc.asyncProperty(id, (value) =>
      locks.withLock(`k:${value}`, async () => {
        const { name, message } = await shop.run(value).catch((error) => error);
        expect(name).toBe('LockBusyError');
        expect(message).not.toMatch(/\p{Cc}/u);
      }),
    );
    await fc.assert(property, { seed: 1, numRuns: 300 });
  });
});

describe('compilers', () => {
  const source = (template) => `
    class Shop {
      #rate = 1;
      @WithLock('${template}')
      async order(orderId: string, { userId }: any, note = [',', ')']) {
        return keys(this.#rate, orderId, userId, note);
      }
    }
    built(Shop);`;
  const tsc = (target) => (code) =>
    ts.transpileModule(code, { compilerOptions: { target, experimentalDecorators: true } })
      .outputText;
  const viaSwc = (target) => (code) =>
    swc(code, {
      jsc: { target, parser: { syntax: 'typescript', decorators: true } },
      swcrc: false,
    }).code;
  const viaEsbuild = (minify) => (code) =>
    esbuild(code, {
      loader: 'ts',
      minify,
      tsconfigRaw: { compilerOptions: { experimentalDecorators: true } },
    }).code;

  async function keyAfter(compile, template) {
    let Shop;
    // oxlint-disable-next-line no-implied-eval -- the compiler's output is the input under test
    const define = new Function('WithLock', 'keys', 'built', compile(source(template)));
    define(WithLock, keys, (built) => (Shop = built));
    return attachLocks(new Shop()).order('o1', { userId: 'u1' });
  }

  test.for([
    ['tsc', tsc(ts.ScriptTarget.ES2022)],
    ['SWC', viaSwc('es2022')],
    ['esbuild', viaEsbuild(false)],
  ] as const)('%s keeps the names', async ([, compile]) => {
    expect(await keyAfter(compile, '<orderId>:<userId>')).toEqual(['o1:u1']);
  });

  test.for([
    ['a minifier', viaEsbuild(true)],
    ['tsc for ES2016', tsc(ts.ScriptTarget.ES2016)],
    ['SWC for ES2016', viaSwc('es2016')],
  ] as const)('%s gives the same key or an error, and keeps positions', async ([, compile]) => {
    const outcome = await keyAfter(compile, '<orderId>:<userId>').catch(({ message }) => message);
    expect(String(outcome)).toMatch(/^o1:u1$|not a parameter.*survives minifiers/);
    expect(await keyAfter(compile, '<0>:<1.userId>')).toEqual(['o1:u1']);
  });
});

describe('values of other libraries', () => {
  const ISO = '2027-01-04T23:30:00.250Z';
  class ZonedDate extends Date {
    override toISOString = () => '2027-01-05T08:30:00.250+09:00';
  }

  test.for([
    ['Luxon in Tokyo', DateTime.fromISO(ISO, { zone: 'Asia/Tokyo' }), ISO],
    ['Luxon in Lima', DateTime.fromISO(ISO, { zone: 'America/Lima' }), ISO],
    ['moment with an offset', moment(ISO).utcOffset(540), ISO],
    ['dayjs', dayjs(ISO), ISO],
    ['a subclass of Date that prints its zone', new ZonedDate(ISO), ISO],
    ['an entity that has a flag isValid', { isValid: false, toString: () => 'coupon' }, 'coupon'],
    ['Decimal', new Decimal('1.50'), '1.5'],
    [
      'a bson UUID',
      new UUID('3b241101-e2bb-4255-8caf-4136c566a962'),
      '3b241101-e2bb-4255-8caf-4136c566a962',
    ],
  ] as const)('%s gives the same key everywhere', ([, value, text]) => {
    expect(lockKey`k:${value}`).toBe(`k:${text}`);
  });

  test.for([
    ['an invalid Luxon time', DateTime.fromISO('soon'), 'an invalid Date'],
    ['an invalid Luxon interval', Interval.fromISO('soon'), 'invalid'],
    ['an invalid moment', moment.invalid(), 'an invalid Date'],
    ['an invalid dayjs', dayjs('soon'), 'an invalid Date'],
    ['Decimal(NaN)', new Decimal(NaN), 'invalid'],
    ['Decimal(-Infinity)', new Decimal(-Infinity), 'invalid'],
    ['a bson Binary', new Binary(Buffer.from([0xff])), 'binary data'],
  ] as const)('%s is refused', ([, value, kind]) => {
    expect(() => lockKey`k:${value}`).toThrow(`part 1 is ${kind}`);
  });
});
