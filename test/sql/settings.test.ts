import pg from 'pg';
import { describe, expect, test } from 'vitest';
import { StoreRefusedError } from '../../lib/index.js';
import { MySqlLockStore } from '../../lib/mysql.js';
import { PostgresLockStore } from '../../lib/postgres.js';
import { toStoreError } from '../../lib/stores/common/refusals.js';
import { mysqlDialect } from '../../lib/stores/mysql/mysql-dialect.js';
import { readMySqlSource } from '../../lib/stores/mysql/mysql-source.js';
import { readPostgresSource } from '../../lib/stores/postgres/postgres-source.js';
import { runBatch } from '../../lib/stores/sql/batch.js';
import { pauseBeforeLook } from '../../lib/stores/sql/look-pace.js';
import { Script } from '../../lib/stores/sql/script.js';
import { Statements } from '../../lib/stores/sql/statements.js';
import { TLS_REFUSALS } from '../../lib/stores/sql/tls.js';
import { seeded } from '../support/random.js';

describe.for([
  [
    'postgres',
    PostgresLockStore,
    'connectionString',
    (url) => readPostgresSource(url).clientConfig(),
  ],
  ['mysql', MySqlLockStore, 'uri', (url) => readMySqlSource(url).connectionOptions()],
] as any[])('a %s URL', ([scheme, Store, urlOption, configOf]) => {
  const base = `${scheme}://app:secret@localhost/shop`;

  test.for([
    ['a,b/shop', /several hosts/],
    ['a:1,b:2/shop?target_session_attrs=read-write', /several hosts/],
    ['localhost/shop?host=a,b', /several hosts/],
    ['localhost/shop?sslmode=yes', /"sslmode" must be one of .*require/],
    ['localhost/shop?ssl-mode=', /"ssl-mode" must be one of/],
    ['localhost/shop?sslidentity=client.p12&sslpassword=secret', /"sslidentity" is not supported/],
    ['localhost/shop?encrypt=true', /"encrypt" is not supported/],
    ['localhost/shop?search_path=locks', /"search_path" is not supported/],
    ['localhost/shop?connect_timeout=soon', /connect_timeout must be a whole number/],
  ] as const)('that ends in %s is refused by name', ([rest, cause]) => {
    const url = `${scheme}://app:secret@${rest}`;
    for (const source of [url, { [urlOption]: url }]) {
      expect(() => new Store(source)).toThrow(cause);
      expect(() => new Store(source)).not.toThrow(/secret/);
    }
  });

  test('may have a comma in its password or database, and parameters for the client', () => {
    const url = `${scheme}://app:a,b@c@localhost/x,y?options=-c%20a%3Db,c&supa=base-pooler.x`;
    expect(configOf(url)[urlOption]).toBe(url);
  });

  test('whose password has a bare question mark is refused without showing it', () => {
    const source = { [urlOption]: `${scheme}://app:x?secret-cert@localhost/shop` };
    expect(() => new Store(source)).toThrow(/percent-encoded/);
    expect(() => new Store(source)).not.toThrow(/secret/);
  });

  test('that names a certificate asks for TLS, even beside `ssl: false`', () => {
    const withFile = `${base}?sslrootcert=package.json`;
    expect(configOf({ [urlOption]: withFile, ssl: false }).ssl).toHaveProperty('ca');
    expect(configOf(`${withFile}&sslmode=disable`).ssl).toBeFalsy();
  });

  test('is not taken for pool options that only a URL understands', () => {
    expect(() => new Store({ sslmode: 'require' })).toThrow(/"sslmode" is not a pool option/);
    expect(() => new Store({ ssl: 'please' })).toThrow(/ssl must be/);
  });

  test('that asks for TLS in any spelling, beside anything else, never gives plain text', () => {
    const wishes = [
      'sslmode=require',
      'ssl-mode=verify_ca',
      'ssl=true',
      'sslaccept=strict',
      'tls=1',
    ];
    const others = ['sslmode=disable', 'ssl=false', 'connection_limit=3', 'x=y', ''];
    for (let seed = 0; seed < 300; seed++) {
      const { pick, chance, below } = seeded(seed);
      const wish = [...pick(wishes)].map((letter) => (chance(0.3) ? letter.toUpperCase() : letter));
      const parts = Array.from({ length: below(4) }, () => pick(others));
      parts.splice(below(parts.length + 1), 0, wish.join('') + pick(['', '%20', '+']));
      const config = configOf(`${base}?${parts.join('&')}`);
      expect(config.ssl, `seed ${seed}`).toBeTruthy();
      expect(config[urlOption], `seed ${seed}`).not.toMatch(/ssl|tls/i);
    }
  });
});

