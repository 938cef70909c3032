// npm run chaos -- [--seed 1] [--acquisitions 100000] [--faults 20] [--bare]
import { parseArgs } from 'node:util';
import { cleanUp } from '../support/processes.js';
import { runChaos } from './chaos.js';

const { values } = parseArgs({
  options: {
    seed: { type: 'string', default: '1' },
    acquisitions: { type: 'string', default: '100000' },
    faults: { type: 'string', default: '20' },
    bare: { type: 'boolean' },
  },
});
const [seed, acquisitions, faults] = (['seed', 'acquisitions', 'faults'] as const).map((name) => {
  if (!/^\d+$/.test(values[name])) throw new TypeError(`--${name} must be a whole number`);
  return Number(values[name]);
});

console.log(`Seed ${seed}, locking with ${values.bare ? 'a bare SET NX PX' : '@WithLock'}…`);
const result = await runChaos({ seed, acquisitions, faults, bare: values.bare }).finally(cleanUp);
const list = (counts) =>
  Object.entries<number>(counts)
    .map(([name, count]) => `${count} ${name}`)
    .join(', ') || 'none';
console.log(`acquisitions  ${result.acquisitions}
transfers     ${result.transfers}
failed calls  ${list(result.refusals)}
faults        ${result.faults}: ${list(result.injected)}
tolerated     ${result.frozenOverlaps} entries beside a frozen holder, ${result.fencedOff} requests fenced off
violations    ${result.violations.length}`);
for (const violation of result.violations.slice(-10)) console.log(`  ${violation}`);
process.exitCode = result.violations.length > 0 ? 1 : 0;
