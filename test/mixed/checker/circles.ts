import { type History, violation } from './history.js';
import { groupBy, spansByKey } from './spans.js';

/** A circle must end this soon. */
const DETECTION = 500;
/** With a member that is far away, it may take this many of its round trips longer. */
const ROUND_TRIPS = 12;

/** Who waits for whom. A party is a scope, or a call with the calls that are nested in it. */
class Waits {
  private readonly parties: Map<string, any[]>;
  /** The calls that a kill has cut short. They seem to hold or wait on for a lease. */
  private readonly dead;

  constructor(
    private readonly history: History,
    private readonly obstacles,
  ) {
    const members = history.calls.filter(({ scope, caller }) => scope ?? caller);
    this.parties = groupBy(members, (call) => this.partyOf(call));
    const unfinished = history.calls.filter((call) => history.keeperOf(call).settled === undefined);
    this.dead = spansByKey(
      unfinished.map((call) => ({
        call,
        keys: call.keys,
        from: call.asked,
        to: this.leaseEnd(call),
      })),
    );
  }

  /** Each circle through `first` at that time, as the calls that wait in it. */
  circles(first, time) {
    const found: any[][] = [];
    const follow = (path, keys, hasHolder) => {
      for (const step of this.inTheWay(path.at(-1), keys, time)) {
        const isReal = hasHolder || step.isHolder;
        if (step.next === first && isReal) found.push(path);
        else if (!path.includes(step.next)) follow([...path, step.next], step.keys, isReal);
      }
    };
    if (this.isWaiting(first, time)) follow([first], first.keys, false);
    return found;
  }

  /** The waiting calls that keep this one from those keys, each with the keys that it may wait for. */
  private *inTheWay(call, keys, time) {
    for (const key of keys) {
      const spans = [...this.obstacles(key).during(time), ...this.dead(key).during(time)];
      for (const other of new Set<any>(spans.map((span) => span.call ?? call))) {
        if (this.partyOf(other) === this.partyOf(call) || (call.shared && other.shared)) continue;
        if (other.entered <= time) {
          const party = this.parties.get(this.partyOf(other)) ?? [];
          const next = party.find((member) => this.isWaiting(member, time));
          const hasLeft = this.history.keeperOf(other).left < time;
          if (next && !hasLeft) yield { next, keys: next.keys, isHolder: true };
        } else if (this.isWaiting(other, time)) {
          // A reader stands behind a waiting writer, and a waiting list holds its earlier keys.
          const later = other.keys.filter((each) => each > key || (call.shared && each === key));
          if (later.length > 0) yield { next: other, keys: later, isHolder: false };
        }
      }
    }
  }

  private isWaiting(call, time) {
    return call.asked <= time && time <= (call.entered ?? call.settled ?? this.leaseEnd(call));
  }

  private leaseEnd(call) {
    return this.history.killedAt(call) + call.ttl + this.history.promises.overrun;
  }

  private partyOf(call) {
    return call.scope ?? (call.caller ? this.partyOf(this.history.get(call.caller)) : call.id);
  }
}

export function* wrongDeadlocks(history: History, obstacles, certainHolds) {
  const waits = new Waits(history, obstacles);
  const nested = history.calls.filter(({ scope, caller }) => scope ?? caller);
  const victims = history.calls.filter(({ outcome }) => outcome === 'deadlock');
  const ends = [...new Set([...nested, ...victims])].map((call) => history.waitEnd(call));

  /** The circles in which it was when it gave up, or just before: news of a change takes a moment. */
  function recentCircles(victim) {
    const since = history.shortlyBefore(victim.settled);
    return ends
      .filter((end) => since <= end && end <= victim.settled)
      .flatMap((end) => waits.circles(victim, end));
  }

  for (const victim of victims) {
    // What a member that is cut off or frozen has told the store may be out of date.
    if (
      history.faults.some(
        ({ from, to, recovery }) =>
          from < victim.settled && victim.asked < to + recovery + victim.ttl,
      )
    )
      continue;
    const circles = recentCircles(victim);
    // Two circles may share calls, and then each may lose one.
    const wasEnough = (other) =>
      other !== victim &&
      other.outcome === 'deadlock' &&
      other.settled <= victim.settled &&
      recentCircles(other).every((circle) => circle.includes(victim));
    if (circles.length === 0) yield violation('deadlock', 'it was in no circle', victim);
    else if (circles.every((circle) => circle.some(wasEnough)))
      yield violation('deadlock', 'two calls of one circle gave up', ...circles[0]!);
  }

  // The other nested calls take their keys in sorted order.
  for (const call of nested.filter(({ feature }) => feature !== 'scope')) {
    if (history.waitEnd(call) - call.asked < DETECTION) continue;
    const lasting = waits
      .circles(call, call.asked)
      .find((circle) => hasLasted(history, circle, obstacles, certainHolds));
    if (lasting) yield violation('deadlock', 'a circle lasted', ...lasting);
  }
}

function hasLasted(history: History, circle, obstacles, certainHolds) {
  const closed = circle[0].asked;
  const end = Math.min(...circle.map((call) => history.waitEnd(call)));
  const keys = circle.flatMap((call) => call.keys);
  const isDisturbed =
    circle.some((call) => history.troubleOf(call, closed, end)) ||
    keys.some((key) =>
      obstacles(key)
        .during(closed, end)
        .some(({ call }) => !call),
    );
  // A list may first have had to wait for someone outside the circle.
  const changes = keys.flatMap((key) => certainHolds(key).during(closed, end)).map(({ to }) => to);
  const from = Math.max(closed, ...changes.filter((to) => to < end));
  const roundTrip = Math.max(...circle.map(({ instance }) => history.get(instance).roundTrip ?? 0));
  const lasted = history.noise.uncovered(from, history.shortlyBefore(end));
  return !isDisturbed && lasted > DETECTION + ROUND_TRIPS * roundTrip;
}
