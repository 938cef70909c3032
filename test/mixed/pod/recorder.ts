import { getEventListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { sharedNow } from '../../support/clock.js';

const DEFAULT_WAIT = 10_000;
const OUTCOMES = { LOCK_BUSY: 'busy', LOCK_UNAVAILABLE: 'unavailable', LOCK_LOST: 'lost' };
const GIVEN_UP = new Error('The caller gave up');
const OWN_ERROR = new Error('The work failed');
const WATCHED = 500;

function failure(error) {
  if (error === GIVEN_UP) return { outcome: 'aborted' };
  if (error === OWN_ERROR) return { outcome: 'threw' };
  if (error.name === 'LockDeadlockError')
    return { outcome: 'deadlock', message: error.message, cycle: error.cycle };
  const outcome = OUTCOMES[error.code];
  return outcome ? { outcome, message: error.message } : { outcome: 'error', message: error.stack };
}

/**
 * Makes calls through the public API, and writes down what each asked for and saw. A call is
 * `{ feature, keys, options, work }` and more; `checker/history.ts` describes the record.
 */
export class Recorder {
  acquisitions = 0;
  private readonly watched: WeakRef<object>[] = [];
  /** Like an application's shutdown signal, it outlives the calls that are given it. */
  private readonly lifelong = new AbortController().signal;

  constructor(
    private readonly instance,
    readonly locks,
    private readonly journal,
    private readonly settings,
  ) {}

  withLock(call, during?) {
    return this.record(call, (record) => {
      const work = (lock) => this.work(record, lock, during);
      if (call.decorated) return this.locks.decorated(call.keys, work);
      return this.locks.withLock(call.keys, work, this.optionsOf(call, record));
    });
  }

  /** A second place in the source, because a scope lets the same place enter its keys again. */
  listener(call) {
    return this.record(call, (record) =>
      this.locks.withLock(call.keys, async (held) => this.work(record, held), call.options),
    );
  }

  /** With `call.detachFor`, `offer` gets the receipt. With `call.resumes`, it takes one back. */
  acquire(call, offer, receipt?) {
    return this.record(call, async (record) => {
      const options = this.optionsOf(call, record);
      const lock = await (receipt
        ? this.locks.resume(receipt)
        : this.locks[call.options.wait === 0 ? 'tryAcquire' : 'acquire'](call.keys, options));
      if (!lock) return receipt ? 'gone' : 'busy';
      await this.work(record, lock);
      if (!call.detachFor) return lock.release();
      const text = await lock.detach(call.detachFor);
      offer({ text, of: record.id, keys: call.keys, lasts: call.detachFor });
      return undefined;
    });
  }

  tick(call, every) {
    const tickIn = (delay) => Math.floor((Date.now() + delay) / every);
    return this.record({ ...call, tick: tickIn(0) }, async (record) => {
      const work = (lock) => this.work(record, lock);
      const run = this.locks.oncePerTick(call.keys[0], { every }, work);
      // A firing just before the next tick may count as a timer that is early for it.
      if (tickIn(25) !== record.tick) this.journal.amend(record, { orNextTick: true });
      await run;
      return record.entered === undefined ? 'skipped' : undefined;
    });
  }

  async scope(body) {
    const scope = this.journal.add({ type: 'scope', instance: this.instance, asked: sharedNow() });
    await this.settle(scope, () =>
      this.locks.keepLocksDuring(async () => {
        await body(scope);
        this.journal.amend(scope, { left: sharedNow() });
      }),
    );
  }

  async forceRelease(key, byOwner) {
    const facts = { type: 'force', instance: this.instance, keys: [key], asked: sharedNow() };
    await this.settle(this.journal.add(facts), async () => {
      const holder = byOwner && (await this.locks.inspect(key))?.holders[0];
      const broke = await this.locks.forceRelease(key, holder ? { owner: holder.owner } : {});
      return broke ? undefined : 'gone';
    });
  }

  async listed() {
    const keys: string[] = [];
    for await (const { key } of this.locks.list()) keys.push(key);
    return keys;
  }

  /** How many of the sampled locks and tickets cannot be collected. */
  async retained() {
    await sleep(0);
    gc!();
    const objects = this.watched.filter((reference) => reference.deref()).length;
    const listeners = getEventListeners(this.lifelong, 'abort').length;
    return { watched: this.watched.length, objects, listeners };
  }

  private record({ options = {} as any, ...call }, act) {
    const record = this.journal.add({
      type: 'call',
      instance: this.instance,
      ttl: this.settings.ttl,
      wait: DEFAULT_WAIT,
      ...call,
      ...options,
      asked: sharedNow(),
    });
    return this.settle(record, act);
  }

  private async settle(record, act) {
    const result = await act(record).then((outcome) => ({ outcome: outcome ?? 'ok' }), failure);
    return this.journal.amend(record, { settled: sharedNow(), ...result });
  }

  private optionsOf({ options, abortAfter }, record) {
    if (abortAfter === undefined) return options;
    if (abortAfter === 'never') return { ...options, signal: this.lifelong };
    const controller = new AbortController();
    setTimeout(() => {
      this.journal.amend(record, { aborted: sharedNow() });
      controller.abort(GIVEN_UP);
    }, abortAfter);
    return { ...options, signal: controller.signal };
  }

  /** Careless on purpose: it notes the signal and goes on, which leaves safety to the tokens. */
  private async work(record, lock, during?) {
    // The clock is read first, so a lock that says `held` was held at that time.
    const entered = sharedNow();
    const tell = (told) => record.told ?? this.journal.amend(record, { told });
    if (!lock.held) tell(entered);
    this.journal.amend(record, { entered, tokens: lock.fencingTokens });
    this.watch(lock);
    // Most real work never reads the signal, and so neither does the shortest work here.
    const listens = record.work > 0 || during || record.scope;
    if (listens) lock.signal.addEventListener('abort', () => tell(sharedNow()));
    await during?.(record);
    if (record.work > 0) await sleep(record.work);
    const left = sharedNow();
    if (!lock.held) tell(listens ? left : entered);
    this.journal.amend(record, { left });
    if (record.throws) throw OWN_ERROR;
  }

  private watch(lock) {
    if (this.acquisitions++ % 7 !== 0 || this.watched.length >= WATCHED) return;
    // Reading `tickets` keeps the lock from being passed on, so only a few are read.
    this.watched.push(new WeakRef(this.watched.length % 2 ? lock : lock.tickets[0]));
  }
}
