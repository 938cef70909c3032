// The programs that the tests run, the packages that have them, and where those put them.
import { existsSync, readdirSync } from 'node:fs';
import { delimiter, join } from 'node:path';

export const SERVERS = [
  { program: 'redis-server', apt: 'redis-server', brew: 'redis' },
  { program: 'initdb', apt: 'postgresql', brew: 'postgresql@17' },
  { program: 'pgbouncer', apt: 'pgbouncer', brew: 'pgbouncer' },
  { program: 'mariadbd', apt: 'mariadb-server', brew: 'mariadb' },
  { program: 'etcd', apt: 'etcd-server', brew: 'etcd' },
  { program: 'zkServer.sh', apt: 'zookeeper', brew: 'zookeeper' },
  { program: 'luacheck', apt: 'lua-check', brew: 'luacheck' },
  { program: 'lua5.4', apt: 'lua5.4', brew: 'lua' },
  { program: 'tmux', apt: 'tmux', brew: 'tmux' },
  { program: 'openssl', apt: 'openssl', brew: 'openssl' },
];

const children = (parent, tail) =>
  existsSync(parent) ? readdirSync(parent).map((name) => join(parent, name, tail)) : [];

/** A program's path, or `undefined`. */
export function findProgram(program) {
  return [
    ...(process.env.PATH ?? '').split(delimiter),
    '/usr/sbin',
    '/usr/share/zookeeper/bin',
    ...children('/usr/lib/postgresql', 'bin'),
    ...['/opt/homebrew/opt', '/usr/local/opt'].flatMap((root) => [
      join(root, 'postgresql@17/bin'),
      join(root, 'zookeeper/libexec/bin'),
    ]),
  ]
    .map((directory) => join(directory, program))
    .find((path) => existsSync(path));
}
