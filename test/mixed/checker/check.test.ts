import fc from 'fast-check';
import { expect, test } from 'vitest';
import { check } from './check.js';
import { Spans } from './spans.js';

const PROMISES = { ttl: 3000, handOver: 1000, overrun: 0, reliesOn: 0.9, keepsOrder: true };
const CLEAN_END = { at: 99_000, listed: [], stored: [], retained: [], badExits: [] };

/** A call that held `key-a` from `from` to `to`, with a token that grows with the time. */
const held = (instance, from, to, more = {} as any) => ({
  ...failed(instance, from, to + 1, 'ok'),
  entered: from,
  left: to,
  tokens: Object.fromEntries((more.keys ?? ['key-a']).map((key) => [key, from])),
  ...more,
});
const failed = (instance, asked, settled, outcome, more = {}) => ({
  type: 'call',
  instance,
  keys: ['key-a'],
  ttl: 3000,
  wait: 10_000,
  asked,
  settled,
  outcome,
  ...more,
});
const refused = (instance, asked, wait, more = {}) =>
  failed(instance, asked, asked + wait, 'busy', { wait, ...more });
const unfinished = { left: undefined, settled: undefined, outcome: undefined };
const instance = (id) => ({ type: 'instance', id, pod: id, release: 'today' });
const killed = (id, at) => ({ ...instance(id), killed: at });
const distant = (id, roundTrip) => ({ ...instance(id), roundTrip });
const stall = (pod, from, to) => ({ type: 'stall', pod, from, to });
const fault = (from, to, more = {}) => ({ type: 'fault', from, to, recovery: 0, ...more });
const force = (asked, outcome = 'ok') => ({
  type: 'force',
  instance: 'C',
  keys: ['key-a'],
  asked,
  settled: asked + 1,
  outcome,
});
const scope = (id, instance, left, outcome = 'ok') => ({
  type: 'scope',
  id,
  instance,
  asked: 0,
  left,
  settled: left + 1,
  outcome,
});
const lostAt = (told) => ({ told, outcome: 'lost' });
const detached = held('A', 0, 10, { id: 'd', detachFor: 1000 });
const resumed = (from, more = {}) =>
  held('B', from, from + 10, { resumes: 'd', tokens: { 'key-a': 0 }, ...more });
const transfer = (more = {}) => ({ feature: 'transfer', keys: ['key-a', 'key-b'], ...more });

/** Scope `p` holds a and wants b, and scope `q` holds b and wants a. `p` gives up at `at`. */
const circle = (at, second = held('B', at + 2, at + 3, { asked: 20, scope: 'q' })) => [
  scope('p', 'A', at + 1),
  scope('q', 'B', at + 9),
  held('A', 0, 5, { scope: 'p' }),
  held('B', 0, 5, { scope: 'q', keys: ['key-b'] }),
  failed('A', 10, at, 'deadlock', { scope: 'p', keys: ['key-b'] }),
  second,
];

function findings(records, ending = {}, promises = {}) {
  const instances = ['A', 'B', 'C'].map(instance);
  const all = [...instances, ...records].map((record, index) => ({ id: `${index}`, ...record }));
  const { violations } = check(all, { ...PROMISES, ...promises }, { ...CLEAN_END, ...ending });
  return [...new Set(violations.map((violation) => violation.check))];
}

