import type { Redis } from 'ioredis';
import type { ServerOptions } from '../config/source.js';
import { PUB_SUB_REFUSED, type Instance } from '../instance.js';
import { ScriptCalls } from '../scripts/script-calls.js';
import { unlessForbidden } from '../transport/errors.js';
import { askOnce } from '../transport/one-client.js';
import { ReconnectingClient, type LinkListener } from '../transport/reconnecting-client.js';
import type { Subscriber } from '../transport/subscriber.js';
import { runRosterScript } from './recovery/roster-script.js';
import type { RosterReply, RosterRequest } from './recovery/roster.js';
import type { Authority } from './replicas/authority.js';
import { ReplicaWatch } from './replicas/replica-watch.js';
import { readProcess, readReplicas, type ServerProcess } from './server-info.js';

export interface SessionSettings {
  readonly options: ServerOptions;
  readonly authority: Authority;
  /** It wakes with this session, and follows it to another server. */
  readonly subscriber: Subscriber;
  /** Runs on each new connection, before it is used. */
  prepare?(client: Redis): Promise<void>;
}

export interface SessionListener {
  connected(): void;
  down(error: Error): void;
  heartbeat(): void;
  /** A replica has stopped confirming. */
  replicaMissed(): void;
}

/** All talk with the server at one primary's address. It knows its process and its replicas. */
export class Session implements LinkListener {
  readonly name: string;
  readonly link: ReconnectingClient;
  readonly scripts: ScriptCalls;
  /** Whether `confirm` may have anything to ask. */
  mustConfirm = true;
  replicas: ReplicaWatch;
  process: ServerProcess = { runId: '', startedAt: undefined };
  /** What `INFO` gives away. */
  info: 'all' | 'no replicas' | 'refused' = 'all';
  /** The home slot whose roster this connection has checked against the server's process. */
  private checkedHome: number | undefined;
  /** While an idle connection finds out what has changed. */
  private waking: Promise<Error | undefined> | undefined;

  constructor(
    private readonly instance: Instance,
    private readonly settings: SessionSettings,
    private readonly listener: SessionListener,
  ) {
    const { sentinels, name, path, host = 'localhost', port = 6379 } = settings.options;
    this.name = sentinels ? `Sentinel group ${name}` : path || `${host}:${port}`;
    this.replicas = this.watchReplicas();
    this.link = new ReconnectingClient(() => settings.options, instance.context.timeout, this);
    this.scripts = new ScriptCalls(instance, this.link);
  }

  /** What is sent until the returned function is called goes out in one write. */
  beginWrite(): () => void {
    const { client } = this.link;
    client?.stream.cork();
    if (client && this.link.isIdle) this.wake(client);
    return () => client?.stream.uncork();
  }

  /** The epoch after what has been sent, or empty if there is none. It never rejects. */
  async readEpoch(home: number): Promise<string | Error> {
    const { records } = this.instance.layout.helperKeys(home);
    try {
      return (await this.client().hget(records, '\0rollCall')) ?? '';
    } catch (error) {
      return error as Error;
    }
  }

  /** Resolves with why what has been sent does not count, if it does not. It never rejects. */
  async confirm(): Promise<Error | undefined> {
    const { replicas, waking } = this;
    const { needed } = replicas;
    const [shortfall, failure] = await Promise.all([replicas.confirm(needed), waking]);
    if (shortfall || failure) return shortfall ?? failure;
    // A replica that came while the connection was idle counts too.
    const hasNews = replicas.needed > needed || (needed === 0 && replicas.mustConfirm);
    return waking && hasNews ? replicas.confirm(replicas.needed) : undefined;
  }

  noteError(error: Error): void {
    if (error.message.startsWith('NOSCRIPT')) this.scripts.loaded.clear();
    if (error.message.includes('READONLY')) this.link.drop(this.link.client, error);
  }

