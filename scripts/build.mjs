// Builds the package twice: ES modules, and CommonJS for Jest and Nest 10 and 11.
import { execSync } from 'node:child_process';
import { chmodSync, rmSync, writeFileSync } from 'node:fs';
import './embed-lua.mjs';

const compile = (flags) => execSync(`tsc -p tsconfig.package.json ${flags}`, { stdio: 'inherit' });

rmSync('dist', { recursive: true, force: true });
compile('--outDir dist/esm');
// The first compilation has checked the types.
compile('--outDir dist/cjs --module commonjs --moduleResolution bundler --noCheck');
rmSync('dist/cjs/cli', { recursive: true });
writeFileSync('dist/cjs/package.json', '{ "type": "commonjs" }\n');
chmodSync('dist/esm/cli/main.js', 0o755);