// Each row has what the checker must find, a history that shows it, and a like one that is in order.
test.for<[string, string, any[], any[]]>([
  [
    'second holder',
    'two writers',
    [held('A', 0, 100), held('B', 50, 60)],
    [held('A', 0, 50), held('B', 50, 60)],
  ],
  [
    'second holder',
    'a writer among readers',
    [held('A', 0, 100, { shared: true }), held('B', 50, 60)],
    [held('A', 0, 100, { shared: true }), held('B', 50, 60, { shared: true })],
  ],
  [
    'second holder',
    'the smallest number of permits',
    [2, 3, 3].map((permits) => held('A', 0, 100, { permits })),
    [3, 3, 3].map((permits) => held('A', 0, 100, { permits })),
  ],
  [
    'second holder',
    'a scope keeps its keys',
    [scope('s', 'A', 100), held('A', 0, 10, { scope: 's' }), held('B', 50, 60)],
    [scope('s', 'A', 40), held('A', 0, 10, { scope: 's' }), held('B', 50, 60)],
  ],
  [
    'second holder',
    'holdAtLeast',
    [held('A', 0, 10, { holdAtLeast: 100 }), held('B', 50, 60)],
    [held('A', 0, 10, { holdAtLeast: 50 }), held('B', 50, 60)],
  ],
  [
    'second holder',
    'a detached hold',
    [detached, held('C', 500, 510)],
    [detached, resumed(100), held('C', 500, 510)],
  ],
  [
    'second holder',
    'a kept hold through a flush',
    [detached, fault(100, 110, { forgets: true }), held('C', 500, 510)],
    [detached, killed('A', 50), fault(100, 110, { forgets: true }), held('C', 500, 510)],
  ],
  [
    'second holder',
    'a long kept hold of a dead instance',
    ...([5000, 50].map((at) => [
      { ...detached, detachFor: 20_000 },
      killed('A', at),
      fault(6000, 6010, { forgets: true }),
      held('C', 9000, 9010),
    ]) as [any[], any[]]),
  ],
  [
    'second holder',
    'a holder that is frozen within its lease',
    [held('A', 0, 5000, lostAt(4900)), stall('A', 10, 4900), held('B', 1000, 1010)],
    [held('A', 0, 5000, lostAt(4900)), stall('A', 10, 4900), held('B', 4000, 4010)],
  ],
  [
    'second holder',
    'two re-entrant calls',
    [
      held('A', 0, 99, { id: 'o' }),
      held('A', 1, 9, { standsOn: 'o' }),
      held('A', 5, 19, { standsOn: 'o' }),
    ],
    [
      held('A', 0, 99, { id: 'o' }),
      held('A', 1, 9, { standsOn: 'o' }),
      held('A', 9, 19, { standsOn: 'o' }),
    ],
  ],
  [
    'silent loss',
    'a broken lock',
    [held('A', 0, 100), force(20), held('B', 50, 60)],
    [held('A', 0, 100, { outcome: 'lost' }), force(20), held('B', 50, 60)],
  ],
  [
    'silent loss',
    'an aborted signal',
    [held('A', 0, 99, { maxHold: 50, told: 50 })],
    [held('A', 0, 99, { maxHold: 50, ...lostAt(50) })],
  ],
  [
    'falling token',
    'a repeated token',
    [held('A', 5, 10), held('B', 20, 30, { tokens: { 'key-a': 5 } })],
    [held('A', 5, 10), held('B', 20, 30, { tokens: { 'key-a': 6 } })],
  ],
  [
    'receipt',
    'a second use',
    [detached, resumed(100), resumed(200)],
    [detached, resumed(100), failed('B', 200, 201, 'gone', { resumes: 'd' })],
  ],
  ['receipt', 'a late use', [detached, resumed(2000)], [detached, resumed(900)]],
  [
    'receipt',
    'another token',
    [detached, resumed(100, { tokens: { 'key-a': 7 } })],
    [detached, resumed(100)],
  ],
  [
    'tick',
    'a second run',
    [held('A', 0, 10, { tick: 1 }), held('B', 20, 30, { tick: 1 })],
    [held('A', 0, 10, { tick: 1 }), held('B', 20, 30, { tick: 2 })],
  ],
  [
    'late work',
    'after a refusal',
    [held('A', 50, 60, { asked: 0, settled: 40 })],
    [held('A', 50, 60, { asked: 0 })],
  ],
  [
    'listener',
    'beside its scope',
    [scope('s', 'A', 100), held('A', 50, 60, { firedBy: 's' })],
    [scope('s', 'A', 40), held('A', 50, 60, { firedBy: 's' })],
  ],
  [
    'sum',
    'a frozen holder that no token stops',
    [
      held('A', 0, 5000, transfer({ ...lostAt(4999), tokens: undefined })),
      stall('A', 1, 4999),
      held('B', 4000, 4010, transfer({ keys: ['key-b', 'key-c'], tokens: undefined })),
    ],
    [
      held('A', 0, 5000, transfer(lostAt(4999))),
      stall('A', 1, 4999),
      held('B', 4000, 4010, transfer({ keys: ['key-b', 'key-c'] })),
    ],
  ],
  [
    'idle key',
    'a late hand-over',
    [held('A', 0, 100), held('B', 2000, 2010, { asked: 50 })],
    [held('A', 0, 100), held('B', 2000, 2010, { asked: 50 }), stall('C', 500, 1500)],
  ],
  [
    'idle key',
    'a slow claim',
    [distant('D', 5), held('D', 1200, 1210, { asked: 0 })],
    [distant('D', 80), held('D', 1200, 1210, { asked: 0 })],
  ],
  [
    'idle key',
    'a reader beside a reader',
    [held('A', 0, 2000, { shared: true }), held('B', 2001, 2010, { asked: 50, shared: true })],
    [
      held('A', 0, 2000, { shared: true }),
      held('B', 2005, 2010, { asked: 50, shared: true }),
      held('C', 2001, 2002, { asked: 40 }),
    ],
  ],
  [
    'idle key',
    'a dead holder',
    [killed('A', 100), held('A', 0, 0, unfinished), held('B', 5000, 5010, { asked: 50 })],
    [killed('A', 100), held('A', 0, 0, unfinished), held('B', 3500, 3510, { asked: 50 })],
  ],
  [
    'idle key',
    'a dead waiter with a long lease',
    [
      killed('B', 100),
      held('A', 0, 1000),
      failed('B', 50, 0, '', { ...unfinished, ttl: 30_000 }),
      held('C', 9000, 9010, { asked: 200 }),
    ],
    [
      killed('B', 100),
      held('A', 0, 1000),
      failed('B', 50, 0, '', { ...unfinished, ttl: 30_000 }),
      held('C', 6500, 6510, { asked: 200 }),
    ],
  ],
  [
    'overdue',
    'a wait that goes on',
    [held('A', 0, 9000), refused('B', 10, 100, { settled: 3000 })],
    [held('A', 0, 9000), refused('B', 10, 100)],
  ],
  [
    'overdue',
    'an abort that is ignored',
    [held('A', 0, 9000), failed('B', 10, 900, 'aborted', { aborted: 20 })],
    [held('A', 0, 9000), failed('B', 10, 21, 'aborted', { aborted: 20 })],
  ],
  [
    'overdue',
    'maxHold',
    [held('A', 0, 900, { maxHold: 50 })],
    [held('A', 0, 900, { maxHold: 50, ...lostAt(51) })],
  ],
  [
    'missed tick',
    'all skip',
    [failed('B', 20, 21, 'skipped', { tick: 2 })],
    [held('A', 0, 30, { tick: 1 }), failed('B', 20, 21, 'skipped', { tick: 2 })],
  ],
  [
    'overtaken',
    'by a call that came a second later',
    [held('A', 0, 2000), refused('B', 10, 4000), held('C', 2001, 5000, { asked: 1900 })],
    [held('A', 0, 2000), refused('B', 10, 4000), held('C', 2001, 5000, { asked: 900 })],
  ],
  [
    'no cause',
    '409 for a free key',
    [held('A', 0, 10), refused('B', 900, 0)],
    [held('A', 0, 950), refused('B', 900, 0)],
  ],
  [
    'no cause',
    '409 for a key that a quick server would have freed',
    [held('A', 0, 10), refused('B', 500, 0)],
    [held('A', 0, 10), refused('B', 500, 0), { type: 'lag', from: 20, to: 60 }],
  ],
  [
    'no cause',
    '409 with a permit to spare',
    [held('A', 0, 99, { permits: 2 }), refused('B', 50, 0, { permits: 2 })],
    [
      held('A', 0, 99, { permits: 2 }),
      held('C', 0, 99, { permits: 2 }),
      refused('B', 50, 0, { permits: 2 }),
    ],
  ],
  [
    'no cause',
    '409 before the wait is over',
    [held('A', 0, 999), refused('B', 10, 500, { settled: 99 })],
    [held('A', 0, 999), refused('B', 10, 500)],
  ],
  [
    'no cause',
    '503',
    [failed('A', 0, 10, 'unavailable', { wait: 0 }), fault(0, 20, { instance: 'B' })],
    [failed('A', 0, 10, 'unavailable', { wait: 0 }), fault(0, 20, { instance: 'A' })],
  ],
  [
    'no cause',
    '503 before the wait is over',
    [failed('A', 0, 10, 'unavailable'), fault(0, 20)],
    [failed('A', 0, 10_000, 'unavailable'), fault(0, 20_000)],
  ],
  [
    'no cause',
    'a loss in a short outage',
    [held('A', 0, 3000, lostAt(2700)), fault(100, 200, { ridesThrough: true, recovery: 5000 })],
    [held('A', 0, 3000, lostAt(2700)), fault(100, 2700, { ridesThrough: true, recovery: 5000 })],
  ],
  [
    'no cause',
    'a detach that is lost before its time is up',
    [held('A', 0, 10, { detachFor: 900, settled: 500, ...lostAt(500) })],
    [held('A', 0, 10, { detachFor: 400, settled: 500, ...lostAt(500) })],
  ],
  [
    'no cause',
    '503 for a call that stands on a sound lock',
    [held('A', 0, 99, { id: 'p' }), failed('A', 10, 60, 'unavailable', { standsOn: 'p' })],
    [
      held('A', 0, 99, { id: 'p', maxHold: 50, ...lostAt(50) }),
      failed('A', 10, 60, 'unavailable', { standsOn: 'p' }),
    ],
  ],
  [
    'no cause',
    "a scope's loss",
    [scope('s', 'A', 99, 'lost'), held('A', 0, 9, { scope: 's' })],
    [scope('s', 'A', 99, 'lost'), held('A', 0, 9, { scope: 's' }), force(50)],
  ],
  [
    'no cause',
    'a good receipt that is refused',
    [detached, failed('B', 500, 501, 'gone', { resumes: 'd' })],
    [detached, failed('B', 1500, 1501, 'gone', { resumes: 'd' })],
  ],
  [
    'no cause',
    'a forceRelease that fails',
    [force(10, 'unavailable')],
    [force(10, 'unavailable'), fault(0, 20)],
  ],
  [
    'no cause',
    'a foreign error',
    [failed('A', 0, 1, 'error')],
    [held('A', 0, 1, { throws: true, outcome: 'threw' })],
  ],
  ['deadlock', 'in a chain', circle(200).slice(0, -1), circle(200)],
  [
    'deadlock',
    'with two victims',
    circle(200, failed('B', 20, 205, 'deadlock', { scope: 'q' }) as any),
    circle(200),
  ],
  ['deadlock', 'that lasts', circle(1200), [...circle(1200), stall('C', 100, 900)]],
])('it finds "%s": %s', ([name, , wrong, right]) => {
  expect(findings(wrong)).toEqual([name]);
  expect(findings(right)).toEqual([]);
});

