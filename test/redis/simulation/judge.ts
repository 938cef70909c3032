import { countHolders } from '../../../lib/contract/index.js';
import { TTL } from './pod.js';
import { clock } from './virtual-clock.js';

/** A fact is on the roster once its instance and Redis have been left alone for this long. */
const TIME_TO_LIST = { calm: 20, afterFault: 2500 };
/** A message may take this long, and a hold that it restates then lasts that much longer. */
const LATEST_END = 3000;

/** What must hold. It excuses only what docs/guarantees.md lists. */
export class Judge {
  readonly violations: string[] = [];
  /** The work that is running under a lock. */
  readonly stays = new Set<any>();
  readonly past: any[] = [];
  /** Holds that nobody renews, and of those, the detached ones. */
  readonly keeps: any[] = [];
  readonly seats: any[] = [];
  /** Whoever enters during a `forceRelease` may be the one whose lock is broken. */
  isBreaking = false;
  private readonly lastTokens = new Map();

  constructor(
    private readonly world,
    private readonly count,
  ) {}

  entered(pod, lock, { shared = false, permits = 1, ttl = TTL }) {
    const limit = shared ? Infinity : permits;
    const { isBreaking: mayBeBroken } = this;
    const stay = { pod, lock, mayBeBroken, keys: lock.keys, limit, ttl, losses: this.world.losses };
    this.count(limit === 1 ? 'exclusive' : 'shared');
    this.world.trace(pod.name, 'enters', lock.keys.join(), limit, ttl);
    for (const key of lock.keys) {
      this.checkRoom(stay, key);
      for (const keep of this.keeps) {
        if (keep.key !== key || clock.now >= keep.until || keep.isGivenUp) continue;
        if (!this.isFragile(keep)) this.violate(`a kept hold of ${key} was lost`);
        keep.isGivenUp = true;
      }
      const token = lock.fencingTokens[key];
      // A slow instance may hear of its grant after the next holder has heard of its own.
      if (limit === 1 && token <= this.lastTokens.get(key) && !pod.wasDisturbed)
        this.violate(`a token of ${key} fell`);
      if (limit === 1) this.lastTokens.set(key, Math.max(token, this.lastTokens.get(key) ?? 0));
    }
    this.stays.add(stay);
    return stay;
  }

  private checkRoom(stay, key) {
    const others = [...this.stays].filter((one) => one.keys.includes(key) && believes(one));
    if (countHolders([...others, stay]) > others.length) return;
    const isAbsent = ({ pod, ttl }) => stay.ttl < ttl && pod.wasDisturbed;
    const excused = others.filter((one) => one.mayBeBroken || isAbsent(one));
    const rest = others.filter((one) => !excused.includes(one));
    if (countHolders([...rest, stay]) <= rest.length) this.violate(`two holders of ${key}`);
    this.count('taken over');
    for (const one of excused) {
      one.isOvertaken = true;
      // Of several holders, it is not known which one had lost its place.
      one.isEnded ||= one.limit === 1 || stay.limit === 1;
    }
  }

  /** Work that is left running may ignore its signal, so it keeps what is left of its lease. */
  closing(pod) {
    for (const stay of this.stays)
      if (stay.pod === pod && believes(stay) && !pod.wasDisturbed && !this.world.hadLongOutage)
        stay.isSafeUntil = clock.now + stay.ttl / 3;
  }

  leaving(stay) {
    stay.isLeft = stay.pod.isClosed;
    this.past.push(stay);
    this.stays.delete(stay);
  }

  told(stay) {
    const { pod } = stay;
    this.count('told');
    this.world.trace(pod.name, 'is told of', stay.keys.join());
    const isExcused = stay.mayBeBroken || pod.wasDisturbed || pod.isClosed || stay.ttl < TTL;
    if (!isExcused && !this.world.hadLongOutage) this.violate(`a needless loss of ${stay.keys}`);
  }

  resolved(stay) {
    if (stay.losses < this.world.losses) this.count('held through a loss');
    // A release that is not answered fails no work, and a replaced primary answers without asking.
    const isAnswered = stay.keys.every((key) => stay.pod.answeredAt[`lock:${key}`] === clock.now);
    if (stay.isEnded && isAnswered) this.violate(`the lock of ${stay.keys} came back`);
  }

  kept(pod, key, until) {
    const fragileFrom = pod.wasDisturbed || pod.isClosed ? 0 : undefined;
    const keep = { pod, key, until, since: clock.now, losses: this.world.losses, fragileFrom };
    this.world.trace(pod.name, 'keeps', key, 'until', until);
    this.keeps.push(keep);
    return keep;
  }

  /** Called before each fault, with the pod that it strikes, if any. */
  beforeFault(pod, calmSince) {
    for (const keep of this.keeps) {
      const listedAt = Math.max(
        keep.since + TIME_TO_LIST.calm,
        calmSince + TIME_TO_LIST.afterFault,
      );
      keep.isListed ||= listedAt <= clock.now && keep.until > listedAt + 10_000;
      // Its instance is waited for, unless it is away for longer than a lease.
      if (keep.pod === pod && !keep.isListed)
        keep.fragileFrom ??= pod.isClosed ? 0 : clock.now + TTL;
    }
  }

  private isFragile({ fragileFrom }) {
    return clock.now >= fragileFrom || (fragileFrom > 0 && this.world.usedShortTtl);
  }

  /** Answers whether the receipt has to work. */
  resuming(seat) {
    const isDue = !seat.isGivenUp && !this.isFragile(seat);
    seat.isGivenUp = true;
    seat.askedAt ??= clock.now;
    seat.attempts = (seat.attempts ?? 0) + 1;
    return isDue;
  }

  resumed(pod, seat, lock, wasDue) {
    this.world.trace(pod.name, 'resumes', seat.key, lock !== null);
    const isStillDue =
      wasDue && !this.isFragile(seat) && seat.attempts === 1 && clock.now < seat.until;
    if (!lock && isStillDue && !pod.wasDisturbed) this.violate(`the receipt of ${seat.key} failed`);
    if (!lock) return;
    if (seat.askedAt > Math.max(seat.until, seat.since + seat.keepFor) + LATEST_END)
      this.violate(`the receipt of ${seat.key} outlived its time`);
    if (seat.losses < this.world.losses) this.count('resumed after a loss');
    // Only the instance that resumed knows of it for a moment.
    if (seat.user && !(seat.user.disturbedAt < seat.usedAt + TIME_TO_LIST.afterFault))
      this.violate(`the receipt of ${seat.key} worked twice`);
    Object.assign(seat, { user: pod, usedAt: clock.now });
  }

  violate(what) {
    this.world.trace('VIOLATION', what);
    this.violations.push(`${what} at ${clock.now} ms`);
  }
}

/** Whether the work would go on writing if it looked at its lock now. */
function believes({ pod, lock, isOvertaken, isSafeUntil }) {
  if (pod.isDead || isOvertaken) return false;
  if (clock.now < isSafeUntil) return true;
  const { current } = clock;
  clock.current = pod;
  const { held } = lock;
  clock.current = current;
  return held;
}
