import { type History, MOMENT, STORE_TIMEOUT, violation } from './history.js';
import { timesWithoutRoom } from './obstacles.js';
import { groupBy, Spans } from './spans.js';

/** The most that any store's page allows. It matters only for an instance that is far away. */
const ROUND_TRIPS_IN_A_CLAIM = 15;

export function* idleKeys(history: History, obstacles) {
  for (const call of history.calls) {
    const { roundTrip = 0 } = history.get(call.instance);
    const handOver = history.promises.handOver + ROUND_TRIPS_IN_A_CLAIM * roundTrip;
    const [from, to] = [call.asked, history.waitEnd(call)];
    if (to - from <= handOver || call.standsOn) continue;
    const taken = timesWithoutRoom(obstacles, call, from, to, ({ holds }) => holds);
    const explained = new Spans([...taken, ...history.troublesOf(call).during(from, to)]);
    for (const gap of explained.gaps(from, to)) {
      const idle = Math.round(history.noise.uncovered(gap.from, gap.to));
      if (idle > handOver)
        yield violation(
          'idle key',
          `it waited ${idle} ms for a free key, from ${gap.from.toFixed(0)}`,
          call,
        );
    }
  }
}

export function* overdueCalls(history: History) {
  const isLate = (call, from, to, allowed) =>
    to - from > allowed &&
    !history
      .troublesOf(call)
      .during(from, to)
      .some(({ fault }) => fault.freezes) &&
    history.noise.uncovered(from, to) > allowed + MOMENT;
  for (const call of history.calls) {
    // A tick asks twice.
    const allowed = call.wait + STORE_TIMEOUT * (call.tick === undefined ? 1 : 2);
    if (isLate(call, call.asked, history.waitEnd(call), allowed))
      yield violation('overdue', 'it neither entered nor failed within its wait', call);
    if (isLate(call, call.aborted, history.waitEnd(call), 0))
      yield violation('overdue', 'it went on waiting after its signal had aborted', call);
    if (isLate(call, call.entered, Math.min(call.told ?? Infinity, call.left), call.maxHold))
      yield violation('overdue', 'it was not told when maxHold was over', call);
  }
}

/** A tick that every instance skipped, though no earlier run was in its way. */
export function* missedTicks(history: History, obstacles) {
  const firings = history.calls.filter(({ tick }) => tick !== undefined);
  const ticksOf = ({ tick, orNextTick }) => (orNextTick ? [tick, tick + 1] : tick);
  for (const [tick, calls] of groupBy(firings, ticksOf)) {
    const isExplained = (call) =>
      call.outcome !== 'skipped' ||
      call.orNextTick ||
      history.get(call.instance).closed <= call.settled ||
      history.troubleOf(call, call.asked, call.settled) ||
      obstacles(call.keys[0])
        .during(call.asked, call.settled)
        .some((span) => {
          const { entered, settled = Infinity } = span.call ?? {};
          return !span.call || (entered !== undefined && settled >= call.asked);
        });
    if (!calls.some(isExplained))
      yield violation('missed tick', `nobody ran tick ${tick}`, ...calls);
  }
}

/** A call that ran out its wait while one that came a second later was served. */
export function* overtakenCalls(history: History, certainHolds) {
  for (const call of history.calls) {
    if (call.outcome !== 'busy' || call.keys.length > 1 || call.wait <= 1000) continue;
    // A listener stands in no queue until its scope has ended.
    const arrived = call.firedBy ? (history.get(call.firedBy).settled ?? Infinity) : call.asked;
    const end = call.asked + call.wait;
    if (arrived > end || history.troubleOf(call, arrived, end)) continue;
    const later = history.soonAfter(history.noise.shift(arrived, 1000));
    const overtaker = certainHolds(call.keys[0])
      .during(later, end)
      .find(
        (hold) =>
          hold.call.asked > later && !hold.call.resumes && hold.from < history.shortlyBefore(end),
      );
    if (overtaker)
      yield violation(
        'overtaken',
        'it was refused while a later call was served',
        call,
        overtaker.call,
      );
  }
}
