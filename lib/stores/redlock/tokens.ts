/** The greatest token that a majority of the servers has reached. */
function reachedByMajority(tokens: readonly number[], servers: number): number | undefined {
  return tokens.toSorted((one, other) => other - one)[Math.floor(servers / 2)];
}

/**
 * A token that needs no further round trip, given each server's offer or 0. A majority has passed
 * the last holder's token, so if all have made an offer, the middle one is greater; and a majority
 * has stored at least as much. Offers must be near the clock, which is all that a restart leaves.
 */
export function unanimousToken(offers: readonly number[], ttl: number): number | undefined {
  const now = Date.now();
  const areNearClock = offers.every((offer) => Math.abs(offer / 1000 - now) < ttl / 2);
  return areNearClock ? reachedByMajority(offers, offers.length) : undefined;
}

/** A holder's token from those in its records, unless the missing records could change it. */
export function tokenOfHolder(tokens: readonly number[], servers: number): number | undefined {
  const token = reachedByMajority(tokens, servers);
  const isCertain = tokens.length === servers || token === Math.max(...tokens);
  return (isCertain && token) || undefined;
}
