import { readFileSync } from 'node:fs';
import type { ConnectionOptions } from 'node:tls';
import type { Refusals } from '../common/refusals.js';
import { plainWord, type UrlParameters } from './url-parameters.js';

/** What a URL, or the pool's `ssl` option, can ask for. */
type TlsMode =
  | 'off'
  /** TLS is needed, because a file is named or for another reason. */
  | 'implied'
  /** TLS options that say nothing of checks. */
  | 'options'
  /** TLS options with `rejectUnauthorized: true`. */
  | 'checked'
  | 'on'
  | 'required'
  | 'unchecked'
  | 'verify-ca'
  | 'verify-full';

/** The words of libpq, MySQL, Prisma, JDBC and Go's drivers. No client here can fall back. */
const MODE_WORDS: Record<string, TlsMode> = {
  disable: 'off',
  disabled: 'off',
  false: 'off',
  0: 'off',
  true: 'on',
  1: 'on',
  allow: 'required',
  prefer: 'required',
  preferred: 'required',
  require: 'required',
  required: 'required',
  'no-verify': 'unchecked',
  'skip-verify': 'unchecked',
  accept_invalid_certs: 'unchecked',
  'verify-ca': 'verify-ca',
  'verify-full': 'verify-full',
  verify_identity: 'verify-full',
  strict: 'verify-full',
};
const OTHER_MODE_NAMES = ['ssl', 'sslaccept', 'tls', 'usessl', 'requiressl'];

/** The errors of a TLS handshake that asking again cannot mend. */
export const TLS_REFUSALS: Refusals = [
  [
    // By the code, since a host or a database may have such a word in its name. mysql2 has one code.
    /^\w*(CERT|LEAF_SIGNATURE)\w* |^HANDSHAKE_SSL_ERROR .*certificate/,
    "the server's TLS certificate is not trusted. Name its authority's file with sslrootcert in " +
      'the URL, or pass it as ssl.ca in the pool options',
  ],
  [/does not support (SSL|secure)/, 'TLS was asked for, and the server does not offer it'],
  [/^ENOENT .*no such file/, 'a TLS file that the URL names is missing'],
];

/** What the URL and the pool's `ssl` option together say about TLS. */
export interface TlsWish {
  /** Left out if nothing is said. */
  readonly isOn: boolean | undefined;
  /** Whether `require` or `verify-ca` is named, which not every client takes to check the host. */
  readonly hasWeakMode: boolean;
  readonly hasOptions: boolean;
  /**
   * Reads the files that the URL names. Each connection does so, since certificates rotate.
   * With `isLenient`, the host's name is checked only where that is asked for.
   */
  resolve(isLenient: boolean): { options: ConnectionOptions; checks: Checks };
}

/** How much of the server's certificate is checked. */
type Checks = 'nothing' | 'authority' | 'host';

/** `settings` are values that stand where the pool's `ssl` option does. */
export function readTls(
  parameters: UrlParameters,
  settings: readonly unknown[],
  isNeeded = false,
): TlsWish {
  const sslModes = parameters.takeChoices(['sslmode'], MODE_WORDS);
  const modes = new Set([...sslModes, ...parameters.takeChoices(OTHER_MODE_NAMES, MODE_WORDS)]);
  let given: ConnectionOptions | undefined;
  for (const setting of settings) {
    if (setting === undefined || setting === null || setting === '') continue;
    for (const mode of modesOf(setting, parameters.store)) modes.add(mode);
    if (typeof setting !== 'object') continue;
    // `pg` hides the key from enumeration, in the very object that the application passed to it.
    const { key } = setting as ConnectionOptions;
    given = { ...setting, ...(key && { key }), ...given };
  }
  const { ca, ...client } = takeFiles(parameters);
  if (ca === 'system') modes.add('verify-full');
  // As in `pg`, naming a file asks for TLS, and only sslmode can say otherwise.
  if (isNeeded || (sslModes.length === 0 && (ca || client.key))) modes.add('implied');
  const files = Object.entries({ ...client, ca: ca !== 'system' && ca }).filter(([, path]) => path);
  return {
    isOn: modes.size === 0 ? undefined : [...modes].some((mode) => mode !== 'off'),
    hasWeakMode: modes.has('required') || modes.has('verify-ca'),
    hasOptions: given !== undefined,
    resolve(isLenient) {
      const read = files.map(([name, path]) => [name, readFileSync(path as string, 'utf8')]);
      const options = { ...given, ...Object.fromEntries(read) } as ConnectionOptions;
      return { options, checks: strictest(modes, options, isLenient) };
    },
  };
}

function modesOf(setting: unknown, store: string): TlsMode[] {
  if (typeof setting === 'object') {
    const { rejectUnauthorized, verifyIdentity } = setting as Record<string, unknown>;
    if (rejectUnauthorized === false) return ['unchecked'];
    return [verifyIdentity ? 'verify-full' : rejectUnauthorized ? 'checked' : 'options'];
  }
  const text = plainWord(`${setting as string | boolean}`);
  const mode = Object.entries(MODE_WORDS).find(([word]) => plainWord(word) === text)?.[1];
  if (!mode) throw new TypeError(`${store}: ssl must be true, false or TLS options`);
  return [mode];
}

function takeFiles(parameters: UrlParameters): { ca?: string; cert?: string; key?: string } {
  const [cert, key] = [parameters.take('sslcert'), parameters.take('sslkey')];
  const ca = parameters.take('sslrootcert', 'sslca');
  // Prisma's sslcert is the authority's. A client's own certificate comes with a key.
  if (cert && !key && !ca) return { ca: cert };
  if (Boolean(cert) === Boolean(key)) return { ca, cert, key };
  throw new TypeError(`${parameters.store}: a client certificate needs both sslcert and sslkey`);
}

/** An explicit wish for no check gives way only to an explicit wish for one. */
function strictest(modes: Set<TlsMode>, options: ConnectionOptions, isLenient: boolean): Checks {
  if (modes.has('verify-full')) return 'host';
  const mustCheck = modes.has('verify-ca') || modes.has('checked');
  if (modes.has('unchecked') && !mustCheck) return 'nothing';
  if (modes.has('on') || !isLenient) return 'host';
  if (options.ca || Reflect.get(options, 'verifyIdentity') === false) return 'authority';
  // Anyone can get a certificate for some host from a public authority.
  return mustCheck || modes.has('options') || !modes.has('required') ? 'host' : 'nothing';
}
