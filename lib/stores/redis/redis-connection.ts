import type {
  Answer,
  Granted,
  KeyRecord,
  StoreConnection,
  StoreContext,
  Ticket,
  Waiting,
} from '../../contract/index.js';
import type { Operation, Terms } from './batch.js';
import { Batcher } from './batcher.js';
import { ClusterTopology } from './cluster-topology.js';
import * as operations from './operations.js';
import type { RedisTarget } from './redis-source.js';
import { singleServer, type Topology } from './topology.js';
import { WakeUps } from './wake-ups.js';

const POLL_INTERVAL = 25;
const SLOTS_LISTED_AT_ONCE = 128;

const terms = (about: string, ttl = 0): Terms => ({ ttl, holdAtLeast: 0, limit: 1, about });

/** One application's locks on one Redis deployment. */
export class RedisConnection implements StoreConnection {
  private readonly keyPrefix: string;
  private readonly topology: Topology;
  private readonly batcher: Batcher;
  private readonly wakeUps: WakeUps;
  private readonly claimAndQueue = this.adjusted(operations.CLAIM);
  private readonly claimOnce = this.adjusted(operations.TRY);

  constructor(
    target: RedisTarget,
    replicas: number | undefined,
    private readonly context: StoreContext,
  ) {
    this.keyPrefix = String(
      ('cluster' in target ? target.cluster : target).options.keyPrefix ?? '',
    );
    const prefix = this.keyPrefix + context.prefix;
    const visit = (slot = 0): unknown => this.batcher.batchFor(slot);
    this.topology =
      'cluster' in target
        ? new ClusterTopology(target.cluster, prefix, { context, replicas }, visit)
        : singleServer(target.options, { context, replicas }, { restarted: visit, idle: visit });
    this.batcher = new Batcher(this.topology, prefix);
    this.wakeUps = new WakeUps(
      () => this.topology.anyServer(),
      `${prefix}\0wake:${context.instanceId}`,
      context,
    );
  }

  claim(ticket: Ticket, queue: boolean): Answer<Granted | Waiting> {
    return this.run(queue ? this.claimAndQueue : this.claimOnce, ticket.key, ticket.owner, ticket);
  }

  renew(ticket: Ticket): Answer<number | false> {
    return this.run(operations.RENEW, ticket.key, ticket.owner, ticket);
  }

  /** Renews, and makes later grants exceed a token that was agreed on with other servers. */
  adoptToken({ key, owner, ttl }: Ticket, fencingToken: number): Answer<number | false> {
    return this.run(operations.SET_TOKEN, key, owner, terms(String(fencingToken), ttl));
  }

  release({ key, owner }: Ticket, keepFor: number): Answer<boolean> {
    return keepFor > 0
      ? this.run(operations.KEEP, key, owner, terms('', keepFor))
      : this.run(operations.RELEASE, key, owner);
  }

  async inspect(key: string): Promise<KeyRecord | null> {
    const found = await this.run(operations.INSPECT, key, '');
    if (!found) return this.inspect(key);
    return found.holders.length > 0 ? { key, ...found } : null;
  }

  async *list(keyPrefix: string): AsyncGenerator<KeyRecord[]> {
    for await (const keys of this.keys(keyPrefix)) {
      const records = await Promise.all(keys.map((key) => this.inspect(key)));
      yield records.filter((record) => record !== null);
    }
  }

  /** Each key that has a record, once, in pages. */
  async *keys(keyPrefix: string): AsyncGenerator<string[]> {
    // HSCAN may return a field twice.
    const seen = new Set<string>();
    const filter = terms(this.toRedisKey(keyPrefix));
    const scans = this.topology.slots().map((slot) => ({ slot, cursor: '0' }));
    while (scans.length > 0) {
      const pages = scans.splice(-SLOTS_LISTED_AT_ONCE).map(async ({ slot, cursor }) => {
        const [next, ...found] = await this.batcher.add(
          slot,
          operations.LIST,
          undefined,
          cursor,
          filter,
        );
        if (next !== '0') scans.push({ slot, cursor: next });
        return found.filter((key) => !/\0(?!0)/.test(key) && !seen.has(key) && seen.add(key));
      });
      yield (await Promise.all(pages))
        .flat()
        .map((key) => key.slice(this.keyPrefix.length).replaceAll('\x000', '\0'));
    }
  }

  async forceRelease(key: string, owner: string): Promise<boolean> {
    return this.run(operations.FORCE_RELEASE, key, owner);
  }

  async ping(): Promise<void> {
    await Promise.all(
      this.topology
        .probeSlots()
        .map((slot) => this.batcher.add(slot, operations.RELEASE, undefined, '')),
    );
  }

  async close(): Promise<void> {
    this.wakeUps.close();
    this.topology.close();
  }

  private run<T>(operation: Operation<T>, key: string, value: string, given?: Terms): Answer<T> {
    const redisKey = this.toRedisKey(key);
    return this.batcher.add(this.topology.slotOf(redisKey), operation, redisKey, value, given);
  }

  /** Helper keys have a NUL that no "0" follows, so no lock key can be one of them. */
  private toRedisKey(key: string): string {
    return this.keyPrefix + (key.includes('\0') ? key.replaceAll('\0', '\x000') : key);
  }

  /** Adds what only this side knows: what has been logged, and whether wake-ups arrive. */
  private adjusted(claim: Operation<Granted | Waiting>): Operation<Granted | Waiting> {
    return {
      ...claim,
      read: (reply, given, token) => {
        const answer = claim.read(reply, given, token);
        if (answer.held) return answer;
        if (answer.distrust) this.context.warn(answer.distrust);
        const mustPoll = !this.wakeUps.listening && !answer.distrust;
        return mustPoll ? { ...answer, retryIn: Math.min(answer.retryIn, POLL_INTERVAL) } : answer;
      },
    };
  }
}
