// Gets a server from Debian's unstable suite, with its libraries, and installs nothing. apt gets a
// source list and a state of its own, so the machine's are never changed.
import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { findProgram } from './servers.mjs';

const KEYRING = '/usr/share/keyrings/debian-archive-keyring.gpg';

const run = (program, ...args) =>
  execFileSync(program, args, { encoding: 'utf8', stdio: 'pipe', maxBuffer: 2 ** 26 });

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

/** Gives the path of a script that starts the program. Delete its folder to get a newer version. */
export function unpackFromDebian({ program, debianPackage }) {
  const home = resolve('node_modules/.cache/servers', debianPackage);
  const starter = join(home, program);
  if (existsSync(starter)) return starter;

  console.log(`Downloading ${debianPackage} from Debian's unstable suite into ${home}`);
  rmSync(home, { recursive: true, force: true });
  const [apt, root] = [join(home, 'apt'), join(home, 'root')];
  for (const file of download(debianPackage, apt)) run('dpkg-deb', '--extract', file, root);
  rmSync(apt, { recursive: true });
  // The tests look for a Redis server's command-line client beside it.
  for (const name of new Set([program.replace('-server', '-cli'), program])) {
    const command = commandFor(name, root).map(quoted).join(' ');
    // mysqld wants --no-defaults first, and would look for its own files in the machine's /usr.
    const last = name === 'mysqld' ? quoted(`--basedir=${root}/usr`) : '';
    writeFileSync(join(home, name), `#!/bin/sh\nexec ${command} "$@" ${last}\n`, { mode: 0o755 });
  }
  return starter;
}

function findMirror() {
  const query = ['indextargets', '--format', '$(REPO_URI)', 'Label: Debian'];
  const [mirror] = findProgram('apt-get') ? run('apt-get', ...query).split('\n') : [];
  if (mirror) return mirror;
  throw new Error('They can be downloaded only on Debian, after `apt-get update`.');
}

/** Gives the files of a package and of all that it depends on. */
function download(debianPackage, directory) {
  const source = `deb [signed-by=${KEYRING}] ${findMirror()} sid main\n`;
  const archives = join(directory, 'cache/archives');
  mkdirSync(join(archives, 'partial'), { recursive: true });
  mkdirSync(join(directory, 'lists/partial'), { recursive: true });
  writeFileSync(join(directory, 'sources.list'), source);
  writeFileSync(join(directory, 'status'), '');
  const options = [
    `Dir::Etc::SourceList=${directory}/sources.list`,
    'Dir::Etc::SourceParts=-',
    `Dir::State::Lists=${directory}/lists`,
    `Dir::State::status=${directory}/status`,
    `Dir::Cache=${directory}/cache`,
  ].flatMap((option) => ['-o', option]);
  run('apt-get', ...options, 'update', '--error-on=any');
  const install = ['install', '--download-only', '--yes', '--no-install-recommends'];
  run('apt-get', ...options, ...install, debianPackage);
  return readdirSync(archives)
    .filter((name) => name.endsWith('.deb'))
    .map((name) => join(archives, name));
}

/** The program needs a newer C library than the machine has, so it starts through that one's loader. */
function commandFor(program, root) {
  const architecture = readdirSync(join(root, 'usr/lib')).find((name) => /-linux-gnu/.test(name));
  const libraries = join(root, 'usr/lib', architecture);
  const loader = readdirSync(libraries).find((name) => name.startsWith('ld-linux'));
  const path = ['usr/sbin', 'usr/bin'].map((bin) => join(root, bin, program)).find(existsSync);
  return [join(libraries, loader), '--library-path', libraries, path];
}
