import { measureHolding } from './measures.js';

const OURS = [
  { name: '@WithLock', via: 'decorator' },
  { name: 'withLock()', via: 'service' },
];
const peer = (name) => ({ name, peer: name });
const bothWays = (...names) =>
  names.flatMap((name) => [
    peer(name),
    { name: `${name}, pipelined`, peer: name, pipelined: true },
  ]);

const REDLOCKS = bothWays('redlock 4', 'redlock 5');
const ALL = [
  ...OURS,
  ...REDLOCKS,
  ...bothWays('redis-semaphore', 'redlock-universal', '@verrou/core', 'node-redisson'),
  peer('murlock'),
];

const distinct = (callers, keyLength = 0) => ({ callers, keyLength, work: 'none' });
const hot = (callers, work = 'turn', hotKeys = 1) => ({ callers, work, hotKeys });

const HOLDING = {
  measure: measureHolding,
  options: { ttl: 3000 },
  load: { count: 12_000, spread: 2400, window: 3000 },
};

/** `goals` has, for each measure that is shown, how many times better than the best peer it aims to be. */
export const REDIS = [
  {
    title: '200 callers, distinct keys',
    contenders: ALL,
    load: distinct(200),
    goals: { throughput: 2.5 },
  },
  {
    title: 'One key, 3 × 12 callers',
    contenders: ALL,
    processes: 3,
    load: hot(12),
    goals: { throughput: 2, p99: 10, longest: null },
  },
  {
    title: 'One key, 3 × 12 callers, 1 ms of work',
    contenders: ALL,
    processes: 3,
    load: hot(12, 'timer'),
    goals: { p99: 8, idle: 2, serverCpu: 2 },
  },
  {
    title: 'One key, a burst of 3 × 40 callers',
    contenders: ALL,
    processes: 3,
    load: { ...hot(40, 'timer'), duration: 0 },
    goals: { idle: 4 },
  },
  {
    title: '12,000 held, 3 s ttl, renewed every second',
    contenders: [...OURS, ...bothWays('redis-semaphore', 'redlock 5', 'node-redisson')],
    renewEvery: 1000,
    ...HOLDING,
    goals: { cpu: 3 },
  },
  {
    title: '12,000 held, peers renewing when they like',
    contenders: [...OURS, ...bothWays('redis-semaphore', 'redlock 5', 'redlock-universal')],
    ...HOLDING,
    goals: { cpu: 3, heap: null },
  },
  { title: 'One caller', contenders: ALL, load: distinct(1), goals: { throughput: 0.85 } },
  {
    title: 'One caller, beside murlock',
    contenders: [...OURS, peer('murlock')],
    load: distinct(1),
    goals: { throughput: 1.25 },
  },
  {
    title: 'One caller, 1 ms of delay',
    server: 'delayed',
    contenders: ALL,
    load: distinct(1),
    goals: { throughput: 0.95 },
  },
  {
    title: '3 permits, 3 × 12 callers',
    contenders: [...OURS, ...bothWays('redis-semaphore')],
    processes: 3,
    options: { permits: 3 },
    load: hot(12),
    goals: { throughput: 2, p99: null },
  },
  ...[2, 4].map((hotKeys) => ({
    title: `2 of ${hotKeys} keys, 3 × 12 callers`,
    contenders: [...OURS, ...REDLOCKS],
    processes: 3,
    severalKeys: true,
    load: hot(12, 'turn', hotKeys),
    goals: { throughput: 2, p99: null },
  })),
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
    {
      title: `${store}: 200 callers, distinct keys`,
      load: distinct(200),
      goals: { throughput: 2 },
    },
    {
      title: `${store}: one key, 3 × 12 callers`,
      processes: 3,
      load: hot(12),
      goals: { throughput: 2 },
    },
    { title: `${store}: one caller`, load: distinct(1), goals: { throughput: null } },
  ].map((workload) => ({ ...workload, server, contenders: [...OURS, ...peers] })),
);

/** Where the time goes in the workloads whose goals are hardest to reach. */
export const COSTS = [
  ['200 callers, distinct keys', '@verrou/core, pipelined', peer('the Redis store alone')],
  ['One caller', '@verrou/core', peer('the Redis store alone')],
  ['One key, 3 × 12 callers', '@verrou/core'],
  ['3 permits, 3 × 12 callers', 'redis-semaphore'],
  ['2 of 4 keys, 3 × 12 callers', 'redlock 5'],
  ['Redlock: 200 callers, distinct keys', 'redlock 4, pipelined'],
  ['Redlock: one caller', 'redlock 5'],
].map(([title, rival, ...floors]) => ({
  ...[...REDIS, ...STORES].find((workload) => workload.title === title),
  contenders: [OURS[0], ...floors, ALL.find(({ name }) => name === rival)],
}));

export const SIZE_LOADS = Object.fromEntries(
  [1, 100, 10_000].flatMap((callers) => [
    [`${callers}, short`, distinct(callers)],
    [`${callers}, 1 KB`, distinct(callers, 1000)],
  ]),
);

export const FEATURE_LOADS = {
  ...SIZE_LOADS,
  '100, one key': hot(100),
  '10000, one key': hot(10_000),
};

export const STORES_AND_PEERS = OTHER_STORES.map(([store, server, peers]) =>
  [OURS[0], ...peers].map((one) => ({ ...one, server, name: `${store}: ${one.name}` })),
);

export const FEATURES = [
  { name: 'Exclusive', via: 'decorator' },
  { name: 'Exclusive, `withLock()`', via: 'service' },
  { name: '`shared`', via: 'decorator', options: { shared: true } },
  { name: '`permits: 3`', via: 'decorator', options: { permits: 3 } },
  { name: '`fair`', via: 'decorator', options: { fair: true } },
  { name: 'With a re-entrant call inside', via: 'reentry' },
  { name: 'Observable', via: 'observable' },
  { name: 'Request-scoped provider', via: 'requestScope' },
  { name: 'Primary with a replica', via: 'decorator', server: 'replicated' },
  { name: 'Cluster of three', via: 'decorator', server: 'cluster' },
  ...bothWays('redis-semaphore'),
];
