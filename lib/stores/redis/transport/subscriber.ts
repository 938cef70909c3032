import type { Redis } from 'ioredis';
import type { ServerOptions } from '../config/source.js';
import { PUB_SUB_REFUSED, type Instance } from '../instance.js';
import { readNews } from '../primary/recovery/news.js';
import type { RosterNews } from '../primary/recovery/roster.js';
import { unlessForbidden } from './errors.js';
import { ReconnectingClient, type LinkListener } from './reconnecting-client.js';

/** The primaries, as far as their messages are concerned. */
export interface Publishers {
  /** A server that hears what scripts publish. */
  anyServer(): ServerOptions | undefined;
  hear(news: RosterNews): void;
  primaries(): readonly { readonly recovery: { read(): void } }[];
}

/** Listens for the owners that scripts want nudged, and for news of the roster. */
export class Subscriber implements LinkListener {
  readonly link: ReconnectingClient;

  constructor(
    private readonly instance: Instance,
    private readonly publishers: () => Publishers,
  ) {
    const { timeout } = instance.context;
    this.link = new ReconnectingClient(() => publishers().anyServer(), timeout, this);
  }

  /** The connection may lead to a server that is no longer the primary. */
  reconnect(): void {
    this.link.drop(this.link.client, new Error('another server has become the primary'));
  }

  isBusy(): boolean {
    return this.instance.activity.lease > 0;
  }

  async greet(client: Redis): Promise<void> {
    const { context, layout, pubSub } = this.instance;
    const ownChannel = `${layout.prefix}\0wake:${context.instanceId}`;
    client.on('message', (channel: string, message: string) => {
      if (channel === ownChannel) context.nudge(message);
      else this.hear(message);
    });
    const subscribed = await client
      .subscribe(ownChannel, layout.rosterChannel)
      .catch(unlessForbidden);
    pubSub.isListening = subscribed !== undefined;
    pubSub.cannotSubscribe = !pubSub.isListening;
    if (pubSub.cannotSubscribe) context.warn(PUB_SUB_REFUSED);
  }

  heartbeat(client: Redis): Promise<unknown> {
    return client.ping().catch(unlessForbidden);
  }

  up(): void {
    // News may have been missed.
    for (const { recovery } of this.publishers().primaries()) recovery.read();
  }

  down(): void {
    const { context, pubSub } = this.instance;
    if (!pubSub.isListening) return;
    pubSub.isListening = false;
    // Waiters that rely on a wake-up must start to poll.
    context.nudge();
  }

  private hear(message: string): void {
    const { news, ended } = readNews(message);
    for (const hold of ended) this.instance.kept.hearEnded(hold);
    if (news) this.publishers().hear(news);
  }
}
