// The long form of the mixed workload: npm run chaos -- --help
import { mkdirSync } from 'node:fs';
import { parseArgs } from 'node:util';
import { judge } from '../mixed/judge.js';
import { report } from '../mixed/report.js';
import { FEATURES, runMixed } from '../mixed/run.js';
import { STORES } from '../mixed/stores.js';
import { cleanUp } from '../support/processes.js';

const HELP = `npm run chaos -- [options]
  --store sentinel        ${Object.keys(STORES).join(', ')}
  --seed 1                fixes each caller's choices and the order of the faults, but not their timing
  --acquisitions 100000   run until there have been this many,
  --faults 20             and this many faults, and one of each kind
  --kinds kill,flush      only these kinds of fault
  --releases 0.2.0,today  instances are of these releases in turn
  --only-safety           leaves out progress, causes and leftovers, which earlier releases fail
  --light                 the short run of npm test: little load, one kill and one deploy
  --bare                  a plain SET NX PX in place of the library, on redis, sentinel or cluster
  --keep build/chaos      keeps the journals and the instances' logs in a new folder there
  --judge folder          runs nothing, and judges such a folder again`;

const text = (fallback?) => ({ type: 'string', default: fallback }) as const;
const flag = { type: 'boolean', default: false } as const;
const { values }: any = parseArgs({
  options: {
    store: text('sentinel'),
    seed: text('1'),
    acquisitions: text(),
    faults: text(),
    kinds: text(),
    releases: text('today'),
    keep: text(),
    judge: text(),
    'only-safety': flag,
    light: flag,
    bare: flag,
    help: flag,
  },
});

function wholeNumber(name, fallback?) {
  if (values[name] === undefined) return fallback;
  if (!/^\d+$/.test(values[name])) throw new TypeError(`--${name} must be a whole number`);
  return Number(values[name]);
}

function oneOf(name, value, choices) {
  if (!choices.includes(value))
    throw new TypeError(`--${name} must be one of ${choices.join(', ')}`);
  return value;
}

function run() {
  const { light, bare } = values;
  const releases = (bare ? ['bare'] : values.releases.split(',')).map((release) =>
    oneOf('releases', release.trim(), Object.keys(FEATURES)),
  );
  const stores = bare ? ['redis', 'sentinel', 'cluster'] : Object.keys(STORES);
  const store = oneOf('store', values.store, stores);
  const seed = wholeNumber('seed');
  const directory = values.keep && `${values.keep}/${store}-${seed}-${Date.now()}`;
  if (directory) mkdirSync(directory, { recursive: true });
  console.log(
    `Seed ${seed}, on ${store}, with ${releases.join(' and ')}${directory ? `, in ${directory}` : ''}…`,
  );
  return runMixed({
    store,
    seed,
    releases,
    kinds:
      values.kinds?.split(',').map((kind) => kind.trim()) ??
      (light ? ['kill', 'deploy'] : undefined),
    acquisitions: wholeNumber('acquisitions', light ? 1000 : 100_000),
    faults: wholeNumber('faults', light ? 0 : 20),
    heavy: !light,
    onlySafety: bare || values['only-safety'],
    directory,
  }).finally(cleanUp);
}

if (values.help) {
  console.log(HELP);
} else {
  // An exit also ends the servers and instances, frozen ones included.
  for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => process.exit(130));
  const result = await (values.judge ? judge(values.judge) : run());
  console.log(report(result));
  process.exitCode = result.violations.length > 0 ? 1 : 0;
}
