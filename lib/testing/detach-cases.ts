import assert from 'node:assert/strict';
import { LockLostError } from '../contract/index.js';
import { until, type Cases } from './conformance-bench.js';

/** Holds that span requests. */
export const DETACH_CASES: Cases = {
  async 'a detached hold outlives its ttl and its application, and another resumes it'(bench) {
    const [first, second, rival] = [await bench.app(), await bench.app(), await bench.app()];
    const lock = await first.acquire(['b', 'a'], { ttl: bench.ttl });
    const receipt = await lock.detach('1 min');
    assert.match(receipt, /^[\w-]+$/);
    assert.equal(lock.held, false);
    await lock.release();
    await first.close();
    assert.equal(await rival.tryAcquire('a', { wait: 2 * bench.ttl }), null);

    const resumed = await second.resume(receipt, { ttl: bench.ttl });
    assert.deepEqual(resumed?.fencingTokens, lock.fencingTokens);
    assert.equal(await rival.tryAcquire('b', { wait: 2 * bench.ttl }), null);
    await resumed!.release();
    assert.ok((await rival.acquire('a')).fencingToken > lock.fencingTokens.a!);
  },

  async 'a waiter stays out through detaching and resuming, and enters after the release'(bench) {
    const [holder, waiting] = [await bench.app(), await bench.app()];
    let lock = await holder.acquire('key');
    let hasEntered = false;
    const waiter = waiting.withLock('key', () => (hasEntered = true));
    for (let round = 0; round < 5; round++)
      lock = (await holder.resume(await lock.detach('1 min')))!;
    assert.equal(hasEntered, false);
    await lock.release();
    await waiter;
  },

  async 'of several who resume at once, one wins, and the receipt is then used'(bench) {
    const apps = [await bench.app(), await bench.app(), await bench.app()];
    const receipt = await (await apps[0]!.acquire(['a', 'b'])).detach('1 min');
    const outcomes = await Promise.all([...apps, ...apps].map((app) => app.resume(receipt)));
    const winners = outcomes.filter((lock) => lock !== null);
    assert.equal(winners.length, 1);
    const second = await winners[0]!.detach('1 min');
    assert.equal(await apps[1]!.resume(receipt), null);
    assert.ok(await apps[1]!.resume(second));
  },

  async 'a repeat of a resume succeeds only while the winner still holds'(bench) {
    const [{ connection, ticket, win }, operator] = [await bench.bare(), await bench.app()];
    const [first, winner] = [ticket('key'), ticket('key')];
    const keeper = ticket('key').owner;
    await win(first);
    assert.equal(await connection.detach!(first, keeper, 60_000), true);
    const ask = async (): Promise<string> =>
      (await connection.resume!(keeper, winner)) ? 'holds' : 'is gone';
    // A store that cannot tell yet rejects, and the core then asks again.
    const resume = (): Promise<string> => until('it answers', () => ask().catch(() => undefined));
    assert.deepEqual([await resume(), await resume()], ['holds', 'holds']);
    assert.equal(await operator.forceRelease('key'), true);
    assert.equal(await resume(), 'is gone');
  },

  async 'a detached hold ends when its time is up, even if that is before its ttl'(bench) {
    const [holder, next] = [await bench.app(), await bench.app()];
    const lock = await holder.acquire('key', { ttl: '5 min' });
    const startedAt = performance.now();
    const receipt = await lock.detach(bench.ttl);
    const successor = await until('the key is free', () => next.tryAcquire('key'));
    assert.ok(performance.now() - startedAt >= bench.ttl - 5);
    assert.equal(await holder.resume(receipt), null);
    await successor.release();
  },

  async 'a broken hold can be neither detached nor resumed'(bench) {
    const [holder, operator] = [await bench.app(), await bench.app()];
    const receipt = await (await holder.acquire('detached')).detach('1 min');
    assert.equal(await operator.forceRelease('detached'), true);
    assert.equal(await holder.resume(receipt), null);
    const lock = await holder.acquire('held');
    await operator.forceRelease('held');
    await assert.rejects(lock.detach('1 min'), LockLostError);
    await operator.acquire(['detached', 'held']);
  },
};