test('a schema or a kind of server that cannot be used is refused by name', () => {
  const url = 'postgres://localhost/shop';
  for (const schema of [' ', 'x'.repeat(64), 'a\0b', 7]) {
    expect(() => new PostgresLockStore(url, { schema } as any)).toThrow(/schema must/);
  }
  expect(() => new PostgresLockStore(`${url}?target_session_attrs=standby`)).toThrow(/target_sess/);
  expect(() => new MySqlLockStore('mysql://localhost/shop?schema=x')).toThrow(/"schema" is not/);
});

test('no stricter setting is lost beside the URL', () => {
  const url = 'mysql://localhost/shop?ssl={"rejectUnauthorized":true}&ssl-mode=REQUIRED';
  const options = readMySqlSource({ uri: url, flags: ['-FOUND_ROWS', 'X'] }).connectionOptions();
  expect(options).toMatchObject({ ssl: { rejectUnauthorized: true }, flags: ['X'] });
});

const CHECKS_HOST = { rejectUnauthorized: true, verifyIdentity: true };
const CHECKS_AUTHORITY = { rejectUnauthorized: true, verifyIdentity: false };
const AMAZON = { ca: expect.arrayContaining([expect.stringContaining('BEGIN CERTIFICATE')]) };
const CLIENT = { cert: expect.any(String), key: expect.any(String) };

test.for([
  ['ssl=true&ssl-mode=REQUIRED', CHECKS_HOST],
  ['ssl-mode=PREFERRED&useSSL=true', CHECKS_HOST],
  ['ssl=true&ssl-mode=VERIFY_CA&ssl-ca=package.json', CHECKS_HOST],
  ['ssl-mode=VERIFY_CA', CHECKS_HOST],
  ['ssl={"rejectUnauthorized":true}', CHECKS_HOST],
  ['ssl={"rejectUnauthorized":true}&sslaccept=accept_invalid_certs', CHECKS_HOST],
  ['ssl={"rejectUnauthorized":false}&ssl-mode=VERIFY_IDENTITY', CHECKS_HOST],
  ['ssl={"verifyIdentity":false}&ssl-mode=VERIFY_IDENTITY', CHECKS_HOST],
  ['ssl={"verifyIdentity":true,"ca":"x"}&ssl-mode=VERIFY_CA', CHECKS_HOST],
  ['ssl-ca=package.json', CHECKS_HOST],
  ['ssl-mode=REQUIRED&ssl-ca=package.json', CHECKS_AUTHORITY],
  ['ssl={"ca":"x"}', CHECKS_AUTHORITY],
  ['ssl={"verifyIdentity":false}', CHECKS_AUTHORITY],
  ['ssl=Amazon+RDS', { ...AMAZON, ...CHECKS_AUTHORITY }],
  ['ssl=amazon+rds&ssl-mode=VERIFY_IDENTITY', { ...AMAZON, ...CHECKS_HOST }],
  ['ssl=Amazon+RDS&ssl-cert=package.json&ssl-key=package.json', { ...AMAZON, ...CLIENT }],
  ['ssl=Amazon+RDS&ssl={"cert":"x","key":"y"}', { ...AMAZON, ...CLIENT }],
  ['ssl=true&sslaccept=accept_invalid_certs', { rejectUnauthorized: false }],
] as const)('the strictest wish of mysql://…?%s wins', ([search, expected]) => {
  expect(readMySqlSource(`mysql://a/b?${search}`).connectionOptions().ssl).toMatchObject(expected);
});

