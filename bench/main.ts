// npm run bench -- [redis] [stores] [sizes] [features] [http] [scale] [path] [availability] [fleet]
//   [--only workload] [--against peer] [--all-peers] [--last-release] [--rounds 3] [--limit 30min]
//   [--chart file.svg]
import 'reflect-metadata';
import { writeFileSync } from 'node:fs';
import { arch, availableParallelism } from 'node:os';
import { parseArgs } from 'node:util';
import ms from 'ms';
import { fleetTables } from './availability-fleet.js';
import { availabilityTable } from './availability.js';
import { compete, competeUnderLoads } from './contest.js';
import { pathTable } from './path.js';
import { chart, compare, comparisonTable, printProgress, shown, table } from './report.js';
import { scaleTable } from './scale.js';
import {
  FEATURE_LOADS,
  FEATURES,
  HTTP,
  HTTP_LOADS,
  LAST_RELEASE,
  OURS,
  REDIS,
} from './workloads.js';
import { SIZE_LOADS, STORES, STORES_AND_PEERS } from './workloads.js';

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    only: { type: 'string', default: '' },
    against: { type: 'string', default: '' },
    'all-peers': { type: 'boolean' },
    'last-release': { type: 'boolean' },
    rounds: { type: 'string', default: '3' },
    limit: { type: 'string', default: '30 min' },
    chart: { type: 'string' },
  },
});
const rounds = Number(values.rounds);
if (!(rounds >= 1)) throw new TypeError('--rounds must be a number, 1 or more');
const limit = ms(values.limit as ms.StringValue);
if (!(limit > 0)) throw new TypeError('--limit must be a duration, such as 30min');
const charted: unknown[] = [];

function contendersOf({ peers, strongest }) {
  const isChosen = ({ name }) =>
    values.against
      ? name.includes(values.against)
      : values['all-peers'] || !strongest || strongest.includes(name);
  if (!peers.some(isChosen)) throw new TypeError(`No peer's name has "${values.against}" in it`);
  return [OURS, ...(values['last-release'] ? [LAST_RELEASE] : []), ...peers.filter(isChosen)];
}

async function comparePeers(workloads) {
  const rows: unknown[] = [];
  for (const workload of workloads.filter(({ title }) => title.includes(values.only))) {
    const results = await compete(contendersOf(workload), workload, rounds);
    printProgress(workload, results);
    rows.push(...compare(workload, results));
  }
  charted.push(...rows);
  return comparisonTable(rows);
}

/** Each group's contenders run side by side, on servers that stop before the next group starts. */
async function loadTable(groups, loads) {
  const rows: unknown[] = [];
  for (const group of groups) {
    const contenders = group.filter(({ name }) => name.includes(values.only));
    const byLoad = await competeUnderLoads(contenders, Object.values(loads), rounds);
    contenders.forEach(({ name }, index) =>
      rows.push([name, ...byLoad.map((results) => shown(results[index], 'throughput'))]),
    );
  }
  return table(['Calls/s with callers:', ...Object.keys(loads)], rows);
}

const SUITES = {
  redis: () => comparePeers(REDIS),
  stores: () => comparePeers(STORES),
  sizes: () => loadTable(STORES_AND_PEERS, SIZE_LOADS),
  features: () => loadTable([FEATURES], FEATURE_LOADS),
  http: () => loadTable([HTTP], HTTP_LOADS),
  path: () => pathTable([OURS, ...(values['last-release'] ? [LAST_RELEASE] : [])]),
  scale: () => scaleTable(values.only),
  availability: availabilityTable,
  fleet: fleetTables,
};
const chosen = positionals.length > 0 ? positionals : ['redis'];
if (!chosen.every((suite) => Object.hasOwn(SUITES, suite))) {
  throw new TypeError(`The suites are ${Object.keys(SUITES).join(', ')}`);
}

console.log(
  `Node ${process.version} on ${availableParallelism()} ${arch()} cores, medians of ${rounds} rounds`,
);
for (const suite of chosen) {
  // A peer's client may wait for ever. Exiting kills every process that the benchmark has started.
  const timeLimit = setTimeout(() => {
    console.error(`The ${suite} suite did not end within ${values.limit}; see --limit`);
    process.exit(1);
  }, limit);
  console.log(`\n${await SUITES[suite]()}`);
  clearTimeout(timeLimit);
}
if (values.chart) writeFileSync(values.chart, chart(charted));
// The path suite has opened applications in this process.
process.exit();
