import { exec } from 'node:child_process';
import { cpSync, existsSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { freePort, scratchDirectory } from '../support/processes.js';
import { startRedis } from '../support/redis.js';

// `npm run test:latest` runs these tests on the newest versions that each project allows.
const LATEST = process.env.LATEST === '1';

const redis = await startRedis();
// npm passes its own settings and this project's programs on through the environment.
const inherited = Object.entries(process.env).filter(
  ([name]) =>
    !/^(npm_config_(local_prefix|allow_scripts)|npm_package|VITEST|NODE_PATH)/i.test(name),
);
const env = {
  ...Object.fromEntries(inherited),
  REDIS_URL: redis.url,
  FREE_PORT: String(await freePort()),
  NO_COLOR: '1',
};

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
  module: 'nodenext',
  types: 'vitest/globals',
  command: 'npx tsc --noEmit && npx vitest run --globals',
};
const COMMONJS_UNDER_JEST = { module: 'commonjs', types: 'jest', command: 'npx jest' };

/** A copy of a folder of test/package/projects. Without its lock file, it gets the newest versions. */
function copyProject(name) {
  const project = scratchDirectory();
  for (const file of ['package.json', ...(LATEST ? [] : ['package-lock.json'])]) {
    cpSync(`test/package/projects/${name}/${file}`, join(project, file));
  }
  return project;
}

/** A project's development dependencies are the integrations that the shutdown tests need. */
async function install(origin, project, integrations: 'omit' | 'include') {
  const flags = `--prefer-${LATEST ? 'online' : 'offline'} --no-audit --no-fund --no-save`;
  await run(`npm install ${flags} --${integrations}=dev ${origin}`, project);
  if (LATEST) return;
  const versionsIn = (lockFile) =>
    Object.entries<any>(JSON.parse(readFileSync(join(project, lockFile), 'utf8')).packages)
      .filter(([path]) => path !== 'node_modules/nestjs-distributed-lock')
      .map(([path, { version }]) => `${path}@${version}`);
  const locked = new Set(versionsIn('package-lock.json'));
  expect(versionsIn('node_modules/.package-lock.json').filter((one) => !locked.has(one))).toEqual(
    [],
  );
}

test.for([
  ['nest-12', 'the tarball', tarball, ESM_UNDER_VITEST],
  ['nest-10', 'the tarball', tarball, COMMONJS_UNDER_JEST],
  ['nest-12-ioredis-5', 'git', `git+file://${source}`, ESM_UNDER_VITEST],
] as const)('%s, from %s', { timeout: 300_000 }, async ([name, , origin, style]) => {
  const project = copyProject(name);
  const decorators = { experimentalDecorators: true, emitDecoratorMetadata: true };
  const checks = { strict: true, skipLibCheck: true, types: ['node', style.types] };
  const compilerOptions = { target: 'es2021', module: style.module, ...decorators, ...checks };
  writeFileSync(join(project, 'tsconfig.json'), JSON.stringify({ compilerOptions }));
  cpSync('test/package/consumer-spec.txt', join(project, 'lock.spec.ts'));
  await install(origin, project, 'omit');
  const optional = [
    'pg',
    'mysql2',
    'etcd3',
    'node-zookeeper-client',
    '@nestjs/schedule',
    '@opentelemetry/api',
    'cron',
  ];
  const isInstalled = (one) => existsSync(join(project, 'node_modules', one));
  expect(optional.filter(isInstalled)).toEqual([]);
  expect(await run(style.command, project)).toMatch(/Tests:? +3 passed/);
  expect(
    await run(`npx --no nestjs-distributed-lock list coupon: --url ${redis.url}`, project),
  ).toContain('No locks are held');
  if (origin !== tarball) return;

  await install(origin, project, 'include');
  const spec = readFileSync('test/package/shutdown-spec.txt', 'utf8');
  writeFileSync(join(project, 'lock.spec.ts'), spec);
  expect(await run(style.command, project)).toMatch(/Tests:? +16 passed/);
  if (name !== 'nest-12') return;

  // @nestjs/bullmq 12.0.0 closes its workers in a later hook than its successors do.
  writeFileSync(
    join(project, 'lock.spec.ts'),
    spec.replace('@nestjs/bullmq', 'first-nestjs-bullmq'),
  );
  expect(await run('npx vitest run --globals -t BullMQ', project)).toMatch(/Tests +6 passed/);
});

test(
  'a project made by nest new on Nest 11, under Jest with coverage',
  { timeout: 400_000 },
  async () => {
    // The new project finds its packages in the folder above it.
    const parent = copyProject('nest-11');
    await install(tarball, parent, 'include');
    await run('npx --no nest new app --skip-git --skip-install --strict -p npm', parent);
    const project = join(parent, 'app');
    for (const name of ['consumer', 'shutdown', 'wiring']) {
      cpSync(`test/package/${name}-spec.txt`, join(project, `src/${name}.spec.ts`));
    }
    const block = (page, language) =>
      new RegExp(`^\`\`\`${language}\n(.*?)^\`\`\``, 'ms').exec(readFileSync(page, 'utf8'))![1]!;
    writeFileSync(join(project, 'src/app.module.ts'), block('README.md', 'ts'));
    writeFileSync(join(project, 'src/docs.spec.ts'), block('docs/testing.md', 'typescript'));
    cpSync('test/package/wallet.txt', join(project, 'src/wallet.ts'));
    expect(await run('npm test -- --coverage --runInBand', project)).toMatch(
      /Tests: +29 passed, 29 total/,
    );
  },
);
