import type { Redis, RedisOptions } from 'ioredis';
import type { StoreContext } from '../../contract/index.js';
import { unlessForbidden } from './redis-errors.js';
import { RedisLink, type LinkListener } from './redis-link.js';

/** Listens on this instance's one channel, where scripts publish the owners to nudge. */
export class WakeUps implements LinkListener {
  /** Without it, waiters must poll. */
  listening = false;
  private readonly link: RedisLink;

  constructor(
    server: () => RedisOptions | undefined,
    private readonly channel: string,
    private readonly context: StoreContext,
  ) {
    this.link = new RedisLink(server, context.timeout, this);
  }

  async greet(client: Redis): Promise<void> {
    client.on('message', (_, owner: string) => this.context.nudge(owner));
    this.listening = (await client.subscribe(this.channel).catch(unlessForbidden)) !== undefined;
    if (!this.listening)
      this.context.warn('Redis refuses pub/sub on the prefix, so waiters poll and are not woken');
  }

  heartbeat(client: Redis): Promise<unknown> {
    return client.ping().catch(unlessForbidden);
  }

  down(): void {
    const wasListening = this.listening;
    this.listening = false;
    // Waiters that rely on a wake-up must start to poll.
    if (wasListening) this.context.nudge();
  }

  close(): void {
    this.link.close();
  }
}
