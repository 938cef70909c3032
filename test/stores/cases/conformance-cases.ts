import { test } from 'vitest';
import { storeConformance } from '../../../lib/testing.js';

/** The cases run side by side, so a lease of a second would not outlast a busy machine's stalls. */
const TTL = 2000;

/** The published conformance suite, or the cases of it whose names `isChosen` accepts. */
export function conformanceCases(createStore, isChosen = (_name) => true) {
  for (const { name, run } of storeConformance(createStore, { ttl: TTL }))
    if (isChosen(name)) test.concurrent(name, run);
}
