import { expect, onTestFinished, test } from 'vitest';
import { storeFromUrl } from '../../../lib/url.js';
import { openService } from '../../support/app.js';
import { sharedNow } from '../../support/clock.js';
import { startInstance } from '../../support/instances.js';
import { until } from '../../support/processes.js';

/**
 * The guarantees that span processes, for any store.
 * `url()` reaches the store; `behindProxy()` resolves `{ url, silence() }` for a link that can fail.
 * `slack` is how much later than one ttl the store may free a dead holder's key.
 */
export function processCases({ url, behindProxy, ttl = 1000, slack = 1500 }) {
  let count = 0;
  const begin = async (holderUrl = url()) => {
    const prefix = `lock:${process.pid}-${Date.now()}-${count++}:`;
    const holder = await startInstance({ url: holderUrl, prefix, ttl });
    onTestFinished(() => holder.kill());
    const store = await storeFromUrl(url());
    const locks = openService({ store, prefix, ttl, wait: '30s' });
    return { holder, locks, store };
  };

  test.for([
    ['exclusive', 'key', {}],
    ['several keys', ['key', 'other'], {}],
    ['shared', 'key', { shared: true }],
    ['permits', 'key', { permits: 2 }],
    ['fair', 'key', { fair: true }],
  ] as const)(
    'a killed holder is succeeded within one ttl, or the kind is refused: %s',
    async ([kind, keys, options]) => {
      const { holder, locks, store } = await begin();
      holder.send({ hold: keys, options });
      if (store.unsupported?.[kind]) {
        expect((await holder.report('rejected')).message).toContain(`needs ${kind}`);
        return;
      }
      const { tokens } = await holder.report('entered');
      expect(await locks.tryAcquire('key')).toBeNull();
      const next = locks.acquire(keys);
      await holder.kill();
      const killedAt = sharedNow();
      expect((await next).fencingTokens.key).toBeGreaterThan(tokens.key);
      expect(sharedNow() - killedAt).toBeLessThan(ttl + slack);
    },
  );

  test('holdAtLeast outlives a killed holder', async () => {
    const { holder, locks } = await begin();
    const holdAtLeast = ttl + slack + 500;
    const askedAt = sharedNow();
    holder.send({ hold: 'key', options: { holdAtLeast } });
    await holder.report('entered');
    await holder.kill();
    expect((await locks.withLock('key', sharedNow)) - askedAt).toBeGreaterThan(holdAtLeast);
  });

  test('a killed leader is succeeded within one ttl', async () => {
    const { holder, locks } = await begin();
    holder.send({ lead: 'poller' });
    await holder.report('entered');
    const candidate = locks.lead(
      'poller',
      ({ signal }) => new Promise((resolve) => (signal.onabort = resolve)),
    );
    expect(await locks.tryAcquire('poller')).toBeNull();
    expect(candidate.isLeader).toBe(false);
    await holder.kill();
    const killedAt = sharedNow();
    await until('it leads', () => candidate.isLeader);
    expect(sharedNow() - killedAt).toBeLessThan(ttl + slack);
  });

  test('a frozen holder survives, knows at once, and leaves its successor alone', async () => {
    const { holder, locks } = await begin();
    holder.send({ hold: 'key' });
    const { tokens } = await holder.report('entered');
    holder.freeze();
    const successor = await locks.acquire('key');
    holder.send({ finish: true });
    holder.thaw();
    expect((await holder.report('finishing')).held).toBe(false);
    expect((await holder.report('rejected')).name).toBe('LockLostError');
    expect(successor.fencingToken).toBeGreaterThan(tokens.key);
    expect((await locks.inspect('key'))?.holders.map(({ pid }) => pid)).toEqual([process.pid]);
    await successor.release();
  });

  test('a holder on a silent link is told before the next one enters', async () => {
    const link = await behindProxy();
    const { holder, locks } = await begin(link.url);
    holder.send({ hold: 'key', options: { ttl: 2 * ttl } });
    await holder.report('entered');
    link.silence();
    const enteredAt = await locks.withLock('key', sharedNow);
    expect((await holder.report('aborted')).unawareAt).toBeLessThan(enteredAt);
    holder.send({ finish: true });
    expect((await holder.report('rejected')).name).toBe('LockLostError');
  });

  test('nothing keeps a closed application alive', async () => {
    const { holder } = await begin();
    holder.send({ hold: 'key' });
    await holder.report('entered');
    holder.send({ finish: true });
    await holder.report('resolved');
    holder.child.disconnect();
    await until('it exits', () => holder.child.exitCode !== null);
    expect(holder.child.exitCode).toBe(0);
  });
}
