// Runs `npm ci` in a directory (by default the root) unless its packages match its lock file.
import { execSync } from 'node:child_process';
import { statSync } from 'node:fs';
import { join } from 'node:path';

const directory = process.argv[2] ?? '.';
const changedAt = (file) =>
  statSync(join(directory, file), { throwIfNoEntry: false })?.mtimeMs ?? 0;

if (changedAt('node_modules/.package-lock.json') + 5000 < changedAt('package-lock.json')) {
  console.log('Installing npm packages…');
  execSync('npm ci --no-audit --no-fund --loglevel=error', { cwd: directory, stdio: 'inherit' });
}
