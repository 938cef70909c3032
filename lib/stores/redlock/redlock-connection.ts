import type {
  Granted,
  HolderRecord,
  KeyRecord,
  StoreConnection,
  StoreContext,
  Ticket,
  Waiting,
} from '../../contract/index.js';
import { RedisConnection } from '../redis/redis-connection.js';
import type { RedisTarget } from '../redis/redis-source.js';
import { count, Voters, type Answers } from './voters.js';

const LONGEST_POLL = 20;
/** With no queue, an instance that took a key back at once every time would starve the others. */
const LONGEST_STREAK = 250;

/**
 * One attempt to win a majority. Each has an owner of its own on the servers, so that the late
 * undoing of one round cannot take a vote from the next.
 */
interface Round {
  readonly ticket: Ticket;
  readonly number: number;
  readonly streakSince: number;
  undone?: boolean;
}

const withoutRound = (owner: string): string => owner.replace(/^([\w-]{24})~\d+$/, '$1');

/** One application's locks on a set of independent Redis servers. */
export class RedlockConnection implements StoreConnection {
  private readonly voters: Voters;
  private readonly rounds = new WeakMap<Ticket, Round>();
  /** By key, while its release is under way. */
  private readonly streaks = new Map<string, number>();

  constructor(targets: readonly RedisTarget[], context: StoreContext) {
    const nudge = (owner?: string): void => context.nudge(owner && withoutRound(owner));
    const servers = targets.map(
      (target) => new RedisConnection(target, undefined, { ...context, nudge }),
    );
    this.voters = new Voters(servers, (message) => context.warn(message));
  }

  async claim(ticket: Ticket, queue: boolean): Promise<Granted | Waiting> {
    const now = performance.now();
    const streakSince = this.streaks.get(ticket.key) ?? now;
    if (queue && now - streakSince > LONGEST_STREAK)
      return { held: false, retryIn: LONGEST_POLL + 5 };
    const previous = this.rounds.get(ticket);
    if (previous) this.undo(previous);
    const number = (previous?.number ?? 0) + 1;
    const round = {
      ticket: { ...ticket, owner: `${ticket.owner}~${number}` },
      number,
      streakSince,
    };
    this.rounds.set(ticket, round);
    try {
      return await this.vote(round);
    } catch (error) {
      this.undo(round);
      throw error;
    }
  }

  async renew(ticket: Ticket): Promise<number | false> {
    const round = this.rounds.get(ticket);
    return (
      !!round && (await this.voters.decide((server) => server.renew(round.ticket))) && ticket.ttl
    );
  }

  async release(ticket: Ticket, keepFor: number): Promise<boolean> {
    const round = this.rounds.get(ticket);
    if (!round) return false;
    if (ticket.limit === 1 && !round.undone) this.streaks.set(ticket.key, round.streakSince);
    try {
      return await this.voters.decide((server) => server.release(round.ticket, keepFor));
    } finally {
      this.streaks.delete(ticket.key);
    }
  }

  async inspect(key: string): Promise<KeyRecord | null> {
    const found = await this.holdersOf(key);
    const holders = found.map((holder) => ({ ...holder, owner: withoutRound(holder.owner) }));
    return holders.length > 0 ? { key, holders, waiting: 0 } : null;
  }

  /** Any majority has every held key on at least one of its servers. */
  async *list(keyPrefix: string): AsyncGenerator<KeyRecord[]> {
    const seen = new Set<string>();
    for (const server of await this.liveMajority()) {
      for await (const keys of server.keys(keyPrefix)) {
        const fresh = keys.filter((key) => !seen.has(key) && seen.add(key));
        const records = await Promise.all(fresh.map((key) => this.inspect(key)));
        yield records.filter((record) => record !== null);
      }
    }
  }

  async forceRelease(key: string, owner: string): Promise<boolean> {
    const holder = (await this.holdersOf(key)).find((one) => withoutRound(one.owner) === owner);
    if (!holder) return false;
    const answers = await this.voters.ask(
      (server) => server.forceRelease(key, holder.owner),
      () => false,
    );
    return answers.includes(true);
  }

  async ping(): Promise<void> {
    await this.liveMajority();
  }

  async close(): Promise<void> {
    await Promise.all(this.voters.servers.map((server) => server.close()));
  }

  private async vote(round: Round): Promise<Granted | Waiting> {
    const { voters } = this;
    const isWon = (answers: Answers<Granted | Waiting>): boolean =>
      count(answers, ({ held }) => held) >= voters.majority;
    const answers = await voters.ask(
      (server) => server.claim(round.ticket, false),
      (so) => isWon(so) || voters.vetoed(count(so, ({ held }) => !held)),
    );
    if (isWon(answers)) {
      // The next majority shares a server with the one that adopts this token, so it exceeds it.
      const fencingToken = Math.max(
        ...answers.map((answer) => (answer?.held ? answer.fencingToken : 0)),
      );
      const adopted = await voters.decide((server) =>
        server.adoptToken(round.ticket, fencingToken),
      );
      if (adopted && !round.undone) return { held: true, validFor: round.ticket.ttl, fencingToken };
    }
    this.undo(round, answers);
    const misses = answers.filter((answer) => answer?.held === false);
    // Random, so that the rivals in a split vote do not meet again.
    const retryIn = 1 + Math.random() * (LONGEST_POLL - 1);
    return { ...(misses.find(({ distrust }) => !distrust) ?? misses[0]), held: false, retryIn };
  }

  /** A vote that cannot be taken back now expires with its lease. */
  private undo(round: Round, answers: Answers<Granted | Waiting> = []): void {
    if (round.undone) return;
    round.undone = true;
    this.voters.servers.forEach((server, index) => {
      if (answers[index]?.held !== false) server.release(round.ticket, 0);
    });
  }

  /** Those whom the servers that did not answer could make a majority count too. */
  private async holdersOf(key: string): Promise<HolderRecord[]> {
    const answers = await this.voters.ask(
      (server) => server.inspect(key),
      () => false,
    );
    const votes = new Map<string, HolderRecord[]>();
    for (const holder of answers.flatMap((record) => record?.holders ?? [])) {
      votes.set(holder.owner, [...(votes.get(holder.owner) ?? []), holder]);
    }
    const answered = count(answers, () => true);
    return [...votes.values()]
      .filter(({ length }) => !this.voters.vetoed(answered - length))
      .map(([holder]) => holder!);
  }

  private async liveMajority(): Promise<RedisConnection[]> {
    const answers = await this.voters.ask(
      (server) => server.ping().then(() => server),
      () => true,
    );
    return answers.filter((server) => server !== undefined);
  }
}
