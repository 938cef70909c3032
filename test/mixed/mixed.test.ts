import { expect, test, vi } from 'vitest';
import { RELEASES } from '../support/released.js';
import { explain } from './report.js';
import { runMixed } from './run.js';
import { STORES } from './stores.js';

// A run mostly waits for the leases of the instance that it kills.
vi.setConfig({ maxConcurrency: 3, testTimeout: 180_000 });

const seed = Number(process.env.SEED ?? 1);
const SHORT = {
  seed,
  releases: ['today'],
  kinds: ['kill', 'deploy'],
  acquisitions: 1000,
  faults: 0,
};

test.concurrent.for(Object.keys(STORES))(
  'the mixed workload finds nothing on %s',
  async (store) => {
    const { violations, history } = await runMixed({ ...SHORT, store });
    expect(explain(violations)).toEqual([]);
    const seen = history.calls.filter(({ entered }) => entered).map(({ feature }) => feature);
    expect([...new Set(seen)]).toEqual(
      expect.arrayContaining([
        'list',
        'inner',
        'scope',
        'holdAtLeast',
        'tick',
        'resume',
        'maxHold',
        'listener',
        'circle',
      ]),
    );
  },
);

// Earlier releases leave some keys taken for too long, so only safety is asked of these runs.
test.concurrent('all releases exclude each other', async () => {
  const plan = { ...SHORT, store: 'redis', releases: [...RELEASES, 'today'], kinds: ['deploy'] };
  expect(explain((await runMixed({ ...plan, onlySafety: true })).violations)).toEqual([]);
});

test.concurrent('it finds second holders in a bare SET NX PX', async () => {
  const plan = { ...SHORT, store: 'redis', releases: ['bare'], kinds: ['flush'], faults: 3 };
  const { violations } = await runMixed({ ...plan, onlySafety: true });
  expect(violations.map(({ check }) => check)).toContain('second holder');
});
