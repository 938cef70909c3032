/**
 * How many milliseconds a waiting ticket outlives its process, if its `ttl` is longer. A dead waiter
 * at the front of a queue keeps a free key from everyone, so it gets its `ttl` only once it holds.
 */
export const WAITER_LEASE = 6000;

/** A store keeps all of an application's waiters alive together, which costs less than claims. */
export const KEEP_WAITERS_EVERY = WAITER_LEASE / 3;
