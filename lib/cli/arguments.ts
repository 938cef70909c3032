import { parseArgs } from 'node:util';
import { quote } from '../contract/index.js';

export const EXIT = { done: 0, notHeld: 1, badUsage: 2, unavailable: 3, declined: 4 } as const;

export const HELP = `Usage: nestjs-distributed-lock <command> [options]

Commands:
  list [prefix]     Every held key, or those that start with the prefix
  show <key>        Who holds a key
  release <key>     Break a lock, after asking

Options:
  --url <url>       The store (default: $LOCK_STORE_URL), as redis://host:6379, redlock://a,b,c,
                    postgres://…, mysql://…, etcd://… or zookeeper://…
  --prefix <text>   The module's prefix (default: lock:). Keys are given without it
  --owner <owner>   With release: break only this owner's hold
  -y, --yes         With release: do not ask
  --json            Print JSON
  -h, --help        Print this

Exit codes: 0 done, 1 not held, 2 bad usage, 3 store unavailable, 4 not confirmed
`;

export interface Invocation {
  readonly command: 'list' | 'show' | 'release';
  /** For `list`, the start of the keys. */
  readonly key: string;
  readonly url: string;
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
      prefix: { type: 'string' },
      owner: { type: 'string' },
      yes: { type: 'boolean', short: 'y' },
      json: { type: 'boolean' },
      help: { type: 'boolean', short: 'h' },
    },
  });
  const [typed = '', key = '', ...extra] = positionals;
  const command = typed.toLowerCase();
  if (values.help || command === 'help') return undefined;
  if (command !== 'list' && command !== 'show' && command !== 'release') {
    throw new TypeError(`The command must be list, show or release, not ${quote(typed)}`);
  }
  if (extra.length > 0 || (command !== 'list' && key === '')) {
    throw new TypeError(`${command} takes one key; quote it if it has spaces`);
  }
  if (values.owner !== undefined && command !== 'release')
    throw new TypeError('--owner goes only with release');
  const url = values.url ?? process.env.LOCK_STORE_URL;
  if (!url) throw new TypeError('Name the store with --url or LOCK_STORE_URL');
  return { ...values, command, key, url };
}
