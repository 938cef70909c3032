import type { Job } from './backlog.js';
import type { Row } from './dialect.js';
import type { Link } from './link.js';
import { FrontReader, type Front } from './queues.js';
import { ACTIONS, type Action, type Entry, type Statements } from './statements.js';

/** A change to one ticket's row. Its answer is whether it was applied. */
export interface Change {
  readonly action: Action;
  readonly owner: string;
  /** Milliseconds from now. */
  readonly lease: number;
  /** The key whose waiters must hear of it. */
  readonly wakes?: string;
}

/** A question about a queue's front, for tickets whose limit is at most `limit`. */
export interface Look {
  readonly key: string;
  readonly limit: number;
}

/** What has become of a ticket's row. */
export type RowState = 'alive' | 'expired' | 'gone';

/** What is sent together. */
export interface Batch {
  readonly changes: readonly Job<Change, boolean>[];
  readonly claims: readonly Job<Entry, Front>[];
  readonly looks: readonly Job<Look, Front>[];
  readonly states: readonly Job<string, RowState>[];
  readonly queries: readonly Job<string, Row[]>[];
}

interface Group {
  readonly action: Action;
  readonly lease: number;
  readonly owners: string[];
  readonly jobs: Job<Change, boolean>[];
}

/**
 * Writes, commits and then reads, all in one round trip. The server never waits for this process
 * while it holds a row lock, so a process that is frozen or cut off blocks nobody.
 */
export async function runBatch(batch: Batch, sql: Statements, link: Link): Promise<void> {
  const { changes, claims, looks, states, queries } = batch;
  const entries = claims.map(({ request }) => request);
  const script: string[] = [];
  const add = (...statements: string[]): number => script.push(...statements) - statements.length;

  const writes = changes.length + claims.length > 0;
  if (writes) add(...sql.dialect.begin(link.timeout));
  if (claims.length > 0) add(sql.reserve(entries));
  const groups = groupChanges(batch).map(({ action, lease, owners, jobs }) => {
    return { jobs, at: add(...sql.change(action, lease, owners)) };
  });
  if (claims.length > 0) add(sql.enter(entries));
  if (writes) add(...sql.dialect.commit);

  // After the commit, so that a waiter who arrives meanwhile is either woken or sees the change.
  const woken = new Set(changes.flatMap(({ request }) => request.wakes ?? []));
  const wake = woken.size > 0 && sql.wake(woken);
  if (wake) add(wake);
  const statesAt = states.length > 0 && add(sql.leases(states.map(({ request }) => request)));
  const queriesAt = add(...queries.map(({ request }) => request));
  const reader = new FrontReader(depthsOf(batch));
  const page = (): string =>
    sql.places(sql.among('lock_key', reader.depths.keys()), reader.pageSize);
  if (reader.depths.size > 0) add(page());

  let results = await link.run(script);
  for (const { jobs, at } of groups) {
    const applied = new Set(results[at]!.map(([owner]) => String(owner)));
    for (const job of jobs) job.resolve(applied.has(job.request.owner));
  }
  const found = new Map<string, RowState>();
  for (const [owner, remaining] of statesAt === false ? [] : results[statesAt]!) {
    found.set(String(owner), Number(remaining) < 0 ? 'expired' : 'alive');
  }
  for (const job of states) job.resolve(found.get(job.request) ?? 'gone');
  queries.forEach((job, index) => job.resolve(results[queriesAt + index]!));
  while (reader.depths.size > 0) {
    reader.read(results.at(-1)!);
    if (reader.depths.size > 0) results = await link.run([page()]);
  }
  for (const job of claims) job.resolve(reader.fronts.get(job.request.ticket.key)!);
  for (const job of looks) job.resolve(reader.fronts.get(job.request.key)!);
}

/** One statement serves all changes with the same action and lease. */
function groupChanges({ changes, claims }: Batch): Group[] {
  const groups = new Map<string, Group>();
  const join = (action: Action, lease: number, owner: string): Group => {
    const group = groups.get(action + lease) ?? { action, lease, owners: [], jobs: [] };
    groups.set(action + lease, group);
    group.owners.push(owner);
    return group;
  };
  for (const { request } of claims) {
    if (request.again) join('reclaim', request.ticket.ttl, request.ticket.owner);
  }
  for (const job of changes) {
    join(job.request.action, job.request.lease, job.request.owner).jobs.push(job);
  }
  return [...groups.values()].sort((a, b) => ACTIONS.indexOf(a.action) - ACTIONS.indexOf(b.action));
}

function depthsOf({ claims, looks }: Batch): Map<string, number> {
  const depths = new Map<string, number>();
  const ask = ({ key, limit }: Look): unknown =>
    depths.set(key, Math.max(limit, depths.get(key) ?? 0));
  for (const { request } of claims) ask(request.ticket);
  for (const { request } of looks) ask(request);
  return depths;
}
