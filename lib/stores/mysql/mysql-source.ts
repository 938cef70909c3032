import mysql, { type ConnectionOptions, type PoolOptions, type SslOptions } from 'mysql2';
import { APPLICATION_NAME, type PoolSettings } from '../sql/database.js';
import { hostIn, readSource, type SourceForm } from '../sql/source.js';
import { readTls, type TlsWish } from '../sql/tls.js';
import { plainWord } from '../sql/url-parameters.js';

const FORM: SourceForm = {
  store: 'MySqlLockStore',
  schemes: ['mysql', 'mariadb'],
  urlOption: 'uri',
  poolOptions: {
    connections: 'connectionLimit',
    connectTimeout: 'connectTimeout',
    idleTimeout: 'idleTimeout',
  },
};

/** What the store relies on, whatever the application's options or its URL say. */
const FIXED = {
  multipleStatements: true,
  rowsAsArray: true,
  typeCast: true,
  nestTables: undefined,
  namedPlaceholders: false,
  queryFormat: undefined,
  trace: false,
  // The store has a time-out of its own, which a blocked event loop cannot trigger.
  connectTimeout: 0,
} satisfies ConnectionOptions;

/** These tune Prisma's own pool. mysql2 would print a warning for each. */
const PRISMA_POOL_PARAMETERS = ['pooltimeout', 'sockettimeout', 'statementcachesize'];

/** What a URL or pool options say. */
export interface MySqlSource {
  readonly pool: PoolSettings;
  /**
   * Without TLS, MySQL's usual login encrypts the password with a key that the server sends. Anyone
   * in between could send their own, so it is taken on trust only where nobody is in between.
   */
  readonly fetchesServerKey: boolean;
  connectionOptions(): ConnectionOptions;
}

const LOOPBACK = /^(localhost|127(\.\d+){3}|\[?::1\]?)$/i;

export function readMySqlSource(source: string | PoolOptions): MySqlSource {
  const { options, address, parameters, pool } = readSource(source, FORM);
  const tls = readTls(parameters, [options.ssl, ...parameters.takeExactly('ssl')].map(expandSsl));
  const socketPath = parameters.take('socket') ?? options.socketPath;
  const connectTimeout = Number(parameters.takeExactly('connectTimeout').at(-1));
  parameters.take(...Object.keys(FIXED).map((name) => name.toLowerCase()));
  parameters.take(...PRISMA_POOL_PARAMETERS);
  // With FOUND_ROWS, an UPDATE counts the rows that it matched, changed or not.
  const flags = String(options.flags ?? parameters.take('flags') ?? '')
    .split(/\s*,\s*/)
    .filter((flag) => flag && flag.toUpperCase() !== '-FOUND_ROWS');
  const uri = address && address + parameters.rest();
  const host = options.host || (address ? hostIn(address)?.replace(/:\d*$/, '') : 'localhost');
  const hasChosen =
    options.allowPublicKeyRetrieval !== undefined || /[?&]allowPublicKeyRetrieval=/.test(uri ?? '');
  return {
    fetchesServerKey: !hasChosen && !options.stream && LOOPBACK.test(host ?? ''),
    pool: connectTimeout > 0 ? { ...pool, connectTimeout } : pool,
    connectionOptions: () => ({
      ...options,
      ...FIXED,
      uri,
      socketPath,
      flags,
      ssl: toSsl(tls),
      connectAttributes: { program_name: APPLICATION_NAME, ...options.connectAttributes },
    }),
  };
}

/** mysql2 lets `ssl` be TLS options in JSON, or the name of the one set of authorities that it has. */
function expandSsl(setting: unknown): unknown {
  if (typeof setting !== 'string') return setting;
  if (plainWord(setting) === 'amazonrds') {
    const { ConnectionConfig } = mysql as unknown as WithProfiles;
    return { ca: ConnectionConfig.getSSLProfile('Amazon RDS').ca };
  }
  try {
    return JSON.parse(setting);
  } catch {
    return setting;
  }
}

/** An export that mysql2's types leave out. */
interface WithProfiles {
  readonly ConnectionConfig: { getSSLProfile(name: string): SslOptions };
}

/** The weaker modes mean what they do in MySQL's own client, and options what they do in mysql2. */
function toSsl(tls: TlsWish): SslOptions | undefined {
  if (!tls.isOn) return undefined;
  const { options, checks } = tls.resolve(tls.hasWeakMode || tls.hasOptions);
  const rejectUnauthorized = checks !== 'nothing';
  return { ...(options as SslOptions), rejectUnauthorized, verifyIdentity: checks === 'host' };
}