test.for(['ssl-cert=package.json&ssl-ca=package.json', 'ssl-key=package.json'])(
  'half a client certificate is refused: %s',
  (search) =>
    expect(() => new MySqlLockStore(`mysql://a/b?${search}`)).toThrow(/sslcert and sslkey/),
);

test.for([
  ['mysql://localhost/shop', true],
  ['mysql://127.0.0.1/shop', true],
  ['mysql://[::1]/shop', true],
  [{ database: 'shop' }, true],
  ['mysql://db/shop', false],
  ['mysql://127.0.0.1.example.invalid/shop', false],
  [{ uri: 'mysql://localhost/shop', host: 'db' }, false],
  [{ stream: () => {} }, false],
  ['mysql://localhost/shop?allowPublicKeyRetrieval=false', false],
  [{ allowPublicKeyRetrieval: false }, false],
] as any[])(
  "the server's key is fetched unasked only from this machine: %o",
  ([source, trusted]) => {
    expect(readMySqlSource(source).fetchesServerKey).toBe(trusted);
  },
);

test('direct TLS negotiation keeps the rest of what the URL says about TLS', () => {
  const clientOf = (search): any => {
    const url = `postgres://localhost/shop?sslnegotiation=direct&${search}`;
    return (new pg.Client(readPostgresSource(url).clientConfig()) as any).connectionParameters;
  };
  expect(clientOf('sslmode=verify-full&sslrootcert=package.json')).toMatchObject({
    sslnegotiation: 'direct',
    ssl: { ca: expect.any(String) },
  });
  expect(clientOf('sslmode=no-verify').ssl).toEqual({ rejectUnauthorized: false });
  expect(clientOf('').ssl).toBeTruthy();
});

test.for([
  'EAI_AGAIN getaddrinfo EAI_AGAIN certificates-db',
  '55000 database "certificates" is not currently accepting connections',
])('a name in a passing error is not taken for a TLS refusal: %s', (text) => {
  expect(toStoreError(TLS_REFUSALS, text)).not.toBeInstanceOf(StoreRefusedError);
});

test('the options of a pg pool keep the secrets that the pool hides', () => {
  const { options } = new pg.Pool({ password: 'secret', ssl: { key: 'private' } });
  const config = readPostgresSource(options).clientConfig();
  expect(config).toMatchObject({ password: 'secret', ssl: { key: 'private' } });
});

test('a row that MySQL wrote without having selected it is not reported as gone', async () => {
  const sql = new Statements(
    mysqlDialect('shop', { isMariaDb: true, hasSnapshotIsolation: false, longestAbout: 8192 }),
  );
  const jobs: any[] = [];
  const release = (owner) =>
    new Promise((resolve, reject) => {
      const request = { action: 'release', owner, lease: 0 };
      jobs.push({ kind: 'change', request, resolve, reject });
    });
  const outcomes = Promise.allSettled(['free', 'guarded'].map(release));
  await runBatch(jobs, async (compose) => {
    const script = new Script();
    compose(script, sql);
    script.deliver([[], [['free']], []].map((rows) => ({ rows, count: 2 })));
  });
  expect(await outcomes).toMatchObject([{ value: true }, { reason: { name: 'TicketBusyError' } }]);
});

test('a look is never later than the next expiry, nor than a fair part of the wait', () => {
  for (let seed = 0; seed < 2000; seed++) {
    const { below, chance } = seeded(seed);
    const [stillFor, nextExpiry] = [below(10 ** below(7)), below(40_000) - 1000];
    const hears = chance(0.5);
    const pause = pauseBeforeLook({ hears, stillFor, nextExpiry, keys: 1 });
    expect(pause).toBeGreaterThan(0);
    if (nextExpiry >= 0) expect(pause).toBeLessThanOrEqual(nextExpiry + 1);
    if (!hears) expect(pause).toBeLessThanOrEqual(Math.min(Math.max(50, stillFor / 8), 1152));
  }
});
