import { Logger } from '@nestjs/common';
import { beforeEach, expect, test } from 'vitest';
import { buildSimulation } from './build.js';
import { RULES } from './rules.js';
import { STORIES } from './stories.js';

// To replay a failure: TRACE=1 SEED=123 SCHEDULES=1 npx vitest run redis/simulation -t faults
const FIRST_SEED = Number(process.env.SEED ?? 1);
const SCHEDULES = Number(process.env.SCHEDULES ?? 130);

/** A quarter of the schedules have no story, and only faults by chance. */
const PLOTS = Object.keys(STORIES).flatMap((story, index) => (index % 3 ? story : [story, '']));

const play = await buildSimulation();

beforeEach(() => Logger.overrideLogger(false));

test(
  'through faults of Redis and of pods: one holder, no needless loss or wait, and nothing comes back',
  { timeout: 60_000 + SCHEDULES * 300 },
  async () => {
    const tally = {};
    const count = (outcome) => (tally[outcome] = (tally[outcome] ?? 0) + 1);
    for (let seed = FIRST_SEED; seed < FIRST_SEED + SCHEDULES; seed++)
      expect(await play(seed, PLOTS[seed % PLOTS.length], count), `SEED=${seed}`).toEqual([]);
    const outcomes = [
      ['exclusive', 'shared', 'held through a loss', 'resumed after a loss', 'told', 'taken over'],
      ['passed a dead pod', 'restart', 'flush', 'promotion'],
    ].flat();
    const tooRare = (outcome) => (tally[outcome] ?? 0) < Math.floor(SCHEDULES / 40);
    expect(outcomes.filter(tooRare)).toEqual([]);
  },
);

// The seed is only where the search starts, so a change to the code need not change it.
test.for(RULES)('it fails without the rule that %s', async ([, edit, story, firstSeed]) => {
  const playWithout = await buildSimulation(edit);
  let [seed, violations]: [number, string[]] = [firstSeed - 1, []];
  while (violations.length === 0 && ++seed < firstSeed + 1000)
    violations = await playWithout(seed, story);
  expect(violations).not.toEqual([]);
  expect(await play(seed, story)).toEqual([]);
});
