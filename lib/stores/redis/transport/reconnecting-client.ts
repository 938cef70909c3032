import { setMaxListeners } from 'node:events';
import { Redis } from 'ioredis';
import { StoreRefusedError } from '../../../contract/index.js';
import { backOff } from '../../../timing/back-off.js';
import { deferred, type Deferred } from '../../../timing/deferred.js';
import { SilenceTimer } from '../../../timing/silence-timer.js';
import type { ServerOptions } from '../config/source.js';
import { toStoreError } from './errors.js';
import { createClient, discard, hangsUpOnInfo, logIn } from './one-client.js';

const HEARTBEAT = 500;
/** Some hosts bill each command, so an idle connection leaves the watching to TCP's keep-alive. */
const IDLE_HEARTBEAT = 180_000;
/** The longest is a third of the shortest roll call, so that every holder can answer in time. */
const RECONNECT_DELAY = { first: 5, longest: 150 };
/** While the server keeps hanging up, one attempt in so many is followed by a look at why. */
const DIAGNOSE_EVERY = 16;
const HANG_UP = /ECONNRESET|EPIPE|closed the connection|Connection is closed/;
const HANGS_UP_ON_INFO =
  'the server hangs up on INFO, as twemproxy does; connect to Redis itself, with no such proxy';

export interface LinkListener {
  /** Prepares a new connection. If it rejects, the connection is dropped. */
  greet(client: Redis): Promise<void>;
  /** Sends something that must be answered in time. */
  heartbeat(client: Redis): Promise<unknown>;
  /** Whether silence must be noticed quickly. */
  isBusy(): boolean;
  up(): void;
  /** The connection has ended, or an attempt to connect has failed. */
  down(error: Error): void;
}

/**
 * Keeps one connection alive. Each ioredis client serves for a single socket, so nothing is ever
 * resent, and a `WAIT` cannot reach another connection than the write before it.
 */
export class ReconnectingClient {
  /** Set while the connection is usable. */
  client: Redis | undefined;
  /** Whether the next heartbeat is minutes away. */
  isIdle = false;
  /** Runs while an answer is due. Tell it of any other, for a backlog is slow and not silent. */
  silence: SilenceTimer | undefined;
  private attempt: Redis | undefined;
  private timer: NodeJS.Timeout | undefined;
  private failures = 0;
  private readonly closing = new AbortController();
  /** Why the server hangs up, if that is known. */
  private refusal: StoreRefusedError | undefined;
  private nextOutcome: Deferred<Redis> | undefined;

  constructor(
    private readonly options: () => ServerOptions | undefined,
    private readonly timeout: number,
    private readonly listener: LinkListener,
  ) {
    // A large Cluster has more primaries to ask at once than Node expects listeners.
    setMaxListeners(0, this.closed);
    this.timer = setTimeout(() => this.connect(), 0);
  }

  get closed(): AbortSignal {
    return this.closing.signal;
  }

  /** The usable connection, or the outcome of the attempt that is under way or due. */
  connected(): Promise<Redis> {
    if (this.client) return Promise.resolve(this.client);
    if (this.closed.aborted) return Promise.reject(new Error('the connection has been closed'));
    return (this.nextOutcome ??= deferred()).promise;
  }

  /** The connection is in use, so its silence must be noticed soon. */
  wake(): void {
    if (!this.isIdle || !this.client) return;
    clearTimeout(this.timer);
    this.scheduleHeartbeat(this.client, false);
  }

  drop(client: Redis | undefined, error: Error): void {
    if (client !== this.attempt) return;
    this.isIdle = false;
    this.client = this.attempt = undefined;
    clearTimeout(this.timer);
    this.silence?.stop();
    if (client) discard(client);
    this.announce(toStoreError(error));
    if (this.closed.aborted) return;
    const longest = error === this.refusal ? this.timeout / 2 : RECONNECT_DELAY.longest;
    const delay = backOff(this.failures++, RECONNECT_DELAY.first, longest);
    this.timer = setTimeout(() => this.connect(), delay);
    this.listener.down(error);
  }

  close(): void {
    this.closing.abort();
    this.drop(this.attempt, new Error('the connection has been closed'));
  }

  private connect(): void {
    const options = this.options();
    if (!options) return this.drop(undefined, new Error('no server is known yet'));
    const client = (this.attempt = createClient(
      { ...options, failoverDetector: true },
      this.timeout,
    ));
    const fail = (error: Error): void => this.drop(client, this.explain(client, options, error));
    client.on('error', fail).on('end', () => fail(new Error('Redis closed the connection')));
    this.expectAnswer(client, this.timeout * (1 + (options.sentinels?.length ?? 0)));
    logIn(client, options, () => client === this.attempt)
      .then(() => this.listener.greet(client))
      .then(() => {
        if (client !== this.attempt) return;
        this.client = client;
        this.failures = 0;
        this.refusal = undefined;
        this.scheduleHeartbeat(client, false);
        this.announce(client);
        this.listener.up();
      }, fail);
  }

  /** A proxy with no Redis behind it hangs up too, and then reconnecting must stay quick. */
  private explain(client: Redis, options: ServerOptions, error: Error): Error {
    if (client !== this.attempt || client === this.client || !HANG_UP.test(error.message))
      return error;
    if (this.failures % DIAGNOSE_EVERY === 1) {
      void hangsUpOnInfo(options, this.timeout, this.closed).then((isSo) => {
        this.refusal = isSo && !this.client ? new StoreRefusedError(HANGS_UP_ON_INFO) : undefined;
      });
    }
    return this.refusal ?? error;
  }

  private scheduleHeartbeat(client: Redis, isIdle: boolean): void {
    if (client !== this.attempt) return;
    this.silence?.stop();
    this.silence = undefined;
    this.isIdle = isIdle;
    this.timer = setTimeout(
      () => {
        this.isIdle = false;
        // Judged before the beat, so that the last one of a busy time already finds the instance idle.
        const staysIdle = !this.listener.isBusy();
        this.expectAnswer(client, this.timeout);
        this.listener.heartbeat(client).then(
          () => this.scheduleHeartbeat(client, staysIdle && !this.listener.isBusy()),
          (error: Error) => this.drop(client, error),
        );
      },
      isIdle ? IDLE_HEARTBEAT : HEARTBEAT,
    );
  }

  private expectAnswer(client: Redis, within: number): void {
    const giveUp = (): void => this.drop(client, new Error(`no answer within ${within} ms`));
    this.silence = new SilenceTimer(within, giveUp).start();
  }

  private announce(outcome: Redis | Error): void {
    if (outcome instanceof Redis) this.nextOutcome?.resolve(outcome);
    else this.nextOutcome?.reject(outcome);
    this.nextOutcome = undefined;
  }
}
