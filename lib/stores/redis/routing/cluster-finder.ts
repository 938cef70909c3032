import type { Cluster, Redis, RedisOptions } from 'ioredis';
import { backOff } from '../../../timing/back-off.js';
import { SilenceTimer } from '../../../timing/silence-timer.js';
import { ignoreSocketErrors } from '../transport/errors.js';
import type { ClusterSource, ServerOptions } from '../config/source.js';

const RETRY_DELAY = { first: 20, longest: 250 };

/** Finds out which primary serves each slot, with a copy of the user's Cluster client. */
export class ClusterFinder {
  /** Why a slot may have no primary. */
  lastError = new Error('no primary serves the slot');
  /** The copy that last gave the slots, and one that is trying the configured nodes. */
  private client: Cluster | undefined;
  private newcomer: Cluster | undefined;
  private state: 'idle' | 'looking' | 'closed' = 'idle';
  private login: RedisOptions = {};
  private readonly awaitingNextLook: (() => void)[] = [];
  private failures = 0;
  private retry: NodeJS.Timeout | undefined;
  private loginTimer: SilenceTimer | undefined;

  constructor(
    private readonly source: ClusterSource,
    private readonly timeout: number,
    private readonly onFound: () => void,
  ) {
    this.refresh();
  }

  /** As `host:port`, or empty if none is known. */
  primaryOf(slot: number): string {
    return this.client?.slots[slot]?.[0] ?? '';
  }

  /** The settings of each primary that serves a slot, by its address. */
  primaries(): Map<string, ServerOptions> {
    const serving = new Set(this.client?.slots.map(([primary]) => primary));
    const found = new Map<string, ServerOptions>();
    for (const { options } of this.client?.nodes('master') ?? []) {
      const address = `${options.host}:${options.port}`;
      if (serving.has(address)) found.set(address, { ...options, login: this.source.login });
    }
    return found;
  }

  /** Asks the Cluster again, unless that is under way, and goes on until a node answers. */
  refresh(): void {
    if (this.state !== 'idle') return;
    this.state = 'looking';
    void this.look();
  }

  /** Resolves after a look that began after this call. It stays open if the finder is closed. */
  refreshed(): Promise<void> {
    const found = new Promise<void>((resolve) => this.awaitingNextLook.push(resolve));
    this.refresh();
    return found;
  }

  close(): void {
    this.state = 'closed';
    clearTimeout(this.retry);
    this.loginTimer?.stop();
    discard(this.client);
    discard(this.newcomer);
  }

  private async look(): Promise<void> {
    const awaiting = this.awaitingNextLook.length;
    try {
      this.login = await this.freshLogin();
    } catch (error) {
      this.noteError(error as Error);
      return this.lookAgain();
    }
    const isFound = (await this.askKnownNodes()) || (await this.askConfiguredNodes());
    if (!isFound) return this.lookAgain();
    if (this.state === 'closed') return;
    this.state = 'idle';
    this.failures = 0;
    this.onFound();
    for (const resolve of this.awaitingNextLook.splice(0, awaiting)) resolve();
    if (this.awaitingNextLook.length > 0) this.refresh();
  }

  private freshLogin(): Promise<RedisOptions> {
    return new Promise<RedisOptions>((resolve, reject) => {
      const giveUp = (): void => reject(new Error('the credentials function did not answer'));
      this.loginTimer = new SilenceTimer(this.timeout, giveUp).start();
      this.source.login().then(resolve, reject);
    }).finally(() => this.loginTimer?.stop());
  }

  private async askKnownNodes(): Promise<boolean> {
    const { client } = this;
    if (client?.status !== 'ready') return false;
    for (const { options } of client.nodes()) Object.assign(options, this.login);
    const error = await new Promise<Error | null | undefined>((done) =>
      client.refreshSlotsCache(done),
    );
    if (error) this.noteError(error);
    return !error;
  }

  /** This is the first look, or every known node has failed and may have moved. */
  private async askConfiguredNodes(): Promise<boolean> {
    if (this.state === 'closed') return false;
    // It never connects by itself, because each look needs a fresh login.
    const newcomer = (this.newcomer = this.source.duplicate({
      lazyConnect: true,
      enableReadyCheck: false,
      clusterRetryStrategy: null,
      slotsRefreshInterval: 0,
      slotsRefreshTimeout: this.timeout / 4,
    }));
    newcomer.on('+node', ({ options }: Redis) => Object.assign(options, this.login));
    newcomer.on('error', (error: Error) => this.noteError(error));
    const isFound = await newcomer.connect().then(
      () => true,
      () => false,
    );
    this.newcomer = undefined;
    discard(isFound ? this.client : newcomer);
    if (isFound) this.client = newcomer;
    return isFound;
  }

  private lookAgain(): void {
    if (this.state === 'closed') return;
    const delay = backOff(this.failures++, RETRY_DELAY.first, RETRY_DELAY.longest);
    this.retry = setTimeout(() => void this.look(), delay);
  }

  private noteError(error: Error & { lastNodeError?: Error }): void {
    this.lastError = error.lastNodeError ?? error;
  }
}

function discard(client: Cluster | undefined): void {
  client?.nodes().forEach(ignoreSocketErrors);
  client?.disconnect();
}
