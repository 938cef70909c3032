import { setTimeout as sleep } from 'node:timers/promises';
import type { Fleet } from './fleet.js';

/** Faults of one instance. `replace` starts another on its route. See `server-faults.ts` for the answers. */
export function podFaults(fleet: Fleet, ttl, replace) {
  let scenes = 0;
  const call = (instance, keys, work, options) =>
    instance.ask('call', { feature: 'scene', keys, work, options });

  /** Makes sure that the victim dies as a reader of one key, and as a waiter with a long lease for another. */
  async function entangle(victim, survivor) {
    const [read, awaited] = [[`key-read${scenes}`], [`key-awaited${scenes++}`]];
    await call(victim, read, 10_000, { shared: true });
    await call(survivor, awaited, 1500, {});
    void call(victim, awaited, 0, { ttl: 30_000 });
    await sleep(200);
    return () => call(survivor, awaited, 0, { wait: 12_000 });
  }

  const breakLinks = (harm) => async (random) => {
    const { id, route } = random.pick(fleet.running);
    route.links.forEach(harm);
    await sleep(random.below(2 * ttl));
    for (const link of route.links) link.heal();
    return { instance: id, pause: 3000 };
  };

  return {
    async kill(random) {
      const victim = random.pick(fleet.running);
      const survivor = random.pick(fleet.running.filter((other) => other !== victim));
      const follow = await entangle(victim, survivor);
      await fleet.kill(victim);
      const followed = follow();
      await replace(victim);
      return { lingering: followed };
    },
    /** A new instance joins, and then an old one closes in the middle of its calls. */
    async deploy(random) {
      const old = random.pick(fleet.running);
      await replace(old);
      // What it leaves is over long before its lease would be.
      await call(old, [`key-kept${scenes++}`], 0, { shared: true, holdAtLeast: 1000, ttl: 30_000 });
      await fleet.close(old);
      return { lingering: sleep(3000) };
    },
    /** Half of the time for long enough that the others give it up for dead. */
    async freeze(random) {
      const { id, pod } = random.pick(fleet.running);
      pod.child.kill('SIGSTOP');
      await sleep(random.chance(0.5) ? 9000 : ttl + random.below(ttl));
      pod.child.kill('SIGCONT');
      return { instance: id, freezes: true, pause: 3000 };
    },
    cut: breakLinks((link) => link.cut(true)),
    silence: breakLinks((link) => link.silence()),
  };
}
