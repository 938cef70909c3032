import type { Granted, Ticket, Waiting } from '../../contract/index.js';
import type { FencingTokens } from './fencing-tokens.js';
import { findKeepers } from './keepers.js';
import { count, type Answers } from './poll.js';
import type { Voters } from './voters.js';

/** The longest that a waiter sleeps between two rounds, in milliseconds. */
export const LONGEST_POLL = 20;

export const withoutRound = (owner: string): string => owner.replace(/^([\w-]{24})~\d+$/, '$1');

/** The round's ticket on one server, and what is known of that server's vote. */
interface Ballot extends Ticket {
  /** Until then the server has the vote, unless it was broken. It is 0 if it has never voted. */
  validUntil: number;
  /** When it voted, if that was after the round had been won. */
  gainedAt: number;
  vote: 'unknown' | 'asked for' | 'granted' | 'refused' | 'gone';
}

const isYes = ({ held }: Granted | Waiting): boolean => held;
const isNo = ({ held }: Granted | Waiting): boolean => !held;
const NO = Promise.resolve(false as const);
const ignore = (): void => {};

/**
 * One attempt to win a majority, and the hold that follows. Each round has an owner of its own on
 * the servers, so that the late undoing of one cannot take a vote from the next.
 */
export class Round {
  /** The owner that the core knows. */
  readonly owner: string;
  private state: 'voting' | 'held' | 'over' = 'voting';
  private readonly ballots: Ballot[];

  constructor(
    readonly voters: Voters,
    ticket: Ticket,
    readonly number: number,
    /** Since when this instance has had the key without a break. */
    readonly streakSince: number,
  ) {
    const { key, limit, ttl, holdAtLeast, about } = ticket;
    const owner = `${ticket.owner}~${number}`;
    this.owner = ticket.owner;
    this.ballots = voters.servers.map(() => ({
      key,
      owner,
      limit,
      ttl,
      holdAtLeast,
      about,
      storeState: undefined,
      validUntil: 0,
      gainedAt: -Infinity,
      vote: 'unknown',
    }));
  }

  get isHeld(): boolean {
    return this.state === 'held';
  }

  async claim(tokens: FencingTokens, now: number): Promise<Granted | Waiting> {
    const { voters } = this;
    try {
      tokens.propose(now);
      const votes = await voters.ask(
        (server, index) => server.claim(this.ballots[index]!, false),
        (sofar) => count(sofar, isYes) >= voters.majority || voters.vetoed(count(sofar, isNo)),
        (index, vote) => noteVote(this.ballots[index]!, vote, now),
      );
      const offers: number[] = [];
      // A vote that a server held back during a recovery lasts beyond the ttl.
      let validFor = Infinity;
      for (const vote of votes) {
        if (!vote?.held) continue;
        offers.push(vote.fencingToken);
        validFor = Math.min(validFor, vote.validFor);
      }
      if (offers.length < voters.majority) return this.lose(votes);
      const fencingToken = tokens.agreedIn(offers) ?? (await this.adopt(Math.max(...offers)));
      if (fencingToken === undefined || this.state === 'over') return this.lose(votes);
      tokens.used(fencingToken);
      this.state = 'held';
      return { held: true, validFor, fencingToken };
    } catch (error) {
      this.undo();
      throw error;
    }
  }

  async renew(): Promise<number | false> {
    const { voters, ballots } = this;
    const sentAt = performance.now();
    const isHeld = await voters.decide(
      (server, index) => (sentAt < ballots[index]!.validUntil ? server.renew(ballots[index]!) : NO),
      (index, validFor) => {
        const ballot = ballots[index]!;
        if (validFor) ballot.validUntil = Math.max(ballot.validUntil, sentAt + Number(validFor));
        // A server's answers may overtake each other, so this may be about an earlier vote.
        else if (ballot.vote === 'granted' && ballot.gainedAt < sentAt) this.noteGone(ballot);
      },
    );
    if (!isHeld) return false;
    if (this.state === 'held') this.collectMissingVotes();
    return ballots[0]!.ttl;
  }

  release(keepFor: number): Promise<boolean> {
    this.state = 'over';
    return this.voters.decide((server, index) => server.release(this.ballots[index]!, keepFor));
  }

