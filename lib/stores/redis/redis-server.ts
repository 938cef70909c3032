import { createHash } from 'node:crypto';
import { Command, type Redis, type RedisOptions } from 'ioredis';
import { StoreRefusedError, type StoreContext } from '../../contract/index.js';
import { BATCH_SCRIPT } from './batch-script.js';
import { isForbidden, unlessForbidden } from './redis-errors.js';
import { RedisLink, type LinkListener } from './redis-link.js';
import { ReplicaWaits, type Shortfall } from './replica-waits.js';
import { ServerFacts } from './server-facts.js';

const SCRIPT_SHA = createHash('sha1').update(BATCH_SCRIPT).digest('hex');
const AS_TEXT = { replyEncoding: 'utf8' } as const;

/** One run of the batch script. */
export interface ScriptCall {
  /** Whether it may grant or renew, which counts only once replicas have it. */
  readonly needsReplicas: boolean;
  /** Everything after the script in `EVAL`. */
  arguments(restartedAt: number): string[];
  answered(reply: unknown[], unconfirmed?: Error): void;
  failed(error: Error): void;
}

export interface ServerSettings {
  readonly context: StoreContext;
  readonly replicas: number | undefined;
}

export interface ServerListener {
  restarted?(): void;
  idle?(): void;
  down?(): void;
}

/** One primary: runs the script there, and knows about its restarts and replicas. */
export class RedisServer implements LinkListener {
  private readonly link: RedisLink;
  private readonly facts = new ServerFacts();
  private waits!: ReplicaWaits;
  private scriptSent = false;
  private restartToRecord = false;
  private waitForbidden = false;
  private infoForbidden = false;

  constructor(
    options: RedisOptions,
    private readonly settings: ServerSettings,
    private readonly listener: ServerListener,
  ) {
    this.link = new RedisLink(() => options, settings.context.timeout, this);
  }

  run(call: ScriptCall): void {
    const { client } = this.link;
    if (client) return this.send(client, call);
    this.link.connected().then(
      (connected) => this.send(connected, call),
      (error: Error) => call.failed(error),
    );
  }

  /** Sends the calls of this tick in one write. */
  gatherWrites(): void {
    const stream = this.link.client?.stream;
    if (!stream || stream.writableCorked) return;
    stream.cork();
    process.nextTick(() => stream.uncork());
  }

  close(): void {
    this.link.close();
  }

  async greet(client: Redis): Promise<void> {
    this.scriptSent = this.infoForbidden = false;
    this.waits = new ReplicaWaits((needed) => this.waitFor(client, needed));
    if (this.facts.noteServer(await this.info(client, 'server'))) this.restartToRecord = true;
    this.facts.noteReplication(await this.info(client, 'replication'));
  }

  async heartbeat(client: Redis): Promise<void> {
    if (this.infoForbidden) await client.ping().catch(unlessForbidden);
    else this.facts.noteReplication(await this.info(client, 'replication'));
    this.listener.idle?.();
  }

  up(): void {
    if (this.restartToRecord) this.listener.restarted?.();
    this.restartToRecord = false;
    // Holders find out at once whether their locks are still there.
    this.settings.context.nudge();
  }

  down(): void {
    this.listener.down?.();
  }

  /** `EVAL` loads the script too, so `SCRIPT` is never needed. */
  private send(client: Redis, call: ScriptCall, withSource = !this.scriptSent): void {
    const command = new Command(withSource ? 'eval' : 'evalsha', [], AS_TEXT);
    // Not given to the constructor, whose flattening costs more than the rest of the command.
    command.args = [
      withSource ? BATCH_SCRIPT : SCRIPT_SHA,
      ...call.arguments(this.facts.restartedAt),
    ];
    this.scriptSent = true;
    const reply = client.sendCommand(command) as Promise<unknown[]>;
    const needed = this.settings.replicas ?? (this.waitForbidden ? 0 : this.facts.replicas);
    const confirmation = call.needsReplicas && needed > 0 && this.waits.confirm(needed);
    reply.then(
      (answers) => {
        this.link.heard();
        if (confirmation) void confirmation.then((shortfall) => call.answered(answers, shortfall));
        else call.answered(answers);
      },
      (error: Error) => {
        if (error.message.startsWith('NOSCRIPT')) return this.send(client, call, true);
        if (error.message.includes('READONLY')) this.link.drop(client, error);
        call.failed(error);
      },
    );
  }

  private waitFor(client: Redis, needed: number): Promise<Shortfall> {
    const { context, replicas: demanded } = this.settings;
    return client.wait(needed, Math.ceil(context.timeout / 4)).then(
      (count) =>
        count < needed
          ? new Error(`only ${count} of ${needed} replicas confirmed the write`)
          : undefined,
      (error: Error) => {
        if (!isForbidden(error)) return new Error(error.message);
        if (demanded)
          return new StoreRefusedError(`Redis refuses WAIT, which replicas: ${demanded} needs`);
        this.waitForbidden = true;
        context.warn(
          'Redis refuses WAIT, so replicas do not confirm locks and a failover can admit a second holder',
        );
        return undefined;
      },
    );
  }

  private async info(client: Redis, section: string): Promise<string> {
    const info = await client.info(section).catch(unlessForbidden);
    if (info !== undefined) return info;
    this.infoForbidden = true;
    this.settings.context.warn(
      'Redis refuses INFO, so restarts and replicas go unnoticed, and a restart or failover can admit a second holder',
    );
    return '';
  }
}