test.for<[string, object]>([
  ['left in the store', { listed: ['key-a'] }],
  ['left in the store', { stored: ['lock:key-a'] }],
  ['left in the store', { stored: ['lock:\0waits:of-a-live-one'] }],
  ['left in the heap', { retained: [{ objects: 100, listeners: 0 }] }],
  ['left in the heap', { retained: [{ objects: 0, listeners: 1 }] }],
  ['process', { badExits: ['it crashed'] }],
])('it finds "%s" in %j', ([name, ending]) => {
  expect(findings([held('A', 0, 10)], ending)).toEqual([name]);
});

test('a kept hold may be left in the store until its time is up', () => {
  expect(findings([held('A', 0, 10, { holdAtLeast: 100_000 })], { listed: ['key-a'] })).toEqual([]);
});

test("a dead holder's lease starts afresh after a restart only where the store says so", () => {
  const dead = [killed('A', 100), held('A', 0, 0, unfinished), fault(2000, 2500)];
  const refusedAt = (time, restartsLeases) =>
    findings([...dead, refused('B', time, 0)], {}, { restartsLeases });
  expect(refusedAt(5000, true)).toEqual([]);
  expect(refusedAt(5000, false)).toEqual(['no cause']);
  expect(refusedAt(6000, true)).toEqual(['no cause']);
});

test('a short stall explains a 503 only where the store has little patience', () => {
  const history = [failed('A', 0, 250, 'unavailable', { wait: 100 }), stall(undefined, 50, 350)];
  expect(findings(history, {}, { patience: 100 })).toEqual([]);
  expect(findings(history)).toEqual(['no cause']);
});

test('spans measure the time that none of them covers', () => {
  const span = fc
    .tuple(fc.nat(60), fc.nat(20))
    .map(([from, length]) => ({ from, to: from + length }));
  fc.assert(
    fc.property(fc.array(span), span, (spans, { from, to }) => {
      const middles = Array.from({ length: to - from }, (_, index) => from + index + 0.5);
      const free = middles.filter(
        (time) => !spans.some((each) => each.from < time && time < each.to),
      );
      const all = new Spans(spans);
      expect(all.uncovered(from, to)).toBe(free.length);
      expect(all.uncovered(from, all.shift(from, 7))).toBe(7);
      expect(all.uncovered(all.shift(from, -7), from)).toBe(7);
    }),
    { seed: 1 },
  );
});
