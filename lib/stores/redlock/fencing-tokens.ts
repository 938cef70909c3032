import { TOKENS_PER_GRANT } from '../../contract/index.js';
import type { Voters } from './voters.js';

/**
 * How far a proposal is ahead of the servers' clocks, in microseconds. It must still be ahead when
 * it arrives. It is less than the shortest `ttl`, so that a server which has lost its data is past
 * every proposal by the time it grants again.
 */
const LEAD = 20_000;

/**
 * A token may be used only once a majority has stored it, because the next majority shares a
 * server with that one and so exceeds it. Left alone, each server would take its token from its
 * own clock, and agreeing on one would cost a round trip. So each claim proposes a token that all
 * servers can take.
 */
export class FencingTokens {
  private lastUsed = 0;
  private greatestProposal = 0;

  constructor(private readonly voters: Voters) {}

  /** The servers' next grants take this token, unless they have stored a greater one. */
  propose(now: number): void {
    let proposal = this.lastUsed + TOKENS_PER_GRANT;
    for (const server of this.voters.servers) {
      proposal = Math.max(proposal, server.serverTime(now) + LEAD);
    }
    this.greatestProposal = Math.max(this.greatestProposal, proposal);
    for (const server of this.voters.servers) server.proposeToken(proposal);
  }

  /**
   * The token that a majority has stored with its vote, if there is one. A token far above the
   * proposal does not count: the other servers must hear of it, in case one of these forgets it.
   */
  agreedIn(offers: readonly number[]): number | undefined {
    return offers.find(
      (offer) =>
        offer <= this.greatestProposal + LEAD &&
        offers.filter((other) => other === offer).length >= this.voters.majority,
    );
  }

  used(token: number): void {
    this.lastUsed = Math.max(this.lastUsed, token);
  }
}
