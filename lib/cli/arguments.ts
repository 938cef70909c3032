import { parseArgs } from 'node:util';
import { quote } from '../contract/index.js';

export const EXIT = { done: 0, notHeld: 1, badUsage: 2, unavailable: 3, declined: 4 } as const;

export const HELP = `Usage: nestjs-distributed-lock <command> [options]

Commands:
  list [prefix]     Every held key, or those that start with the prefix
  top [prefix]      The keys with the most waiters, refreshed each second. Press q to leave
  show <key>        Who holds a key
  release <key>     Break a lock, after asking
  doctor            Take and release a lock, and print which safeguards are on

Options:
  --url <url>       The store (default: $LOCK_STORE_URL), as redis://host:6379, redlock://a,b,c,
                    postgres://…, mysql://…, etcd://… or zookeeper://…
  --config <file>   In place of --url: a JavaScript module whose default export is the options of
                    DistributedLockModule. It reaches Sentinel, Cluster and private certificates
  --prefix <text>   The module's prefix (default: lock:). Keys are given without it
  --owner <owner>   With release: break only this owner's hold
  -y, --yes         With release: do not ask
  --json            Print JSON
  -h, --help        Print this

Exit codes: 0 done, 1 not held, 2 bad usage, 3 store unavailable, 4 not confirmed
`;

const COMMAND_NAMES = ['list', 'top', 'show', 'release', 'doctor'] as const;

export interface Invocation {
  readonly command: (typeof COMMAND_NAMES)[number];
  /** For `list` and `top`, the start of the keys. */
  readonly key: string;
  /** Set unless `config` is. */
  readonly url?: string;
  readonly config?: string;
  readonly prefix?: string;
  readonly owner?: string;
  readonly yes?: boolean;
  readonly json?: boolean;
}

/** Nothing if help is asked for. Throws a `TypeError` for bad usage. */
export function readArguments(args: string[]): Invocation | undefined {
  const { values, positionals } = parseArgs({
    args,
    allowPositionals: true,
    options: {
      url: { type: 'string' },
      config: { type: 'string' },
      prefix: { type: 'string' },
      owner: { type: 'string' },
      yes: { type: 'boolean', short: 'y' },
      json: { type: 'boolean' },
      help: { type: 'boolean', short: 'h' },
    },
  });
  const [typed = '', key = '', ...extra] = positionals;
  if (values.help || typed.toLowerCase() === 'help') return undefined;
  const command = COMMAND_NAMES.find((name) => name === typed.toLowerCase());
  if (!command) {
    throw new TypeError(
      `The command must be list, top, show, release or doctor, not ${quote(typed)}`,
    );
  }
  if (command === 'doctor') {
    if (key !== '') throw new TypeError('doctor takes no key');
  } else if (extra.length > 0 || (command !== 'list' && command !== 'top' && key === '')) {
    throw new TypeError(`${command} takes one key; quote it if it has spaces`);
  }
  if (values.owner !== undefined && command !== 'release') {
    throw new TypeError('--owner goes only with release');
  }
  if (values.config !== undefined && values.url !== undefined) {
    throw new TypeError('Give either --url or --config, not both');
  }
  const url = values.config === undefined ? (values.url ?? process.env.LOCK_STORE_URL) : undefined;
  if (!url && !values.config)
    throw new TypeError('Name the store with --url, LOCK_STORE_URL or --config');
  return { ...values, command, key, url };
}