  async detach(keeper: string, keepFor: number): Promise<boolean> {
    const { voters } = this;
    const { key } = this.ballots[0]!;
    this.state = 'over';
    if (
      await voters.decide((server, index) => server.detach(this.ballots[index]!, keeper, keepFor))
    )
      return true;
    // Nobody gets a receipt, so what a minority keeps for it would only be in the way.
    for (const server of voters.servers) server.forceRelease(key, keeper).catch(ignore);
    return false;
  }

  /**
   * Asked all at once, the servers could split between two rivals so that neither wins. So they
   * are asked in order, and whoever finds a server taken gives way. The last to overtake another
   * has started with a majority ahead of it, and gets all of that.
   */
  async resume(keeper: string): Promise<number | false> {
    const { voters, ballots } = this;
    const { ttl } = ballots[0]!;
    const promisedUntil = performance.now() + ttl;
    for (const server of await findKeepers(voters, ballots[0]!, keeper)) {
      const ballot = ballots[voters.servers.indexOf(server)]!;
      const sentAt = performance.now();
      if (this.state === 'over' || !(await server.resume(keeper, ballot))) break;
      ballot.vote = 'granted';
      ballot.validUntil = sentAt + ttl;
    }
    // A vote from an earlier attempt may have expired, so it counts only if it was given again.
    const votes = count(ballots, ({ validUntil }) => validUntil >= promisedUntil);
    if (votes < voters.majority || this.state === 'over') {
      this.undo();
      return false;
    }
    this.state = 'held';
    return ttl;
  }

  /** A vote that cannot be taken back now expires with its lease. */
  undo(): void {
    if (this.state === 'over') return;
    this.state = 'over';
    this.voters.servers.forEach((server, index) => {
      if (this.ballots[index]!.vote !== 'refused')
        server.release(this.ballots[index]!, 0).then(ignore, ignore);
    });
  }

  /** Stores the token on a majority, and gives it back unless the votes have been lost. */
  private async adopt(token: number): Promise<number | undefined> {
    const isStored = await this.voters.decide((server, index) =>
      server.renew(this.ballots[index]!, token),
    );
    return isStored ? token : undefined;
  }

  private lose(votes: Answers<Granted | Waiting>): Waiting {
    this.undo();
    const noes = votes.filter((vote) => vote?.held === false);
    // Random, so that the rivals in a split vote do not meet again.
    const retryIn = 1 + Math.random() * (LONGEST_POLL - 1);
    return { ...(noes.find(({ distrust }) => !distrust) ?? noes[0]), held: false, retryIn };
  }

  /**
   * A hold on a bare majority would end with the next server that goes down. A server is asked only
   * if it has no vote that should still be valid, because it may have been told to break the lock.
   */
  private collectMissingVotes(): void {
    const now = performance.now();
    this.voters.servers.forEach((server, index) => {
      const ballot = this.ballots[index]!;
      if (now < ballot.validUntil || ballot.vote === 'asked for') return;
      ballot.vote = 'asked for';
      server.claim(ballot, false).then(
        (vote) => {
          noteVote(ballot, vote, now);
          if (vote.held) ballot.gainedAt = performance.now();
        },
        () => (ballot.vote = 'unknown'),
      );
    });
  }

  /** A vote that is gone before its time may have been broken. Newer ones must not make up for it. */
  private noteGone(gone: Ballot): void {
    const now = performance.now();
    gone.vote = 'gone';
    if (now >= gone.validUntil) return;
    this.voters.servers.forEach((server, index) => {
      const ballot = this.ballots[index]!;
      if (ballot.vote !== 'asked for' && now - ballot.gainedAt > ballot.ttl) return;
      ballot.vote = 'gone';
      ballot.gainedAt = -Infinity;
      server.release(ballot, 0).then(ignore, ignore);
    });
  }
}

function noteVote(ballot: Ballot, vote: Granted | Waiting, sentAt: number): void {
  ballot.vote = vote.held ? 'granted' : 'refused';
  if (vote.held) ballot.validUntil = sentAt + vote.validFor;
}
