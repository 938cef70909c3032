import { expect, test } from 'vitest';
import { runChaos } from './chaos.js';

const SHORT_RUN = { seed: 1, acquisitions: 10_000, faults: 8 };

test('a short chaos run finds no violation', { timeout: 180_000 }, async () => {
  expect((await runChaos(SHORT_RUN)).violations).toEqual([]);
});

test('the same run finds violations in a bare SET NX PX', { timeout: 180_000 }, async () => {
  expect((await runChaos({ ...SHORT_RUN, bare: true })).violations).not.toEqual([]);
});
