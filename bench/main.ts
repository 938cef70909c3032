// npm run bench -- [redis] [costs] [stores] [sizes] [features] [scale] [--only workload]
//   [--against peer] [--rounds 5] [--chart file.svg]
import 'reflect-metadata';
import { writeFileSync } from 'node:fs';
import { arch, availableParallelism } from 'node:os';
import { parseArgs } from 'node:util';
import { compete, withContestants } from './contest.js';
import { MEASURES } from './measures.js';
import { chart, compare, comparisonTable, shown, table } from './report.js';
import { scaleTable } from './scale.js';
import {
  COSTS,
  FEATURE_LOADS,
  FEATURES,
  REDIS,
  SIZE_LOADS,
  STORES,
  STORES_AND_PEERS,
} from './workloads.js';

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    only: { type: 'string', default: '' },
    against: { type: 'string', default: '' },
    rounds: { type: 'string', default: '5' },
    chart: { type: 'string' },
  },
});
const rounds = Number(values.rounds);
if (!(rounds >= 1)) throw new TypeError('--rounds must be a number, 1 or more');
const charted: unknown[] = [];

const chosenFrom = (workloads) => workloads.filter(({ title }) => title.includes(values.only));
const contest = (workload) =>
  withContestants(workload, (contestants) =>
    compete(contestants, workload, { rounds, duration: 1000 }),
  );

async function comparePeers(workloads) {
  const rows: unknown[] = [];
  for (const workload of chosenFrom(workloads)) {
    const contenders = workload.contenders.filter(
      ({ name, via }) => via || name.includes(values.against),
    );
    const results = await contest({ ...workload, contenders });
    console.error(`\n${workload.title} (${Object.keys(workload.goals).join(', ')})`);
    for (const result of results) {
      console.error(
        `  ${result.name.padEnd(32)}`,
        ...Object.keys(workload.goals).map((measure) => shown(result, measure).padStart(10)),
      );
    }
    rows.push(...compare(workload, results));
  }
  charted.push(...rows);
  return comparisonTable(rows);
}

async function costTable() {
  const measures = ['throughput', 'clientCpu', 'serverCpu'];
  const rows: unknown[] = [];
  for (const workload of chosenFrom(COSTS)) {
    for (const [index, result] of (await contest(workload)).entries()) {
      const figures = measures.map((measure) => shown(result, measure));
      rows.push([index === 0 ? workload.title : '', result.name, ...figures]);
    }
  }
  return table(['Workload', 'Contender', ...measures.map((name) => MEASURES[name].title)], rows);
}

/** Each group's contenders run side by side, on servers that stop before the next group starts. */
async function loadTable(groups, loads) {
  const rows: unknown[] = [];
  for (const group of groups) {
    const contenders = group.filter(({ name }) => name.includes(values.only));
    const lines = contenders.map(({ name }) => [name]);
    await withContestants({ contenders }, async (contestants) => {
      for (const load of Object.values(loads)) {
        const results = await compete(contestants, { load }, { rounds, duration: 400 });
        results.forEach((result, index) => lines[index].push(shown(result, 'throughput')));
      }
    });
    rows.push(...lines);
  }
  return table(['Calls/s with callers:', ...Object.keys(loads)], rows);
}

const SUITES = {
  redis: () => comparePeers(REDIS),
  costs: costTable,
  stores: () => comparePeers(STORES),
  sizes: () => loadTable(STORES_AND_PEERS, SIZE_LOADS),
  features: () => loadTable([FEATURES], FEATURE_LOADS),
  scale: scaleTable,
};
const chosen = positionals.length > 0 ? positionals : ['redis'];
if (!chosen.every((suite) => Object.hasOwn(SUITES, suite)))
  throw new TypeError(`The suites are ${Object.keys(SUITES).join(', ')}`);

console.log(
  `Node ${process.version} on ${availableParallelism()} ${arch()} cores, medians of ${rounds} rounds`,
);
for (const suite of chosen) console.log(`\n${await SUITES[suite]()}`);
if (values.chart) writeFileSync(values.chart, chart(charted));
