import { type History, STORE_TIMEOUT, violation } from './history.js';
import { timesWithoutRoom } from './obstacles.js';
import { groupBy, Spans } from './spans.js';

/** Timers may fire this much before their time by another clock. */
const EARLY = 5;

/** Whether stalls and outages took so much of one lease that it could not be renewed. */
function couldNotRenew(history: History, call, time) {
  const lease = call.ttl * history.promises.reliesOn;
  const troubles = history.troublesOf(call).during(call.asked - lease, time);
  const outages = troubles
    .filter(({ fault }) => !fault.sparesHolders)
    .map(({ fault, from, to }) => ({
      from,
      to: fault.ridesThrough ? fault.to : to,
    }));
  const stalls = history.noise.during(call.asked - lease, time);
  const lost = new Spans([...outages, ...stalls]);
  // A forgotten lease may be noticed long after it ended, so any stretch of the hold counts.
  return lost.all.some(({ from }) => lost.uncovered(from, from + lease) < lease * 0.6);
}

function hasCauseOfLoss(history: History, call, time) {
  if (call.standsOn) return hasCauseOfLoss(history, history.get(call.standsOn), time);
  const start = call.resumes ? history.get(call.resumes) : call;
  return (
    time - call.asked >= call.maxHold - EARLY ||
    // A detach that had to be repeated may find that the time which it asked for is over.
    time - call.left >= call.detachFor - EARLY ||
    history.mayBeBroken(start, time) ||
    couldNotRenew(history, call, time)
  );
}

function hasCauseOfOutage(history: History, record) {
  const { asked, settled } = record;
  const stalled = settled - asked - history.noise.uncovered(asked, settled);
  // A call that finds the store away keeps trying until its wait is over.
  const wasWaiting = record.entered === undefined && !record.resumes;
  if (wasWaiting && settled - asked < record.wait - EARLY) return false;
  const since = Math.max(asked, history.noise.shift(settled, -STORE_TIMEOUT));
  const { patience = STORE_TIMEOUT } = history.promises;
  return history.troubleOf(record, since, settled) || stalled > patience / 2;
}

/** For each outcome, whether the history explains it. */
const CAUSES = {
  ok: () => true,
  threw: (_, call) => call.throws,
  aborted: (_, call) => call.aborted <= call.settled,
  // These have checks of their own.
  skipped: () => true,
  deadlock: () => true,
  lost: (history, call) => hasCauseOfLoss(history, call, call.settled),
  unavailable: (history, call) =>
    hasCauseOfOutage(history, call) ||
    // A key that it had won was taken away before it could enter.
    (call.type === 'call' && history.mayBeBroken(call, call.settled)) ||
    (call.standsOn && hasCauseOfLoss(history, call, call.settled)) ||
    (history.get(call.instance).refusesWhenClosing &&
      history.get(call.instance).closed <= call.settled),
  busy(history, call, obstacles) {
    const { asked, settled, wait } = call;
    if (call.standsOn) return hasCauseOfLoss(history, call, settled);
    if (settled - asked < wait - EARLY) return false;
    return (
      timesWithoutRoom(obstacles, call, asked, settled, () => true).length > 0 ||
      history.troubleOf(call, asked, settled)
    );
  },
  gone(history, call) {
    const detached = history.get(call.resumes);
    const isLate = ({ settled }) => settled >= detached.left + detached.detachFor - EARLY;
    // It may have given way to a rival that was overtaken in its turn, or ran out of time.
    let contestEnd = call.settled;
    const rivals = history
      .resumersOf(detached)
      .toSorted((one, other) => one.asked - other.asked)
      .filter(({ asked, settled = Infinity }) => {
        if (asked <= contestEnd) contestEnd = Math.max(contestEnd, settled);
        return asked <= contestEnd;
      });
    return (
      rivals.some((rival) => isLate(rival) || history.takersOf(detached).includes(rival)) ||
      history.mayBeBroken(detached, call.settled) ||
      history.mayBeForgotten(detached, call.settled)
    );
  },
};

export function* failuresWithoutCause(history: History, obstacles) {
  const unexplained = (record, what = record.outcome) =>
    violation('no cause', `nothing explains the outcome "${what}"`, record);
  for (const call of history.calls) {
    if (call.outcome && !CAUSES[call.outcome]?.(history, call, obstacles)) yield unexplained(call);
    else if (
      call.told !== undefined &&
      call.outcome !== 'lost' &&
      !hasCauseOfLoss(history, call, call.told)
    )
      yield unexplained(call, 'lost');
  }
  const members = groupBy(history.calls, ({ scope }) => scope ?? []);
  for (const scope of history.scopes.filter(({ outcome = 'ok' }) => outcome !== 'ok')) {
    const wasLost = (call) => hasCauseOfLoss(history, call, scope.settled);
    if (scope.outcome !== 'lost' || !members.get(scope.id)?.some(wasLost)) yield unexplained(scope);
  }
  for (const force of history.forces.filter(
    ({ outcome = 'ok' }) => !['ok', 'gone'].includes(outcome),
  )) {
    if (force.outcome !== 'unavailable' || !CAUSES.unavailable(history, force))
      yield unexplained(force);
  }
}
