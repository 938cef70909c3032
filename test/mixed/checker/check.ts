import { failuresWithoutCause } from './causes.js';
import { wrongDeadlocks } from './circles.js';
import { History } from './history.js';
import { leftovers } from './leftovers.js';
import { possibleObstacles } from './obstacles.js';
import { idleKeys, missedTicks, overdueCalls, overtakenCalls } from './progress.js';
import * as safety from './safety.js';

/** Judges a run by the user docs alone. Nothing in this folder imports the library. */
export function check(records, promises, ending?) {
  const history = new History(records, promises);
  const excused = {};
  const excuse = (reason) => (excused[reason] = (excused[reason] ?? 0) + 1);
  const holds = safety.certainHolds(history);
  const violations = [
    ...safety.secondHolders(history, holds, excuse),
    ...safety.fallingTokens(history, holds),
    ...safety.misusedReceipts(history),
    ...safety.repeatedTicks(history, excuse),
    ...safety.brokenCalls(history),
    ...safety.lostMoney(history),
  ];
  if (promises.onlySafety) return { history, violations, excused };
  const obstacles = possibleObstacles(history, holds);
  const more = [
    ...idleKeys(history, obstacles),
    ...overdueCalls(history),
    ...missedTicks(history, obstacles),
    ...(promises.keepsOrder ? overtakenCalls(history, holds) : []),
    ...wrongDeadlocks(history, obstacles, holds),
    ...failuresWithoutCause(history, obstacles),
    ...(ending ? leftovers(history, ending, obstacles) : []),
  ];
  return { history, violations: [...violations, ...more], excused };
}
