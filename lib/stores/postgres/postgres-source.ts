import type { ConnectionOptions } from 'node:tls';
import type { ClientConfig, PoolConfig } from 'pg';
import { readOptions } from '../../contract/read-options.js';
import { APPLICATION_NAME, type PoolSettings } from '../sql/database.js';
import { readSource, type SourceForm } from '../sql/source.js';
import { readTls, type TlsWish } from '../sql/tls.js';

const STORE = 'PostgresLockStore';
const FORM: SourceForm = {
  store: STORE,
  schemes: ['postgres', 'postgresql'],
  urlOption: 'connectionString',
  poolOptions: {
    connections: 'max',
    connectTimeout: 'connectionTimeoutMillis',
    idleTimeout: 'idleTimeoutMillis',
  },
};
const YES_OR_NO = { true: true, 1: true, false: false, 0: false };
const NEGOTIATIONS = { postgres: 'postgres', direct: 'direct' } as const;

/** What a URL or pool options say. */
export interface PostgresSource {
  readonly pool: PoolSettings;
  readonly schema: string | undefined;
  /** Whether it is known that a pooler stands in between. */
  readonly isPooled: boolean;
  clientConfig(): ClientConfig;
}

export function readPostgresSource(source: string | PoolConfig): PostgresSource {
  const { options, address, parameters, pool } = readSource(source, FORM);
  const schema = parameters.take('schema', 'currentschema') || (options as SchemaOption).schema;
  const isPooled = parameters.takeChoices(['pgbouncer'], YES_OR_NO).includes(true);
  const likeLibpq = parameters.takeChoices(['uselibpqcompat'], YES_OR_NO).includes(true);
  const [binding] = parameters.takeChoices(['channelbinding'], {
    disable: undefined,
    prefer: 'prefer',
    require: 'require',
  });
  // Locks need the primary, and a claim fails on any other server.
  parameters.takeChoices(['targetsessionattrs'], { any: 0, 'read-write': 0, primary: 0 });
  // The client would give up on a request that the server is still running.
  parameters.take('querytimeout');
  // Left in the URL, this would make `pg` replace the TLS options with its defaults.
  const [sslnegotiation] = parameters.takeChoices(['sslnegotiation'], NEGOTIATIONS);
  const needsTls = binding === 'require' || sslnegotiation === 'direct';
  const tls = readTls(parameters, [options.ssl], needsTls);
  const connectionString = address && address + parameters.rest();
  return {
    pool,
    schema: readSchema(schema || undefined),
    isPooled,
    clientConfig: () => ({
      fallback_application_name: APPLICATION_NAME,
      ...(binding && { enableChannelBinding: true }),
      ...options,
      // A pool hides the password of its own options from enumeration.
      password: options.password,
      connectionString,
      ...(sslnegotiation && { sslnegotiation }),
      ssl: toSsl(tls, likeLibpq),
      // The store has time-outs of its own, which a blocked event loop cannot trigger.
      connectionTimeoutMillis: 0,
      query_timeout: undefined,
    }),
  };
}

interface SchemaOption {
  readonly schema?: string;
}

export function readSchema(schema: unknown): string | undefined {
  const name = readOptions({ schema }, ['schema'], STORE).schema?.trim();
  if (name === '') throw new TypeError(`${STORE}: schema must not be empty`);
  return name;
}

/** As in `pg` itself, the weaker modes check less only with `uselibpqcompat`. */
function toSsl(tls: TlsWish, likeLibpq: boolean): ConnectionOptions | false | undefined {
  if (!tls.isOn) return tls.isOn;
  const { options, checks } = tls.resolve(likeLibpq && tls.hasWeakMode);
  return {
    ...options,
    rejectUnauthorized: checks !== 'nothing',
    ...(checks === 'authority' && { checkServerIdentity: () => undefined }),
  };
}
