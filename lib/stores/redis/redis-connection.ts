import { TOKENS_PER_GRANT } from '../../contract/index.js';
import type {
  Answer,
  Granted,
  KeyRecord,
  Safeguard,
  StoreConnection,
  StoreContext,
  Ticket,
  Waiting,
} from '../../contract/index.js';
import type { RedisTarget } from './config/source.js';
import type { Instance } from './instance.js';
import { Leftovers } from './operations/leftovers.js';
import { OperatorOperations } from './operations/operator-operations.js';
import { OwnTickets } from './operations/own-tickets.js';
import { Request, type Operation } from './operations/request.js';
import { findSafeguards } from './operations/safeguards.js';
import {
  ADOPT_TOKEN,
  claimOperation,
  detachOperation,
  keepOperation,
  releaseOperation,
  RENEW,
  resumeOperation,
  type ClaimOperation,
} from './operations/ticket-operations.js';
import { Activity } from './primary/recovery/activity.js';
import { KeptHolds } from './primary/recovery/kept-holds.js';
import { ClusterRouter } from './routing/cluster-router.js';
import { oneServer, type Router } from './routing/router.js';
import { Batcher } from './scripts/batcher.js';
import { KeyLayout } from './scripts/key-layout.js';
import { Subscriber } from './transport/subscriber.js';

/** One application's locks on one Redis deployment. It turns each call into a request. */
export class RedisConnection implements StoreConnection {
  private readonly instance: Instance;
  private readonly router: Router;
  private readonly subscriber: Subscriber;
  private readonly leftovers: Leftovers;
  private readonly operators: OperatorOperations;
  private readonly claims: Record<'queue' | 'once' | 'together', ClaimOperation>;
  private readonly releases: Record<'now' | 'later', Operation<boolean>>;

  constructor(target: RedisTarget, demandedReplicas: number | undefined, context: StoreContext) {
    const { keyPrefix } = ('cluster' in target ? target.cluster : target).options;
    const database = 'cluster' in target ? 0 : Number(target.options.db ?? 0);
    const layout = new KeyLayout(String(keyPrefix ?? ''), context.prefix, database);
    const tickets = new OwnTickets(layout, context.instanceId);
    const kept = new KeptHolds(context, tickets);
    const instance = (this.instance = {
      context,
      layout,
      demandedReplicas,
      tickets,
      kept,
      activity: new Activity(tickets, kept),
      batcher: new Batcher(layout, (batches) => this.router.send(batches)),
      tokens: { greatest: 0, floor: 0, clockOffset: -Infinity },
      pubSub: { isListening: false, cannotSubscribe: false, cannotPublish: false },
    });
    const subscriber = (this.subscriber = new Subscriber(instance, () => this.router));
    this.router =
      'cluster' in target
        ? new ClusterRouter(instance, target.cluster, subscriber)
        : oneServer(instance, target.options, subscriber);
    this.operators = new OperatorOperations(instance, this.router);
    this.leftovers = new Leftovers(instance.batcher);
    this.releases = { now: releaseOperation(kept), later: keepOperation(kept, this.leftovers) };
    this.claims = {
      queue: claimOperation('claim', instance),
      once: claimOperation('try', instance),
      together: claimOperation('tryTogether', instance),
    };
  }

  claim(ticket: Ticket, queue: boolean): Answer<Granted | Waiting> {
    const { tickets, batcher } = this.instance;
    const operation = this.claims[queue ? 'queue' : ticket.group ? 'together' : 'once'];
    const own = tickets.track(ticket);
    const request = new Request(operation, own.key, own.owner, ticket, undefined, own);
    return batcher.add(request, ticket.group);
  }

  /** With `token`, the hold's fencing token becomes that one, and later grants exceed it. */
  renew(ticket: Ticket, token?: number): Answer<number | false> {
    const { tickets, batcher } = this.instance;
    const own = tickets.recordOf(ticket);
    if (own.state === 'lost') {
      own.leave();
      return Promise.resolve(false);
    }
    const terms = token ? { ttl: String(ticket.ttl), token: String(token) } : undefined;
    const operation = terms ? ADOPT_TOKEN : RENEW;
    return batcher.add(new Request(operation, own.key, own.owner, ticket, terms, own));
  }

  release(ticket: Ticket, keepFor: number): Answer<boolean> {
    const { tickets, batcher } = this.instance;
    const own = tickets.recordOf(ticket);
    const terms = keepFor > 0 ? { ttl: String(keepFor) } : undefined;
    if (!terms) own.isLeaving = true;
    const operation = terms ? this.releases.later : this.releases.now;
    const request = new Request(operation, own.key, own.owner, undefined, terms, own);
    return batcher.add(request, ticket.group);
  }

  detach(ticket: Ticket, keeper: string, keepFor: number): Answer<boolean> {
    const { tickets, kept, batcher } = this.instance;
    const from = tickets.recordOf(ticket);
    // An earlier attempt may have landed, which a recovery takes for the loss of the old ticket.
    if (from.state === 'lost' && !tickets.find(keeper)) return Promise.resolve(false);
    const own = tickets.trackKeeper(ticket, keeper);
    own.noteTakingOver(performance.now() + keepFor);
    const terms = { from: ticket.owner, ttl: String(keepFor), about: ticket.about };
    const operation = detachOperation(kept, from, keepFor);
    return batcher.add(new Request(operation, own.key, keeper, ticket, terms, own));
  }

  resume(keeper: string, ticket: Ticket): Answer<number | false> {
    const { tickets, kept, batcher } = this.instance;
    const own = tickets.track(ticket);
    own.noteTakingOver(performance.now() + ticket.ttl);
    const terms = { from: keeper, ttl: String(ticket.ttl), about: ticket.about };
    // Only once the resume has counted: until then, the detacher's copy may be the only one left.
    const operation = resumeOperation((left) => kept.end(own.key, keeper, left));
    return batcher.add(new Request(operation, own.key, own.owner, ticket, terms, own));
  }

  /** For Redlock: the next grant gets this token, unless the server has to give a greater one. */
  proposeToken(fencingToken: number): void {
    const { tokens } = this.instance;
    tokens.floor = Math.max(tokens.floor, fencingToken - TOKENS_PER_GRANT);
  }

  /** For Redlock: the server's clock in microseconds, or `-Infinity` until a reply has shown it. */
  serverTime(now: number): number {
    return Math.floor(this.instance.tokens.clockOffset + now * 1000);
  }

  inspect(key: string): Promise<KeyRecord | null> {
    return this.operators.inspect(key);
  }

  list(keyPrefix: string): AsyncGenerator<KeyRecord[]> {
    return this.operators.list(keyPrefix);
  }

  forceRelease(key: string, owner: string): Promise<boolean> {
    return this.operators.forceRelease(key, owner);
  }

  ping(): Promise<void> {
    return this.operators.ping();
  }

  async safeguards(): Promise<Safeguard[]> {
    await Promise.all([this.operators.reach(), this.subscriber.link.connected()]);
    // Only a write shows which replicas confirm. If it fails, the findings say why.
    await this.ping().catch(() => {});
    const sessions = this.router.primaries().map(({ session }) => session);
    return findSafeguards(this.instance, sessions);
  }

  async close(): Promise<void> {
    this.leftovers.close();
    await Promise.all(this.router.primaries().map(({ gate }) => gate.signOff()));
    this.router.close();
    this.subscriber.link.close();
  }
}
