import type { Cluster, RedisOptions } from 'ioredis';
import { SLOT_COUNT, slotOf } from './hash-slot.js';
import { ignoreSocketErrors } from './redis-errors.js';
import { RedisServer, type ScriptCall, type ServerSettings } from './redis-server.js';
import type { Topology } from './topology.js';

const REROUTE_DELAY = 20;

/**
 * Redis Cluster. A copy of the user's client only finds the primaries: scripts go over our own
 * link to each, since a Cluster client would resend them and send `WAIT` elsewhere.
 */
export class ClusterTopology implements Topology {
  readonly slotOf = slotOf;
  private readonly finder: Cluster;
  private readonly servers = new Map<string, RedisServer>();
  private readonly tags: number[] = Array.from({ length: SLOT_COUNT }, () => -1);
  private nextTag = 0;
  private readonly onlySlot: number | undefined;
  private lastError = new Error('no primary serves the slot');
  private closed = false;

  constructor(
    cluster: Cluster,
    private readonly prefix: string,
    private readonly settings: ServerSettings,
    private readonly recordRestart: (slot: number) => void,
  ) {
    if (/^[^{]*\{\}/.test(prefix))
      throw new TypeError('On Redis Cluster the prefix cannot contain {}');
    this.onlySlot = /\{.*\}/.test(prefix) ? slotOf(prefix) : undefined;
    this.finder = cluster.duplicate([], {
      lazyConnect: false,
      enableReadyCheck: false,
      clusterRetryStrategy: () => 250,
      slotsRefreshTimeout: settings.context.timeout / 4,
    });
    this.finder.on('refresh', () => this.connectToPrimaries());
    this.finder.on('error', (error: Error & { lastNodeError?: Error }) => {
      this.lastError = error.lastNodeError ?? error;
    });
  }

  /** The smallest number that lands in the slot. The prefix counts, for it may have braces. */
  tagOf(slot: number): string {
    // A prefix with a hash tag keeps every key in one slot, which no number leaves.
    if (this.onlySlot !== undefined) return '{0}';
    for (; this.tags[slot] === -1; this.nextTag++) {
      const reached = slotOf(`${this.prefix}\0{${this.nextTag}}`);
      if (this.tags[reached] === -1) this.tags[reached] = this.nextTag;
    }
    return `{${this.tags[slot]}}`;
  }

  slots(): number[] {
    return this.onlySlot === undefined ? [...this.tags.keys()] : [this.onlySlot];
  }

  probeSlots(): number[] {
    return [...new Map(this.slots().map((slot) => [this.primaryOf(slot), slot])).values()];
  }

  run(
    slot: number,
    call: ScriptCall,
    giveUpAt = performance.now() + this.settings.context.timeout / 2,
  ): void {
    // Nothing ran in these cases. While a slot moves, neither node runs a script with several keys.
    const reroute = (error: Error): void => {
      if (this.closed || performance.now() > giveUpAt) return call.failed(error);
      this.refresh();
      setTimeout(() => this.run(slot, call, giveUpAt), REROUTE_DELAY);
    };
    const server = this.servers.get(this.primaryOf(slot));
    if (!server) return reroute(this.lastError);
    server.gatherWrites();
    server.run({
      needsReplicas: call.needsReplicas,
      arguments: (restartedAt) => call.arguments(restartedAt),
      answered: (reply, unconfirmed) => call.answered(reply, unconfirmed),
      failed: (error) =>
        /^(MOVED|ASK|TRYAGAIN)/.test(error.message)
          ? reroute(new Error(`slot ${slot} is moving`))
          : call.failed(error),
    });
  }

  anyServer(): RedisOptions | undefined {
    const primaries = this.finder.nodes('master');
    return primaries[Math.floor(Math.random() * primaries.length)]?.options;
  }

  close(): void {
    this.closed = true;
    this.finder.nodes().forEach(ignoreSocketErrors);
    this.finder.disconnect();
    for (const server of this.servers.values()) server.close();
  }

  private primaryOf(slot: number): string {
    return this.finder.slots[slot]?.[0] ?? '';
  }

  private refresh(): void {
    if (this.finder.status === 'ready') this.finder.refreshSlotsCache();
  }

  private connectToPrimaries(): void {
    if (this.closed) return;
    const serving = new Set(this.finder.slots.map(([primary]) => primary));
    for (const [address, server] of this.servers) {
      if (serving.has(address)) continue;
      server.close();
      this.servers.delete(address);
    }
    for (const { options } of this.finder.nodes('master')) {
      const address = `${options.host}:${options.port}`;
      if (this.servers.has(address) || !serving.has(address)) continue;
      const restarted = (): void => {
        for (const slot of this.slots())
          if (this.primaryOf(slot) === address) this.recordRestart(slot);
      };
      this.servers.set(
        address,
        new RedisServer(options, this.settings, { restarted, down: () => this.refresh() }),
      );
    }
  }
}
