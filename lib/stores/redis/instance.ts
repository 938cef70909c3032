import type { StoreContext } from '../../contract/index.js';
import type { OwnTickets } from './operations/own-tickets.js';
import type { Activity } from './primary/recovery/activity.js';
import type { KeptHolds } from './primary/recovery/kept-holds.js';
import type { Batcher } from './scripts/batcher.js';
import type { KeyLayout } from './scripts/key-layout.js';

/** What is known of fencing tokens, across all primaries. */
interface Tokens {
  /** The greatest that any primary is known to have stored. */
  greatest: number;
  /** For Redlock: the next one must exceed this too. */
  floor: number;
  /** What turns the monotonic clock into the server's, in microseconds. It errs towards earlier. */
  clockOffset: number;
}

/** How much of pub/sub works. Without all of it, waiters poll. */
interface PubSub {
  isListening: boolean;
  /** Whether the server has refused `SUBSCRIBE`, and `PUBLISH` in a script. */
  cannotSubscribe: boolean;
  cannotPublish: boolean;
}

/** One application instance, as each of its primaries sees it. */
export interface Instance {
  readonly context: StoreContext;
  readonly layout: KeyLayout;
  /** The `replicas` option. */
  readonly demandedReplicas: number | undefined;
  readonly tickets: OwnTickets;
  readonly kept: KeptHolds;
  readonly activity: Activity;
  /** Takes a request to whichever primary serves its key. */
  readonly batcher: Batcher;
  readonly tokens: Tokens;
  readonly pubSub: PubSub;
}

export const PUB_SUB_REFUSED =
  'Redis refuses pub/sub on the prefix, so waiters poll and are not woken, and after a restart or flush claims are held off for their ttl';
