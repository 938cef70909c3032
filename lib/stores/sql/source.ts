import { quote } from '../../contract/index.js';
import { LONGEST_DELAY } from '../../contract/read-options.js';
import type { PoolSettings } from './database.js';
import { STRIPES } from './stripes.js';
import { UrlParameters } from './url-parameters.js';

const DEFAULTS: PoolSettings = { connections: 2, connectTimeout: 5000, idleTimeout: 30_000 };

/** What differs between the stores' first arguments. */
export interface SourceForm {
  /** The class, for errors. */
  readonly store: string;
  readonly schemes: readonly string[];
  /** The pool option that holds a URL. */
  readonly urlOption: string;
  /** The pool option for each setting. */
  readonly poolOptions: Readonly<Record<keyof PoolSettings, string>>;
}

/** A store's first argument, taken apart. */
export interface Source<Options> {
  readonly options: Options;
  /** The URL up to its parameters, if there is one. */
  readonly address: string | undefined;
  readonly parameters: UrlParameters;
  readonly pool: PoolSettings;
}

/** No error repeats a URL, because it may hold a password. */
export function readSource<Options extends object>(
  source: string | Options,
  form: SourceForm,
): Source<Options> {
  const { store, urlOption } = form;
  const given: unknown = typeof source === 'string' ? { [urlOption]: source } : source;
  if (typeof given !== 'object' || given === null || 'query' in given || 'url' in given) {
    throw new TypeError(`${store}: pass a URL or pool options; the store opens a pool of its own`);
  }
  const options = given as Record<string, unknown>;
  const url = options[urlOption] as string | undefined;
  const [, address, query = ''] = url ? /^([^?]*)\??(.*)$/s.exec(url.trim())! : [];
  const hosts = [options.host, new URLSearchParams(query).get('host'), hostIn(address ?? '')];
  if (hosts.some((host) => typeof host === 'string' && host.includes(','))) {
    throw new TypeError(`${store}: several hosts are not supported. Name the primary alone`);
  }
  if (typeof source === 'string') checkUrl(source, form);
  // After a bare `?`, the rest of a password would be taken for a parameter, which errors name.
  if (/(^|&)[^=&]*@/.test(query)) throw malformedUrl(form);
  refuseUrlWords(options, store);
  const parameters = new UrlParameters(store, query);
  return {
    options: given as Options,
    address,
    parameters,
    pool: readPool(options, parameters, form),
  };
}

/** With its port. */
export const hostIn = (address: string): string | undefined =>
  /^[^/]*\/\/(?:[^/]*@)?([^/@]*)(?:\/[^@]*)?$/.exec(address)?.[1];

function checkUrl(source: string, form: SourceForm): void {
  const { schemes } = form;
  // A socket's URL has no host, which `URL` accepts only without a user.
  const text = source.trim().replace('@/', '@localhost/');
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (url && schemes.some((scheme) => url.href.startsWith(`${scheme}://`)) && !url.hash) return;
  throw malformedUrl(form);
}

function malformedUrl({ store, schemes }: SourceForm): TypeError {
  return new TypeError(
    `${store}: the URL must look like ${schemes[0]}://user:password@host/database, with any ` +
      'special characters in the password percent-encoded',
  );
}

/** Both clients would ignore `{ sslmode: 'require' }`, and connect in plain text. */
function refuseUrlWords(options: Record<string, unknown>, store: string): void {
  for (const [name, value] of Object.entries(options)) {
    if (!value || name === 'ssl' || name === 'sslnegotiation' || !/ssl|tls/i.test(name)) continue;
    throw new TypeError(`${store}: ${quote(name)} is not a pool option. Ask for TLS with ssl`);
  }
}

function readPool(
  options: Record<string, unknown>,
  parameters: UrlParameters,
  { store, poolOptions }: SourceForm,
): PoolSettings {
  const whole = (value: unknown, name: string, least: number): number | undefined => {
    if (value === undefined || value === null) return undefined;
    const number = Number(value);
    if (Number.isInteger(number) && number >= least) return number;
    throw new TypeError(`${store}: ${name} must be a whole number of at least ${least}`);
  };
  const option = (setting: keyof PoolSettings, least: number): number | undefined =>
    whole(options[poolOptions[setting]], poolOptions[setting], least);

  // In a URL that is shared with an ORM, this is the size of the ORM's pool. It only lowers ours.
  const urlLimit = whole(parameters.take('connectionlimit'), 'connection_limit', 0) || Infinity;
  const urlSeconds =
    whole(parameters.takeExactly('connect_timeout').at(-1), 'connect_timeout', 0) ?? 0;
  const connections = option('connections', 1) ?? Math.min(urlLimit, DEFAULTS.connections);
  const connectTimeout = option('connectTimeout', 0) || urlSeconds * 1000;
  return {
    // More connections than counter rows would never be used.
    connections: Math.min(connections, STRIPES),
    connectTimeout: Math.min(connectTimeout || DEFAULTS.connectTimeout, LONGEST_DELAY),
    idleTimeout: Math.min(option('idleTimeout', 0) ?? DEFAULTS.idleTimeout, LONGEST_DELAY),
  };
}
