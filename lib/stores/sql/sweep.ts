import type { Lane } from './lane.js';
import type { Front } from './queues.js';

const PAGE_SIZE = 1000;

/** Deletes a ticket if its lease has ended. */
export function expire(lane: Lane, owner: string): Promise<boolean> {
  return lane.ask('change', { action: 'expire', owner, lease: 0 });
}

/** Deletes the expired tickets of one key or of all. A guarded one stays. */
export async function sweep(lane: Lane, key?: string): Promise<void> {
  for (let more = true; more;) {
    const rows = await lane.ask('query', (sql) => sql.expired(PAGE_SIZE, key));
    const deleted = await Promise.all(rows.map(([owner]) => expire(lane, String(owner))));
    more = rows.length === PAGE_SIZE && deleted.includes(true);
  }
}

/** Asks for a key's front, and again if it had to delete expired tickets. */
export async function sweptFront(
  lane: Lane,
  key: string,
  ask: () => Promise<Front>,
): Promise<Front> {
  const front = await ask();
  if (front.nextExpiry >= 0) return front;
  await sweep(lane, key);
  return ask();
}
