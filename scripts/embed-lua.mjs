// Embeds the Redis store's Lua in a TypeScript file, so that nothing is read from disk at run time.
// That file is committed, so that every tool works on a fresh clone. With --check, this changes
// nothing and fails if the file is out of date.
import { existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';

const DIRECTORY = 'lib/stores/redis/scripts/lua';
const OUTPUT = `${DIRECTORY}/embedded.ts`;

const ANY_REQUIRE = /require\('([\w-]+)'\)/g;
const TOP_LEVEL_REQUIRE = /^local \w+ = require\('([\w-]+)'\)/gm;

const sourceOf = (name) => readFileSync(`${DIRECTORY}/${name}.lua`, 'utf8');

/** The modules that a file needs, each after those that it needs itself. */
function modulesOf(name, pattern, found = new Set()) {
  for (const [, required] of sourceOf(name).matchAll(pattern)) {
    if (!found.has(required)) modulesOf(required, pattern, found).add(required);
  }
  return found;
}

/** Without comments and indentation, and escaped for a template literal. */
const codeOf = (name) =>
  sourceOf(name)
    .split('\n')
    .map((line) => line.trim())
    .filter((line) => line !== '' && !line.startsWith('--'))
    .join('\n')
    .replace(/[\\`$]/g, '\\$&');

const constantOf = (name) => name.toUpperCase().replaceAll('-', '_');
const variableOf = (module) => `${module.replaceAll('-', '_')}_module`;

/** The modules that some script loads on demand. Their text is embedded once. */
const shared = new Set();

/**
 * Redis has no `require`. A module that the script always needs is written out as a block that
 * sets a local variable, which costs the least. The others run when they are first asked for, as
 * in plain Lua, and cost nothing before that.
 */
function embed(name) {
  const always = [...modulesOf(name, TOP_LEVEL_REQUIRE)];
  const onDemand = [...modulesOf(name, ANY_REQUIRE)].filter((module) => !always.includes(module));
  const linked = (file) =>
    codeOf(file).replace(ANY_REQUIRE, (call, one) =>
      always.includes(one) ? variableOf(one) : call,
    );
  const lines = always.length > 0 ? [`local ${always.map(variableOf).join(', ')}`] : [];
  if (onDemand.length > 0) {
    lines.push('local loaded', 'local function require(name)');
    lines.push(...always.map((one) => `if name == '${one}' then return ${variableOf(one)} end`));
    lines.push('loaded = loaded or {}', 'if loaded[name] then return loaded[name] end');
    for (const module of onDemand) {
      shared.add(module);
      const body = `\${${constantOf(module)}}`;
      lines.push(`if name == '${module}' then loaded[name] = (function() ${body} end)() end`);
    }
    lines.push('return loaded[name]', 'end');
  }
  for (const module of always) {
    // The module's own `return` is the only one that is not indented.
    const [ownReturn] = /^return .*/m.exec(sourceOf(module));
    const code = linked(module);
    const at = code.lastIndexOf(`\n${ownReturn}`) + 1;
    lines.push('do', `${code.slice(0, at)}${variableOf(module)} =${code.slice(at + 6)}`, 'end');
  }
  return `export const ${constantOf(name)}: string = \`${[...lines, linked(name)].join('\n')}\`;\n`;
}

const scripts = readdirSync(DIRECTORY)
  .filter((file) => file.endsWith('-script.lua'))
  .toSorted()
  .map((file) => embed(file.replace('.lua', '')));
const modules = [...shared].map((name) => `const ${constantOf(name)} = \`${codeOf(name)}\`;\n`);
const header = '// Generated from the .lua files beside it. Edit those, and run `npm run lua`.\n';
const text = [header, ...modules, ...scripts].join('\n');

if (!existsSync(OUTPUT) || readFileSync(OUTPUT, 'utf8').replaceAll('\r\n', '\n') !== text) {
  if (process.argv.includes('--check'))
    throw new Error(`${OUTPUT} is out of date. Run: npm run lua`);
  writeFileSync(OUTPUT, text);
}
