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
import { RedisConnection } from '../redis/redis-connection.js';
import type { RedisTarget } from '../redis/config/source.js';
import { FencingTokens } from './fencing-tokens.js';
import { Holders } from './holders.js';
import { LONGEST_POLL, Round, withoutRound } from './round.js';
import { aboutServer, Voters } from './voters.js';

/** With no queue, an instance that took a key back at once every time would starve the others. */
const LONGEST_STREAK = 250;

/** One application's locks on a set of independent Redis servers. */
export class RedlockConnection implements StoreConnection {
  private readonly voters: Voters;
  private readonly tokens: FencingTokens;
  private readonly holders: Holders;
  /** By key, while its release is under way, since when this instance has had it. */
  private readonly streaks = new Map<string, number>();

  constructor(targets: readonly RedisTarget[], context: StoreContext) {
    const servers = targets.map(
      (target, index) =>
        new RedisConnection(target, undefined, {
          ...context,
          nudge: (owner) => context.nudge(owner && withoutRound(owner)),
          warn: (message) => context.warn(aboutServer(index, message)),
          log: (message) => context.log(aboutServer(index, message)),
        }),
    );
    this.voters = new Voters(servers, (message) => context.warn(message));
    this.tokens = new FencingTokens(this.voters);
    this.holders = new Holders(this.voters);
  }

  claim(ticket: Ticket, queue: boolean): Answer<Granted | Waiting> {
    const now = performance.now();
    const streakSince = this.streaks.get(ticket.key) ?? now;
    if (queue && now - streakSince > LONGEST_STREAK) {
      return Promise.resolve({ held: false, retryIn: LONGEST_POLL + 5 });
    }
    this.roundOf(ticket)?.undo();
    return this.startRound(ticket, streakSince).claim(this.tokens, now);
  }

  renew(ticket: Ticket): Answer<number | false> {
    return this.roundOf(ticket)?.renew() ?? Promise.resolve(false);
  }

  async release(ticket: Ticket, keepFor: number): Promise<boolean> {
    const round = this.roundOf(ticket);
    // This is a detached hold, or a ticket from a connection that has closed.
    if (!round) return keepFor === 0 && this.holders.forceRelease(ticket.key, ticket.owner);
    if (ticket.limit === 1 && round.isHeld) this.streaks.set(ticket.key, round.streakSince);
    try {
      return await round.release(keepFor);
    } finally {
      this.streaks.delete(ticket.key);
    }
  }

  detach(ticket: Ticket, keeper: string, keepFor: number): Answer<boolean> {
    return this.roundOf(ticket)?.detach(keeper, keepFor) ?? Promise.resolve(false);
  }

  /** A repeat goes on with the same round, which may already have some of the votes. */
  resume(keeper: string, ticket: Ticket): Answer<number | false> {
    return (this.roundOf(ticket) ?? this.startRound(ticket, performance.now())).resume(keeper);
  }

  inspect(key: string): Promise<KeyRecord | null> {
    return this.holders.inspect(key);
  }

  list(keyPrefix: string): AsyncIterable<KeyRecord[]> {
    return this.holders.list(keyPrefix);
  }

  forceRelease(key: string, owner: string): Promise<boolean> {
    return this.holders.forceRelease(key, owner);
  }

  async ping(): Promise<void> {
    await this.voters.majorityThat((server) => server.ping());
  }

  safeguards(): Promise<Safeguard[]> {
    return this.voters.safeguards();
  }

  async close(): Promise<void> {
    await Promise.all(this.voters.servers.map((server) => server.close()));
  }

  /** The ticket's latest round on this connection. */
  private roundOf({ storeState, owner }: Ticket): Round | undefined {
    const round = storeState as Round | undefined;
    return round?.voters === this.voters && round.owner === owner ? round : undefined;
  }

  private startRound(ticket: Ticket, streakSince: number): Round {
    const number = (this.roundOf(ticket)?.number ?? 0) + 1;
    return (ticket.storeState = new Round(this.voters, ticket, number, streakSince));
  }
}
