import { AsyncResource } from 'node:async_hooks';
import type { Request, ScriptCall } from '../operations/request.js';
import { slotOf } from './hash-slot.js';
import type { KeyLayout } from './key-layout.js';

/** Fewer requests are not worth a write of their own, and more would hold Redis for too long. */
const WRITE_SIZE = { least: 32, most: 128 };
/** After this many flushes the size of writes is chosen again. */
const REVIEW_EVERY = 32;

/** The requests of one script call, which are all for one slot. */
export class Batch implements ScriptCall {
  readonly requests: Request[] = [];
  needsReplicas = false;
  /** The longest `ttl` of its requests, and of those that may start or extend a lease of ours. */
  longestTtl = 0;
  longestLease = 0;
  /** For a moving slot, where a script runs only if all the keys that it names exist. */
  omitsQueue = false;
  /** For a moving slot whose keys are on a node that does not serve it yet. */
  isAsking = false;
  /** The epoch that it was sent in. */
  epoch = '';
  sentAt = 0;
  token = 0;
  serverTime = 0;

  constructor(readonly slot: number) {}

  add(request: Request): this {
    const { operation, lease } = request;
    this.requests.push(request);
    if (operation.needsReplicas) this.needsReplicas = true;
    if (!lease) return this;
    this.longestTtl = Math.max(this.longestTtl, lease.ttl);
    if (request.own) this.longestLease = Math.max(this.longestLease, lease.ttl);
    return this;
  }

  fail(error: Error): void {
    for (const request of this.requests) request.fail(error);
  }
}

/** Sends a lone request at once, and gathers those that come while others are under way. */
export class Batcher {
  /** How many requests await their answers. Whoever writes them keeps this count. */
  inFlight = 0;
  /** What is sent may serve many callers and start timers, so it runs in no caller's context. */
  private readonly ownContext = new AsyncResource('RedisLockStore');
  /** The batches that wait for the flush. The first is found without a look-up. */
  private filling: Batch[] = [];
  private bySlot: Map<number, Batch> | undefined = undefined;
  private gathered = 0;
  private lastGroup: object | undefined = undefined;
  private writeSize = WRITE_SIZE.least;
  private mostInFlight = 0;
  private flushes = 0;

  constructor(
    private readonly layout: KeyLayout,
    private readonly send: (batches: Batch[]) => void,
  ) {}

  /** Requests keep their order. Those of one `group` that follow each other are sent together. */
  add<T>(request: Request<T>, group?: object): Request<T> {
    const { target, operation } = request;
    const slot = typeof target === 'number' ? target : (this.layout.onlySlot ?? slotOf(target));
    if (this.inFlight === 0 && this.gathered === 0 && operation.isEveryday && !group) {
      const batch = new Batch(slot).add(request as Request);
      this.ownContext.runInAsyncScope(this.send, undefined, [batch]);
      return request;
    }
    if (this.gathered >= this.writeSize && (!group || group !== this.lastGroup)) this.flush();
    this.batchFor(slot).add(request as Request);
    this.gathered++;
    this.lastGroup = group;
    return request;
  }

  addAgain(requests: readonly Request[]): void {
    for (const request of requests) this.add(request, request.lease?.group);
  }

  /** Sends what has been gathered. */
  readonly flush = (): void => {
    const batches = this.filling;
    if (batches.length === 0) return;
    this.filling = [];
    this.bySlot = this.lastGroup = undefined;
    this.gathered = 0;
    this.ownContext.runInAsyncScope(this.send, undefined, batches);
    this.reviewWriteSize();
  };

  private batchFor(slot: number): Batch {
    const first = this.filling[0];
    const found = first?.slot === slot ? first : this.bySlot?.get(slot);
    if (found) return found;
    const batch = new Batch(slot);
    this.filling.push(batch);
    if (first) (this.bySlot ??= new Map()).set(slot, batch);
    // When idle, latency matters most. When busy, other sockets' callers can join the batch.
    else if (this.inFlight === 0) process.nextTick(this.flush);
    else setImmediate(this.flush);
    return batch;
  }

  /** Redis works on one half of the load while this process prepares the other. */
  private reviewWriteSize(): void {
    this.mostInFlight = Math.max(this.mostInFlight, this.inFlight);
    if (++this.flushes % REVIEW_EVERY !== 0) return;
    const half = Math.ceil(this.mostInFlight / 2);
    this.writeSize = Math.min(Math.max(half, WRITE_SIZE.least), WRITE_SIZE.most);
    this.mostInFlight = 0;
  }
}
