import type { History } from './history.js';
import { areTooMany, spansByKey } from './spans.js';

/** How long the place of a waiter that has died may stay. */
const DEAD_WAITER = 6000;

/**
 * Everything that may have stood in a call's way, by key. A span that `holds` may keep a free key
 * from others for as long as it lasts. The other spans are calls on their way in or out.
 */
export function possibleObstacles(history: History, certainHolds) {
  const spans: any[] = [];
  const strays = new Map();
  for (const call of history.calls) {
    if (call.standsOn) continue;
    const add = (from, to, holds, keys = call.keys) =>
      spans.push({ call, keys, limit: call.limit, from, to, holds });
    const killed = history.killedAt(call);
    const { left = killed, settled = killed } = history.keeperOf(call);
    let gone = history.soonAfter(settled);
    add(call.asked, gone, false);
    // A list that waits for one key holds those that sort before it.
    if (call.keys.length > 1)
      add(call.asked, history.waitEnd(call), true, call.keys.toSorted().slice(0, -1));
    if (call.entered !== undefined) {
      const end = Math.max(left, keptUntil(history, call));
      add(call.entered, end, true);
      if (end > left) add(left, (gone = Math.max(gone, history.soonAfter(end))), false);
    }
    const lease =
      Math.max(call.ttl, call.holdAtLeast ?? 0, call.detachFor ?? 0) + history.promises.overrun;
    // What a call leaves behind when it cannot tell the store is the same for many calls.
    const stray = (cause, from, length) => {
      for (const key of call.keys) {
        const name = `${key} ${cause}`;
        const to = Math.max(
          history.soonAfter(history.leaseEnd(cause, length)),
          strays.get(name)?.to ?? 0,
        );
        strays.set(name, { keys: [key], limit: 1, from, to, holds: true });
      }
    };
    if (killed <= history.soonAfter(settled)) {
      const place = Math.min(lease, DEAD_WAITER + history.promises.overrun);
      stray(killed, killed, onlyWaited(history, certainHolds, call) ? place : lease);
    }
    if (call.outcome === 'unavailable') stray(Math.ceil(settled / 100) * 100, call.asked, lease);
    for (const { from, to } of history.troublesOf(call).during(call.asked, gone))
      stray(to, from, lease);
  }
  return spansByKey([...spans, ...strays.values()]);
}

function keptUntil(history: History, call) {
  const { overrun } = history.promises;
  if (call.holdAtLeast) return call.entered + call.holdAtLeast + overrun;
  if (!call.detachFor) return -Infinity;
  const end = (call.settled ?? history.killedAt(call)) + call.detachFor + overrun;
  return Math.min(end, ...history.takersOf(call).map(({ entered }) => entered ?? Infinity));
}

/** Whether someone else had the key of a killed call when it died, so that it cannot have had it. */
function onlyWaited(history: History, certainHolds, call) {
  const killed = history.killedAt(call);
  const excludes = (hold) =>
    hold.call !== call && hold.limit === 1 && hold.to > history.soonAfter(killed);
  return (
    call.entered === undefined &&
    call.keys.every((key) => certainHolds(key).during(killed).some(excludes))
  );
}

/** The times from `from` to `to` in which the spans leave no room for the call, and one of them `counts`. */
export function timesWithoutRoom(obstacles, call, from, to, counts) {
  return call.keys.flatMap((key) => {
    const spans = obstacles(key)
      .during(from, to)
      .filter((span) => span.call !== call);
    if (call.limit === 1) return spans.filter(counts);
    const changes = spans
      .flatMap((span) => [
        { span, at: span.from },
        { span, at: span.to },
      ])
      .toSorted((one, other) => one.at - other.at);
    const present = new Set<any>();
    return changes.flatMap(({ span, at }, index) => {
      if (!present.delete(span)) present.add(span);
      // One call may have several spans at a time.
      const others = new Set([...present].map((each) => each.call ?? each));
      const isFull = [...present].some(counts) && areTooMany([...others, call]);
      const end = changes[index + 1]?.at;
      return isFull && at <= to && end >= from ? [{ from: at, to: end }] : [];
    });
  });
}
