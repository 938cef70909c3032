// A ticket's operations. Each reads the script's answer, and notes what this instance now holds.
import type { Granted, Ticket, Waiting } from '../../../contract/index.js';
import type { Instance } from '../instance.js';
import type { KeptHolds } from '../primary/recovery/kept-holds.js';
import type { Leftovers } from './leftovers.js';
import type { OwnTicket } from './own-tickets.js';
import { plainOperation, Request, type Operation, type ScriptCall } from './request.js';

/** How often a waiter asks again when nobody can wake it. */
const POLL_INTERVAL = 25;
/** A lease may also end while its release travels to the server. */
const LONGEST_WAY_THERE = 100;

export type ClaimOperation = Operation<Granted | Waiting>;
type Miss = [retryIn: number, blocker?: string];
type HandOver = [token: string, acquiredAt: number, lastHoldHadLeft: number];
type KeepTerms = { readonly ttl: string };

const RELEASE_AGAIN = plainOperation<number>('release');

/** A lease is promised from when it was asked for, so time spent held back must not shorten it. */
const validFor = (
  { lease, heldBackAt }: Pick<Request, 'lease' | 'heldBackAt'>,
  sentAt: number,
): number => lease!.ttl + Math.floor(sentAt - (heldBackAt ?? sentAt));

/** `claim` joins the queue, `try` does not, and `tryTogether` is a try for all of a group or none. */
export function claimOperation(
  name: 'claim' | 'try' | 'tryTogether',
  instance: Instance,
): ClaimOperation {
  const noteMiss = ({ own, lease }: Request<Granted | Waiting>): void => {
    if (name === 'claim') own!.noteWaiting(performance.now() + lease!.ttl);
    else own!.leave();
  };
  return {
    name,
    kind: 'grant',
    isGrouped: name === 'tryTogether',
    isEveryday: true,
    needsReplicas: true,
    read(answer, request, { token, serverTime, sentAt }) {
      const own = request.own!;
      const { ttl, holdAtLeast, storeState } = request.lease as Ticket;
      // A claim that was held back can land after its release.
      if (own.isLeaving && own.state === 'left' && storeState === own)
        instance.batcher.add(new Request(RELEASE_AGAIN, own.key, own.owner));
      if (answer !== 1) {
        noteMiss(request);
        return toWaiting(answer as Miss, instance);
      }
      own.noteGranted(token, serverTime, sentAt + Math.max(ttl, holdAtLeast));
      return { held: true, validFor: validFor(request, sentAt), fencingToken: token };
    },
    heldOff(request, retryIn, distrust) {
      if (request.own!.state === 'asking') noteMiss(request);
      return { held: false, retryIn, distrust };
    },
    failed: (request) => request.own!.state === 'asking' && noteMiss(request),
  };
}

function toWaiting([retryIn, blocker]: Miss, { pubSub }: Instance): Waiting {
  const mustPoll = !pubSub.isListening || pubSub.cannotPublish;
  return { held: false, retryIn: mustPoll ? Math.min(retryIn, POLL_INTERVAL) : retryIn, blocker };
}

function readRenewal(
  answer: unknown,
  request: Request<number | false>,
  { sentAt }: ScriptCall,
): number | false {
  const own = request.own!;
  if (answer !== 1 || own.state === 'lost') {
    // A ticket that only waits keeps its place.
    if (own.state !== 'asking') own.leave();
    return false;
  }
  const token = request.terms && Number((request.terms as { token: string }).token);
  own.noteRenewed(sentAt + request.lease!.ttl, token);
  return validFor(request, sentAt);
}

export const RENEW: Operation<number | false> = {
  name: 'renew',
  kind: 'renewal',
  isEveryday: true,
  needsReplicas: true,
  read: readRenewal,
};

export const ADOPT_TOKEN: Operation<number | false> = { ...RENEW, name: 'adoptToken' };

/** The work ended in time, so a short lease that ended during a recovery was not lost. */
function ranOutWhileHeldBack({ own, heldBackAt }: Request<boolean>, sentAt: number): boolean {
  if (own?.state !== 'held' || heldBackAt === undefined) return false;
  return heldBackAt < own.expiresAt && own.expiresAt <= sentAt + LONGEST_WAY_THERE;
}

export const releaseOperation = (kept: KeptHolds): Operation<boolean> => ({
  name: 'release',
  kind: 'other',
  isEveryday: true,
  endsHold: true,
  read(answer, request, { sentAt }) {
    const held =
      answer === 1 ? request.own!.state !== 'lost' : ranOutWhileHeldBack(request, sentAt);
    // It is a kept hold, or one from a connection that has closed.
    if (request.own!.state === 'left') kept.giveBack(request.owner);
    request.own!.leave();
    return held;
  },
  failed({ own, owner }) {
    if (own!.state === 'left') kept.giveBack(owner);
    own!.leave();
  },
});

/** A release within `holdAtLeast`. The hold goes on, but nobody renews it. */
export function keepOperation(kept: KeptHolds, leftovers: Leftovers): Operation<boolean> {
  const keep = (own: OwnTicket, until: number): void => {
    // It is kept already if an earlier attempt has failed.
    if (own.state === 'held' || kept.find(own.owner)) kept.keep(own, until);
    // The kept hold's copy of the key costs no more memory.
    if (until < Infinity) leftovers.add(kept.find(own.owner)?.key ?? own.key, until);
    own.leave();
  };
  return {
    name: 'keep',
    kind: 'other',
    read(answer, { own, terms }, { sentAt }) {
      const held = answer === 1 && own!.state !== 'lost';
      if (held) keep(own!, sentAt + Number((terms as KeepTerms).ttl));
      else own!.leave();
      return held;
    },
    // What the server promised before still stands.
    failed: ({ own }) => keep(own!, own!.expiresAt),
  };
}

export const detachOperation = (
  kept: KeptHolds,
  from: OwnTicket,
  keepFor: number,
): Operation<boolean> => ({
  name: 'detach',
  kind: 'other',
  needsReplicas: true,
  read(answer, { own }, { sentAt, serverTime }) {
    if (answer === 0) {
      own!.leave();
      return false;
    }
    const [token, acquiredAt] = answer as HandOver;
    // A repeat does not lengthen the hold.
    const until = sentAt + keepFor - (serverTime - acquiredAt);
    own!.noteGranted(Number(token), acquiredAt, until);
    if (own!.state === 'held' && !own!.isLeaving) kept.keep(own!, until);
    own!.leave();
    from.leave();
    return true;
  },
});

/** `onResumed` is given the time that the detached hold had left. */
export const resumeOperation = (
  onResumed: (lastsFor: number) => void,
): Operation<number | false> => ({
  name: 'resume',
  kind: 'grant',
  needsReplicas: true,
  read(answer, request, { sentAt }) {
    const own = request.own!;
    if (answer === 0) {
      own.leave();
      return false;
    }
    const [token, acquiredAt, lastHoldHadLeft] = answer as HandOver;
    own.noteGranted(Number(token), acquiredAt, sentAt + request.lease!.ttl);
    onResumed(lastHoldHadLeft);
    return validFor(request, sentAt);
  },
});
