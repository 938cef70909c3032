/**
 * The one rule for mutexes, read-write locks and semaphores: a ticket holds when fewer tickets
 * stand ahead of it than the smallest limit among them and itself.
 */
export function admits(ticketsAhead: number, smallestLimit: number): boolean {
  return ticketsAhead < smallestLimit;
}

/** How many tickets at the front of a queue hold the lock. A departure never demotes one. */
export function countHolders(queue: Iterable<{ readonly limit: number }>): number {
  let holders = 0;
  let smallestLimit = Infinity;
  for (const { limit } of queue) {
    smallestLimit = Math.min(smallestLimit, limit);
    if (!admits(holders, smallestLimit)) break;
    holders++;
  }
  return holders;
}
