import { type History, violation } from './history.js';
import { areTooMany, groupBy, spansByKey } from './spans.js';

/** The server's clock counts whole milliseconds. */
const ROUNDING = 2;

/** The times in which each call certainly had a right to its keys. */
export function certainHolds(history: History) {
  const holds = history.calls.flatMap((call) => {
    if (call.entered === undefined || call.standsOn || call.told <= call.entered) return [];
    const { keys, limit, entered } = call;
    const { left = Infinity } = history.keeperOf(call);
    const workEnd = Math.min(left, call.told ?? Infinity, history.killedAt(call));
    const keptUntil = keptHoldEnd(history, call) - ROUNDING;
    return [{ call, keys, limit, from: entered, workEnd, to: Math.max(workEnd, keptUntil) }];
  });
  return spansByKey(holds);
}

function keptHoldEnd(history, call) {
  if (call.holdAtLeast && call.outcome !== 'lost') return call.asked + call.holdAtLeast;
  if (!call.detachFor || call.outcome !== 'ok') return -Infinity;
  return Math.min(call.left + call.detachFor, ...history.takersOf(call).map(({ asked }) => asked));
}

/** Why docs/guarantees.md allows this hold to be over at `time`, though nobody has told its holder. */
function excuseFor(history: History, { call, workEnd }, key, time) {
  // A detached list that has lost one key gives up the others when it is resumed.
  if (history.mayBeBroken(call, time, time > workEnd ? call.keys : [key]))
    return 'broken by an operator';
  if (time > workEnd) return history.mayBeForgotten(call, time) ? 'kept hold forgotten' : undefined;
  const isPastLease =
    time > history.shortlyBefore(call.asked) + call.ttl * history.promises.reliesOn;
  // A holder gives up a tenth of its `ttl` before anyone else can enter, unless it stands still.
  const since = time - 0.08 * call.ttl;
  const wasTold = call.told !== undefined || history.keeperOf(call).settled === undefined;
  const isExcused =
    isPastLease && wasTold && call.entered < since && history.wasFrozen(call, since, time);
  return isExcused ? 'frozen past its lease' : undefined;
}

export function* secondHolders(history: History, holds, excused) {
  for (const key of holds.keys) {
    let inside: any[] = [];
    for (const hold of holds(key).all) {
      inside = [...inside.filter(({ to }) => to > hold.from), hold];
      if (!areTooMany(inside)) continue;
      const excuses = inside.map((each) => excuseFor(history, each, key, hold.from));
      const unexcused = inside.filter((_, index) => !excuses[index]);
      const calls = inside.map(({ call }) => call);
      if (areTooMany(unexcused)) yield violation('second holder', `too many hold ${key}`, ...calls);
      else if (inside.every((each) => hold.from < each.workEnd && seemedWell(history, each.call)))
        yield violation('silent loss', `too many held ${key}, and none was told`, ...calls);
      else excused(excuses.find(Boolean));
    }
  }
}

/** A release that goes unanswered fails nothing, so only one that met no fault counts. */
function seemedWell(history: History, call) {
  const { outcome, left, settled } = history.keeperOf(call);
  return (
    call.outcome === 'ok' &&
    outcome === 'ok' &&
    settled - left < 1000 &&
    !history.troubleOf(call, left, settled)
  );
}

export function* fallingTokens(history: History, holds) {
  for (const key of holds.keys) {
    let highest;
    for (const { call } of holds(key).all) {
      if (call.limit !== 1 || call.resumes || !call.tokens) continue;
      const [token, before] = [call.tokens[key], highest?.tokens[key] ?? -Infinity];
      if (token > before) highest = call;
      // A grant that was broken on its way to the caller may enter after its successor.
      else if (token === before || !history.mayBeBroken(call, call.entered, [key]))
        yield violation('falling token', `the token of ${key} did not grow`, highest, call);
    }
  }
}

export function* misusedReceipts(history: History) {
  for (const call of history.calls.filter(({ detachFor }) => detachFor)) {
    const winners = history.takersOf(call).filter(({ entered }) => entered !== undefined);
    if (winners.length > 1) yield violation('receipt', 'it was used twice', call, ...winners);
    for (const winner of winners) {
      if (call.keys.some((key) => call.tokens[key] !== winner.tokens[key]))
        yield violation('receipt', 'the resumed lock has another token', call, winner);
      const end = history.soonAfter(call.settled + call.detachFor + history.promises.overrun);
      if (winner.asked > end)
        yield violation('receipt', 'it was used after its time', call, winner);
    }
  }
}

export function* repeatedTicks(history: History, excused) {
  const runs = history.calls.filter(
    ({ tick, entered, orNextTick }) => tick !== undefined && entered !== undefined && !orNextTick,
  );
  for (const [tick, [first, second]] of groupBy(runs, (run) => run.tick)) {
    if (!second) continue;
    const [earlier, later] = first.entered < second.entered ? [first, second] : [second, first];
    if (history.mayBeForgotten(earlier, later.entered)) excused('kept hold forgotten');
    else yield violation('tick', `tick ${tick} ran twice`, first, second);
  }
}

/** What each call can be blamed for without looking at the store's other users. */
export function* brokenCalls(history: History) {
  for (const call of history.calls) {
    if (call.entered > call.settled)
      yield violation('late work', 'it ran after its call had ended', call);
    if (call.told <= call.left && call.outcome === 'ok')
      yield violation('silent loss', 'it resolved though its lock was lost', call);
    if (call.firedBy && call.entered < history.get(call.firedBy).left)
      yield violation(
        'listener',
        'it entered before its scope had ended',
        call,
        history.get(call.firedBy),
      );
  }
  for (const [first, second] of groupBy(history.calls, ({ standsOn }) => standsOn ?? []).values()) {
    if (second?.entered < first.left && first.entered < second.left)
      yield violation('second holder', 'two re-entrant calls ran together', first, second);
  }
}

/**
 * Replays each transfer on accounts that refuse an outdated token. It reads both balances when it
 * enters, and writes them when it leaves, even if it has lost its lock by then.
 */
export function* lostMoney(history: History) {
  const accounts = new Map();
  const account = (key) =>
    accounts.get(key) ?? accounts.set(key, { balance: 0, fence: 0 }).get(key);
  const steps = history.calls
    .filter(
      ({ feature, keys, left }) =>
        feature === 'transfer' && keys.length === 2 && left !== undefined,
    )
    .flatMap((call) => [
      { call, at: call.entered, reads: true },
      { call, at: call.left, reads: false },
    ])
    .toSorted((one, other) => one.at - other.at);
  const seen = new Map();
  for (const [index, { call, reads }] of steps.entries()) {
    const { keys, tokens } = call;
    if (tokens && keys.some((key) => tokens[key] < account(key).fence)) continue;
    if (tokens) for (const key of keys) account(key).fence = tokens[key];
    if (reads)
      seen.set(
        call,
        keys.map((key) => account(key).balance),
      );
    else if (seen.has(call)) {
      const amount = 1 + (index % 997);
      account(keys[0]).balance = seen.get(call)[0] - amount;
      account(keys[1]).balance = seen.get(call)[1] + amount;
      seen.delete(call);
    }
  }
  const sum = [...accounts.values()].reduce((total, { balance }) => total + balance, 0);
  if (sum !== 0) yield violation('sum', `the sum of the accounts changed by ${sum}`);
}