  async exchange(home: number, request: RosterRequest): Promise<RosterReply> {
    const { layout, pubSub, context } = this.instance;
    const client = this.client();
    if (this.link.isIdle && this.isBusy()) this.wake(client);
    const isFirst = home !== this.checkedHome;
    const check = request.check && { ...request.check, ...this.process, isFirst };
    const reply = await runRosterScript(client, layout, home, { ...request, check }).catch(
      (error: Error) => {
        this.noteError(error);
        throw error;
      },
    );
    this.link.silence?.heard();
    if (check && client === this.link.client) this.checkedHome = home;
    pubSub.cannotPublish = reply.cannotPublish ?? pubSub.cannotPublish;
    if (reply.cannotPublish) context.warn(PUB_SUB_REFUSED);
    return reply;
  }

  close(): void {
    this.link.close();
    this.replicas.stop();
  }

  isBusy(): boolean {
    return this.instance.activity.lease > 0;
  }

  async greet(client: Redis): Promise<void> {
    this.scripts.loaded.clear();
    this.checkedHome = undefined;
    this.info = 'all';
    const [server, replication] = await Promise.all([
      this.readInfo(client, 'server'),
      this.readInfo(client, 'replication'),
      this.settings.prepare?.(client),
    ]);
    const process = readProcess(server);
    if (process.runId !== this.process.runId) {
      this.replicas.stop();
      this.replicas = this.watchReplicas();
    }
    this.process = process;
    this.replicas.connected(client);
    this.noteReplication(replication);
  }

  async heartbeat(client: Redis): Promise<void> {
    await this.lookAround(client);
    await this.replicas.review();
    this.listener.heartbeat();
  }

  up(): void {
    this.listener.connected();
  }

  down(error: Error): void {
    this.listener.down(error);
  }

  private client(): Redis {
    if (!this.link.client) throw new Error('Redis closed the connection');
    return this.link.client;
  }

  /** What has changed meanwhile is asked in the same write as the request, which waits for it. */
  private wake(client: Redis): void {
    this.link.wake();
    this.settings.subscriber.link.wake();
    this.mustConfirm = true;
    const waking = this.lookAround(client)
      .catch((error: Error) => {
        this.link.drop(client, error);
        return new Error(error.message);
      })
      .finally(() => {
        if (this.waking === waking) this.waking = undefined;
      });
    this.waking = waking;
  }

  private async lookAround(client: Redis): Promise<undefined> {
    if (this.info === 'refused') await client.ping().catch(unlessForbidden);
    this.noteReplication(this.info === 'refused' ? '' : await this.readInfo(client, 'replication'));
  }

  private noteReplication(info: string): void {
    const { replicas } = this;
    const listed = readReplicas(info);
    if (listed) replicas.noteListed(listed);
    this.mustConfirm = replicas.mustConfirm;
    if (listed || this.info === 'refused') return;
    this.info = 'no replicas';
    if (this.instance.demandedReplicas !== undefined) return;
    this.instance.context.warn(
      'Redis does not list its replicas in INFO, so they do not confirm locks, and a failover that the service hides can admit a second holder',
    );
  }

  private async readInfo(client: Redis, section: string): Promise<string> {
    const info = await client.info(section).catch(unlessForbidden);
    if (info !== undefined) return info;
    this.info = 'refused';
    this.instance.context.warn(
      'Redis refuses INFO, so replicas do not confirm locks, and a failover or a restart from saved data can admit a second holder',
    );
    return '';
  }

  private watchReplicas(): ReplicaWatch {
    return new ReplicaWatch({
      context: this.instance.context,
      demanded: this.instance.demandedReplicas,
      serverName: () => this.name,
      askAuthority: async () => {
        const { runId } = this.process;
        const verdict = await this.settings.authority(runId, (options, ask) =>
          askOnce(options, this.instance.context.timeout, ask, this.link.closed),
        );
        return runId === this.process.runId ? verdict : 'unknown';
      },
      replicaMissed: () => this.listener.replicaMissed(),
      replaced: () => {
        this.link.drop(this.link.client, new Error('another server has become the primary'));
        this.settings.subscriber.reconnect();
      },
    });
  }
}
