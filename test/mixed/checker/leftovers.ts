import { type History, violation } from './history.js';

/** An async context stays with the timer or the socket that was made in it, and keeps its lock. */
const PINNED_BY_CONTEXTS = 8;

/** The workload's key in a name that a store has made of it. */
export const keyIn = (name) => /key-[a-z]+\d*/.exec(name)?.[0];

/**
 * `ending` is what was found `at` the end: the keys that were `listed`, the names that were
 * `stored`, what each instance `retained`, and the processes that did not exit cleanly.
 */
export function* leftovers(
  history: History,
  { at, listed, stored, retained, badExits },
  obstacles,
) {
  const isAllowed = (name) => {
    const key = keyIn(name);
    // A tick's mark stays for a minute.
    return (
      key === 'key-tick' ||
      obstacles(key)
        .during(at)
        .some(({ holds }) => holds)
    );
  };
  // Nobody asks again for the key under which a killed instance noted its waits, so it is swept late.
  const notes = new Set<string>(stored.filter((name) => name.includes('waits')));
  const areOfTheDead = notes.size <= history.instances.filter(({ killed }) => killed).length;
  for (const name of new Set<string>([...listed, ...stored]))
    if (!isAllowed(name) && !(notes.has(name) && areOfTheDead))
      yield violation('left in the store', JSON.stringify(name));
  for (const { instance, watched, objects, listeners } of retained) {
    if (objects > PINNED_BY_CONTEXTS || listeners > 0)
      yield violation(
        'left in the heap',
        `${instance} keeps ${objects} of ${watched} sampled objects, and ${listeners} listeners`,
      );
  }
  for (const text of badExits) yield violation('process', text);
}
