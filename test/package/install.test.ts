import { exec } from 'node:child_process';
import { cpSync, existsSync, readdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { scratchDirectory } from '../support/processes.js';
import { startRedis } from '../support/redis.js';

const redis = await startRedis();
// npm passes its own settings and this project's programs on through the environment.
const inherited = Object.entries(process.env).filter(
  ([name]) =>
    !/^(npm_config_(local_prefix|allow_scripts)|npm_package|VITEST|NODE_PATH)/i.test(name),
);
const env = { ...Object.fromEntries(inherited), REDIS_URL: redis.url, NO_COLOR: '1' };

async function run(command, cwd) {
  const { stdout, stderr } = await promisify(exec)(command, { cwd, env }).catch((error) => {
    throw new Error(`${error.message}\n${error.stdout}`);
  });
  return stdout + stderr;
}

// A copy of the working tree, as a repository, so that building it disturbs no other test.
const source = scratchDirectory();
for (const file of [
  'lib',
  'scripts',
  '.gitignore',
  ...readdirSync('.').filter((name) => /\.(json|md)$|^LICENSE$/.test(name)),
]) {
  cpSync(file, join(source, file), { recursive: true });
}
await run(
  'git init -q && git add . && git -c user.name=test -c user.email=test@example.com -c commit.gpgsign=false commit -qm test',
  source,
);
symlinkSync(resolve('node_modules'), join(source, 'node_modules'));
await run('npm pack', source);
const tarball = join(
  source,
  readdirSync(source).find((name) => name.endsWith('.tgz'))!,
);

test('publint and attw find nothing', async () => {
  expect(await run(`npx publint run ${tarball} --strict`, source)).toContain('All good');
  expect(await run(`npx attw ${tarball}`, source)).toContain('No problems found');
});

const ESM_UNDER_VITEST = {
  manifest: { type: 'module' },
  module: 'nodenext',
  tools: 'vitest@4 typescript@6',
  types: 'vitest/globals',
  command: 'npx tsc --noEmit && npx vitest run --globals',
};
const COMMONJS_UNDER_JEST = {
  manifest: { jest: { preset: 'ts-jest' } },
  module: 'commonjs',
  tools: 'jest@29 ts-jest@29 @types/jest@29 typescript@5',
  types: 'jest',
  command: 'npx jest',
};

test.for([
  [12, 6, 'the tarball', tarball, ESM_UNDER_VITEST],
  [11, 6, 'the tarball', tarball, COMMONJS_UNDER_JEST],
  [10, 5, 'the tarball', tarball, COMMONJS_UNDER_JEST],
  [12, 5, 'git', `git+file://${source}`, ESM_UNDER_VITEST],
] as const)(
  'Nest %i with ioredis %i, from %s',
  { timeout: 300_000 },
  async ([nest, ioredis, , origin, style]) => {
    const project = scratchDirectory();
    const write = (file, content) => writeFileSync(join(project, file), JSON.stringify(content));
    const decorators = { experimentalDecorators: true, emitDecoratorMetadata: true };
    const checks = { strict: true, skipLibCheck: true, types: ['node', style.types] };
    write('package.json', { private: true, ...style.manifest });
    write('tsconfig.json', {
      compilerOptions: { target: 'es2021', module: style.module, ...decorators, ...checks },
    });
    cpSync('test/package/consumer-spec.txt', join(project, 'lock.spec.ts'));
    const framework = ['common', 'core', 'testing']
      .map((name) => `@nestjs/${name}@${nest}`)
      .join(' ');
    const packages = `${origin} ${framework} ioredis@${ioredis} reflect-metadata rxjs @types/node@20 ${style.tools}`;
    await run(`npm install --prefer-offline --no-audit --no-fund ${packages}`, project);
    const optional = [
      'pg',
      'mysql2',
      'etcd3',
      'node-zookeeper-client',
      'cron',
      '@nestjs/schedule',
      '@opentelemetry/api',
    ];
    expect(optional.filter((name) => existsSync(join(project, 'node_modules', name)))).toEqual([]);
    expect(await run(style.command, project)).toMatch(/Tests:? +3 passed/);
    expect(
      await run(`npx --no nestjs-distributed-lock list --url ${redis.url}`, project),
    ).toContain('No locks are held');
  },
);
