import { TicketBusyError, type Ticket } from '../../contract/index.js';
import type { Job } from '../common/batch-queue.js';
import { WAITER_LEASE } from '../common/waiter-lease.js';
import type { Result, Row, Statement } from './database.js';
import type { Entry } from './entries.js';
import { FrontReader, type Front } from './queues.js';
import type { Script } from './script.js';
import { ACTIONS, type Edit, type Statements, type Transfer } from './statements.js';

/** A change to one ticket's row. Its answer is whether it was applied. */
export interface Change extends Edit {
  readonly owner: string;
  /** The key whose waiters must hear of it. */
  readonly wakes?: string;
}

/** A question about a queue's front, for tickets whose limit is at most `limit`. */
export interface Look {
  readonly key: string;
  readonly limit: number;
}

/** What has become of a ticket's row. */
type RowState = 'alive' | 'expired' | 'gone';

/** Any other statement. It gives none if the server has no such thing. */
type Query = (sql: Statements) => Statement | undefined;

/** The kinds of job, each with its request and its answer. */
export interface Jobs {
  change: Job<Change, boolean>;
  claim: Job<Entry, Front>;
  transfer: Job<Transfer, Front>;
  look: Job<Look, Front>;
  state: Job<string, RowState>;
  query: Job<Query, Row[]>;
}

export type Kind = keyof Jobs;
export type KindOfJob = { [OneKind in Kind]: Jobs[OneKind] & { readonly kind: OneKind } }[Kind];

/** Adds the statements of one round trip to a script. It is called again for each attempt. */
export type Compose = (script: Script, sql: Statements) => void;

/** What is sent together. */
type Batch = { readonly [OneKind in Kind]: Jobs[OneKind][] };

/** How many of each kind one batch takes. A transfer or a query is a statement of its own. */
const MOST_IN_BATCH: Record<Kind, number> = {
  change: 500,
  claim: 500,
  look: 500,
  state: 500,
  transfer: 100,
  query: 20,
};

/** The changes that one statement serves: those with the same edit. */
interface Group extends Edit {
  readonly owners: Set<string>;
  readonly jobs: Jobs['change'][];
}

/** Jobs of one kind keep their order: once one must stay behind, so must all that follow it. */
export function takeBatch(waiting: KindOfJob[]): KindOfJob[] {
  const room = { ...MOST_IN_BATCH };
  const sorts = new Map<string, number>();
  // The claims for one key either all queue, or all try with the same limit.
  const fits = ({ ticket: { key, limit }, queue }: Entry): boolean => {
    const sort = queue ? 0 : limit;
    if (!sorts.has(key)) sorts.set(key, sort);
    return sorts.get(key) === sort;
  };
  const batch: KindOfJob[] = [];
  for (const job of waiting.splice(0)) {
    if (job.kind === 'claim' && room.claim > 0 && !fits(job.request)) room.claim = 0;
    if (room[job.kind]-- > 0) batch.push(job);
    else waiting.push(job);
  }
  return batch;
}

/**
 * Writes, commits and then reads, all in one round trip. The server never waits for this process
 * while it holds a row lock, so a process that is frozen or cut off blocks nobody.
 */
export async function runBatch(
  jobs: readonly KindOfJob[],
  run: (compose: Compose) => Promise<void>,
): Promise<void> {
  const batch: Batch = { change: [], claim: [], transfer: [], look: [], state: [], query: [] };
  for (const job of jobs) (batch[job.kind] as KindOfJob[]).push(job);
  const entries = firstClaimOfEachTicket(batch);
  const reader = new FrontReader(depthsOf(batch));
  const addPage: Compose = (script, sql) => {
    if (reader.depths.size === 0) return;
    script.read(sql.queues([...reader.depths.keys()], reader.pageSize), (rows) =>
      reader.read(rows),
    );
  };
  await run((script, sql) => {
    const hopeful = sql.canReport ? loneFirstClaim(batch) : undefined;
    addChanges(batch, entries, script, sql);
    if (entries.length > 0) {
      script.write([sql.enter(entries, hopeful !== undefined)], ([result]) => {
        if (hopeful && result!.count === 1 && result!.reported) {
          reader.grant(hopeful, result!.reported);
        }
      });
    }
    addReads(batch, script, sql);
    if (!hopeful) addPage(script, sql);
  });
  while (reader.depths.size > 0) await run(addPage);

  for (const job of batch.claim) job.resolve(reader.fronts.get(job.request.ticket.key)!);
  for (const job of batch.transfer) job.resolve(reader.fronts.get(job.request.key)!);
  for (const job of batch.look) job.resolve(reader.fronts.get(job.request.key)!);
}

