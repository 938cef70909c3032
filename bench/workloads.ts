import { measureHolding, measureOrdinary, measureRequests } from './measures.js';

export const OURS = { name: '@WithLock', via: 'decorator' };
export const LAST_RELEASE = {
  name: '@WithLock, last release',
  via: 'decorator',
  isLastRelease: true,
};

const peer = (name) => ({ name, peer: name });
const bothWays = (...names) =>
  names.flatMap((name) => [
    peer(name),
    { name: `${name}, pipelined`, peer: name, pipelined: true },
  ]);

const REDLOCKS = bothWays('redlock 4', 'redlock 5');
const ALL = [
  ...REDLOCKS,
  ...bothWays('redis-semaphore', 'redlock-universal', '@verrou/core', 'node-redisson'),
  peer('murlock'),
];

const distinct = (callers, keyLength = 0) => ({ callers, keyLength, work: 'none' });
const hot = (callers, work = 'turn', hotKeys = 1) => ({ callers, work, hotKeys });

const ORDINARY = {
  peers: ALL,
  strongest: ['@verrou/core', 'redis-semaphore', 'node-redisson'],
  processes: 3,
  measure: measureOrdinary,
  freshOnly: true,
  load: { perSecond: 400, keyCount: 2000, workTime: 5, duration: 6000 },
  measures: ['added', 'addedMean', 'addedP99', 'clientCpu'],
};

/**
 * `strongest` names the peers that do best in a workload, which keeps the default run short.
 * `--all-peers` checks that choice.
 */
export const REDIS = [
  { title: 'Ordinary load', ...ORDINARY },
  { title: 'The same with a round trip of 1 ms', ...ORDINARY, server: 'distant' },
  {
    title: 'One caller',
    peers: ALL,
    strongest: ['@verrou/core', 'redis-semaphore', 'murlock'],
    load: distinct(1),
    measures: ['throughput'],
  },
  {
    title: '200 callers, distinct keys',
    peers: ALL,
    strongest: ['@verrou/core, pipelined', 'redis-semaphore, pipelined'],
    load: distinct(200),
    measures: ['throughput'],
  },
  {
    title: 'The same on a Cluster of three',
    server: 'cluster',
    peers: bothWays('redis-semaphore'),
    strongest: ['redis-semaphore, pipelined'],
    load: distinct(200),
    measures: ['throughput'],
  },
  {
    title: 'One key, 3 × 12 callers',
    peers: ALL,
    strongest: ['@verrou/core', 'redis-semaphore'],
    processes: 3,
    load: hot(12),
    measures: ['throughput', 'p99'],
  },
  {
    title: 'The same with 1 ms of work',
    peers: ALL,
    strongest: ['redlock-universal', 'node-redisson'],
    processes: 3,
    load: hot(12, 'timer'),
    measures: ['idle', 'p99'],
  },
  {
    title: 'One key, a burst of 3 × 40 callers',
    peers: ALL,
    strongest: ['redlock 4', 'node-redisson'],
    processes: 3,
    freshOnly: true,
    load: { ...hot(40, 'timer'), duration: 0 },
    measures: ['idle'],
  },
  {
    title: '3 permits, 3 × 12 callers',
    peers: bothWays('redis-semaphore'),
    strongest: ['redis-semaphore'],
    processes: 3,
    options: { permits: 3 },
    load: hot(12),
    measures: ['throughput', 'p99'],
  },
  ...[20, 1000].map((hotKeys) => ({
    title: `Transfers between 2 of ${hotKeys.toLocaleString('en-US')} accounts`,
    peers: REDLOCKS,
    strongest: ['redlock 5', 'redlock 5, pipelined'],
    processes: 3,
    severalKeys: true,
    load: hot(12, 'turn', hotKeys),
    measures: ['throughput', 'p99'],
  })),
  {
    title: '12,000 held, each renewed every second',
    peers: bothWays('redis-semaphore', 'redlock 5', 'node-redisson'),
    strongest: ['redis-semaphore'],
    renewEvery: 1000,
    options: { ttl: 3000 },
    measure: measureHolding,
    freshOnly: true,
    load: { count: 12_000, spread: 2400, window: 3000 },
    measures: ['cpu', 'heap'],
  },
];

const OTHER_STORES = [
  ['Redlock', 'redlock', REDLOCKS],
  ['PostgreSQL', 'postgres', [peer('Verrou on SQL')]],
  ['MariaDB', 'mysql', [peer('Verrou on SQL')]],
  ['etcd', 'etcd', [peer("etcd3's lock")]],
  ['ZooKeeper', 'zookeeper', [peer('a ZooKeeper recipe')]],
] as const;

export const STORES = OTHER_STORES.flatMap(([store, server, peers]) =>
  [
    { title: `${store}: one caller`, load: distinct(1) },
    { title: `${store}: 200 callers, distinct keys`, load: distinct(200) },
    { title: `${store}: one key, 3 × 12 callers`, processes: 3, load: hot(12) },
  ].map((workload) => ({ ...workload, server, peers, measures: ['throughput'] })),
);

export const SIZE_LOADS = Object.fromEntries(
  [1, 100, 10_000].flatMap((callers) => [
    [`${callers}, short`, distinct(callers)],
    [`${callers}, 1 KB`, distinct(callers, 1000)],
  ]),
);

export const FEATURE_LOADS = {
  '1': distinct(1),
  '100': distinct(100),
  '10,000, 1 KB keys': distinct(10_000, 1000),
  '100 on one key': hot(100),
};

export const HTTP_LOADS = {
  '1': { measure: measureRequests, callers: 1, duration: 1500 },
  '50': { measure: measureRequests, callers: 50, duration: 1500 },
};

export const HTTP = [
  { name: 'An Express endpoint', via: 'http', route: 'unlocked' },
  { name: 'The same with `@WithLock`', via: 'http', route: 'locked' },
];

export const STORES_AND_PEERS = OTHER_STORES.map(([store, server, peers]) =>
  [OURS, ...peers].map((one) => ({ ...one, server, name: `${store}: ${one.name}` })),
);

export const FEATURES = [
  { name: 'Exclusive', via: 'decorator' },
  { name: 'Exclusive, `withLock()`', via: 'service' },
  { name: '`shared`', via: 'decorator', options: { shared: true } },
  { name: '`permits: 3`', via: 'decorator', options: { permits: 3 } },
  { name: '`fair`', via: 'decorator', options: { fair: true } },
  { name: 'With a re-entrant call inside', via: 'reentry' },
  { name: 'Options from a function', via: 'optionsFunction' },
  { name: 'Inside `keepLocksDuring`', via: 'transaction' },
  { name: '`acquire`, `detach`, `resume`, `release`', via: 'detach' },
  { name: 'Async generator', via: 'generator' },
  { name: 'Observable', via: 'observable' },
  { name: 'Request-scoped provider', via: 'requestScope' },
  { name: 'Primary with a replica', via: 'decorator', server: 'replicated' },
];