/**
 * The ticket of a batch that asks for one mutex for the first time, and for nothing else. Its key
 * is nearly always free, so its queue is read only if the INSERT reports otherwise.
 */
function loneFirstClaim({ claim, change, transfer, look }: Batch): Ticket | undefined {
  if (claim.length !== 1 || change.length + transfer.length + look.length > 0) return undefined;
  const { ticket, again, isBehind } = claim[0]!.request;
  // A copy, because its `about` may change before the answer comes.
  return ticket.limit === 1 && !again && !isBehind ? { ...ticket } : undefined;
}

function addChanges(batch: Batch, entries: Entry[], script: Script, sql: Statements): void {
  const transfers = batch.transfer.map(({ request }) => request);
  // Transfers take the counter row too. Of several at once, the losers then see who has won.
  const keys = [...entries.map(({ ticket }) => ticket.key), ...transfers.map(({ key }) => key)];
  if (keys.length > 0) script.write([sql.reserve(keys)]);
  for (const transfer of transfers) script.write(sql.transfer(transfer));
  for (const group of groupChanges(batch)) {
    script.write(sql.change(group, [...group.owners]), (results) => {
      const changed = changedOwners(group, results);
      // MySQL selects and then writes. A guard that ends in between lets one more row be written.
      const isExact = results.at(-1)!.count === changed.size;
      for (const job of group.jobs) {
        const isChanged = changed.has(job.request.owner);
        if (isChanged || isExact) job.resolve(isChanged);
        else job.reject(new TicketBusyError("a guarded transaction had the lock's row"));
      }
    });
  }
}

function addReads(batch: Batch, script: Script, sql: Statements): void {
  // After the commit, so that a waiter who arrives meanwhile is either woken or sees the change.
  const woken = new Set(batch.change.flatMap(({ request }) => request.wakes ?? []));
  for (const { request } of batch.transfer) woken.add(request.key);
  if (woken.size > 0) script.read(sql.wake([...woken]));

  if (batch.state.length > 0) {
    script.read(sql.leases(batch.state.map(({ request }) => request)), (rows) => {
      const states = new Map<string, RowState>();
      for (const [owner, remaining] of rows) {
        states.set(String(owner), Number(remaining) < 0 ? 'expired' : 'alive');
      }
      for (const job of batch.state) job.resolve(states.get(job.request) ?? 'gone');
    });
  }
  for (const job of batch.query) script.read(job.request(sql), (rows) => job.resolve(rows));
}

function firstClaimOfEachTicket(batch: Batch): Entry[] {
  const entries = new Map<string, Entry>();
  for (const { request } of batch.claim) {
    if (!entries.has(request.ticket.owner)) entries.set(request.ticket.owner, request);
  }
  return [...entries.values()];
}

function groupChanges(batch: Batch): Group[] {
  const groups = new Map<string, Group>();
  const join = ({ action, lease, about, owner }: Change): Group => {
    const name = `${action} ${lease} ${about}`;
    const group = groups.get(name) ?? { action, lease, about, owners: new Set(), jobs: [] };
    groups.set(name, group);
    group.owners.add(owner);
    return group;
  };
  for (const { request } of batch.claim) {
    const { owner, ttl } = request.ticket;
    const lease = request.isAdmitted ? ttl : Math.min(ttl, WAITER_LEASE);
    if (request.again) join({ action: 'reclaim', owner, lease });
  }
  for (const job of batch.change) join(job.request).jobs.push(job);
  return [...groups.values()].sort((a, b) => ACTIONS.indexOf(a.action) - ACTIONS.indexOf(b.action));
}

function changedOwners({ owners }: Group, results: Result[]): Set<string> {
  if (owners.size === 1) return results.at(-1)!.count > 0 ? owners : new Set();
  return new Set(results.flatMap(({ rows }) => rows.map(([owner]) => String(owner))));
}

function depthsOf(batch: Batch): Map<string, number> {
  const depths = new Map<string, number>();
  const ask = ({ key, limit }: Look): unknown =>
    depths.set(key, Math.max(limit, depths.get(key) ?? 0));
  for (const { request } of batch.claim) ask(request.ticket);
  for (const { request } of batch.transfer) ask({ key: request.key, limit: 1 });
  for (const { request } of batch.look) ask(request);
  return depths;
}
