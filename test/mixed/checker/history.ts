import { groupBy, Spans, spansByKey } from './spans.js';

/** The library's default `storeTimeout`. */
export const STORE_TIMEOUT = 2000;
/** How long a message or a timer may take while nothing stalls. */
export const MOMENT = 300;
/** On a server that lags, a moment is this many of its round trips longer. */
const ROUND_TRIPS_IN_A_MOMENT = 10;
/** How long after its death an instance may still be waited for when Redis loses data. */
const STRUCK_OFF_AFTER = 8000;
/** The other instances on Redis learn at once of a kept hold that lasts longer than this. */
const LISTED_IF_LONGER = 10_000;
const TICK_MARK = 60_000;

/**
 * What happened in a run. Times are milliseconds on the clock that all processes share.
 *
 * - A `call` has `instance`, `keys` and its options, the times `asked`, `entered`, `told` (of a
 *   loss), `left` and `settled`, its `tokens` and its `outcome`. It may name its `scope`, its
 *   `caller`, the call whose key it `standsOn`, or the detached call that it `resumes`.
 * - A `scope` and a `force` have `asked`, `settled` and `outcome`, and a scope has `left`.
 * - An `instance` has its `pod`, its `roundTrip` if it is far away, and the times `closed` or `killed`.
 * - A `stall` is a time in which a `pod`, or else the store's server, did not run.
 * - A `lag` is the time that the server took over a ping, where that was slow but no stall.
 * - A `fault` lasts `from` and `to`, and its effects for `recovery` more. It strikes one `instance`,
 *   or else the servers. One that `forgets` makes a server lose data.
 *
 * `promises` has the module's `ttl`, and from the store's page `handOver`, `overrun`, `reliesOn`,
 * `restartsLeases`, and its `patience` with a silent server if that is not `storeTimeout`.
 */
export class History {
  readonly calls: any[];
  readonly scopes: any[];
  readonly forces: any[];
  readonly faults: any[];
  readonly instances: any[];
  /** Times in which the machine kept some process from running. No promise of speed counts them. */
  readonly noise: Spans;
  private readonly byId: Map<string, any>;

  private readonly stalls: any[];
  private readonly lags: Spans;
  private readonly resumers: Map<string, any[]>;
  private readonly breaks;
  private readonly troubles = new Map<string, Spans>();

  constructor(
    records,
    readonly promises,
  ) {
    const byType = groupBy(records, ({ type }) => type);
    const all = (type) => byType.get(type) ?? [];
    this.byId = new Map(records.map((record) => [record.id, record]));
    [this.calls, this.scopes, this.forces] = [all('call'), all('scope'), all('force')];
    [this.faults, this.stalls, this.instances] = [all('fault'), all('stall'), all('instance')];
    this.lags = new Spans(all('lag'));
    for (const call of this.calls) call.limit = call.shared ? Infinity : (call.permits ?? 1);
    this.resumers = groupBy(this.calls, ({ resumes }) => resumes ?? []);
    const isOnPurpose = (stall) =>
      this.faults.some(
        ({ instance, freezes, from, to }) =>
          freezes && this.get(instance).pod === stall.pod && from < stall.to && stall.from < to,
      );
    this.noise = new Spans(this.stalls.filter((stall) => !isOnPurpose(stall)));
    // One that got no answer may have been carried out later.
    const end = ({ outcome, asked, settled }) => (outcome === 'ok' ? settled : asked + 30_000);
    this.breaks = spansByKey(
      this.forces
        .filter(
          (force) => force.outcome !== 'gone' || this.troubleOf(force, force.asked, force.settled),
        )
        .map((force) => ({ keys: force.keys, from: force.asked, to: end(force) })),
    );
  }

  get(id) {
    return this.byId.get(id);
  }

  killedAt(record) {
    return this.get(record.instance).killed ?? Infinity;
  }

  /** What decides when a call's keys are released: its scope, if it entered in one. */
  keeperOf(call) {
    return call.scope && call.entered !== undefined ? this.get(call.scope) : call;
  }

  waitEnd(call) {
    return call.entered ?? call.settled ?? this.killedAt(call);
  }

  resumersOf(call) {
    return this.resumers.get(call.id) ?? [];
  }

  /** The calls that used this call's receipt, or may have. */
  takersOf(call) {
    // One that took a whole lease may have won the hold, and lost it before it heard so.
    const mayHaveWon = ({ outcome, asked, settled, ttl }) =>
      outcome !== 'gone' || settled - asked > ttl * this.promises.reliesOn;
    return this.resumersOf(call).filter(mayHaveWon);
  }

  /** When a lease that nobody renews has ended. Some stores start it afresh after each election. */
  leaseEnd(from, length) {
    let end = from + length;
    if (!this.promises.restartsLeases) return end;
    for (const fault of this.faults)
      if (!fault.instance && fault.from < end) end = Math.max(end, fault.to + length);
    return end;
  }

  /** A moment after or before a time, not counting stalls. */
  soonAfter(time) {
    return this.noise.shift(time, this.momentAt(time));
  }

  shortlyBefore(time) {
    return this.noise.shift(time, -this.momentAt(time));
  }

  /** Whether an operator may have broken the call's lock by `time`. */
  mayBeBroken(call, time, keys = call.keys) {
    const mayBeHit = (key) =>
      this.breaks(key).all.length > 0 &&
      // A call may inherit a grant that is a little older than itself.
      this.breaks(key).during(this.shortlyBefore(call.asked), time).length > 0;
    return keys.some(mayBeHit);
  }

  /** The faults that strike the record's instance or the servers, each until it has worn off. */
  troublesOf({ instance, ttl = 0 }) {
    const id = `${instance} ${ttl}`;
    if (!this.troubles.has(id)) {
      const faults = this.faults.filter((fault) => (fault.instance ?? instance) === instance);
      const spanOf = (fault) => ({ fault, from: fault.from, to: this.wornOff(fault, ttl) });
      this.troubles.set(id, new Spans(faults.map(spanOf)));
    }
    return this.troubles.get(id)!;
  }

  troubleOf(record, from, to) {
    return this.troublesOf(record).during(from, to).length > 0;
  }

  /** Whether the record's process stood still from `since` to `time`, but for the moment that waking takes. */
  wasFrozen({ instance }, since, time) {
    const { pod } = this.get(instance);
    const freezes = this.faults.filter((fault) => fault.freezes && fault.instance === instance);
    const stalls = this.stalls.filter((stall) => stall.pod === pod);
    return new Spans([...stalls, ...freezes]).uncovered(since, time) <= 100;
  }

  /** Whether a server lost data while the maker of a kept hold was away, and nobody else knew of it. */
  mayBeForgotten(call, time) {
    const { killed = Infinity, closed = Infinity } = this.get(call.instance);
    const outages = this.troublesOf(call).all.filter(({ fault }) => fault.instance);
    const absences = [...outages, { from: killed, to: Infinity }];
    const isListed = (call.detachFor ?? call.holdAtLeast ?? TICK_MARK) > LISTED_IF_LONGER;
    let listedAt = isListed ? this.soonAfter(call.settled ?? Infinity) : Infinity;
    // Only today's instances keep each other's holds.
    if (this.instances.some((instance) => instance.release !== 'today')) {
      listedAt = Infinity;
      absences.push({ from: closed, to: Infinity });
    }
    return this.faults.some(
      (fault) =>
        fault.forgets &&
        call.asked < fault.to &&
        fault.from < time &&
        absences.some(
          ({ from, to }) => from < Math.min(listedAt, this.wornOff(fault)) && to > fault.from,
        ),
    );
  }

  private momentAt(time) {
    const lags = this.lags.during(time - MOMENT, time + MOMENT).map(({ from, to }) => to - from);
    return MOMENT + ROUND_TRIPS_IN_A_MOMENT * Math.max(0, ...lags);
  }

  /** After a loss of data, calls may have to outwait the lease of an instance that has just gone away. */
  private wornOff(fault, ttl = 0) {
    const { from, to, recovery, forgets } = fault;
    const wentBefore = (loss, time) =>
      loss.forgets && time < loss.to + loss.recovery && time > loss.from - STRUCK_OFF_AFTER;
    // One that an earlier loss has met cannot be struck off, because the records of its holds are gone.
    const isAwaited = ({ id, killed }) =>
      wentBefore(fault, killed) ||
      (this.faults.some((loss) => loss.from < from && wentBefore(loss, killed)) &&
        this.calls.some(
          (call) => call.instance === id && from < killed + STRUCK_OFF_AFTER + call.ttl,
        ));
    const isCutOff = (other) =>
      other.instance && other.from < to + recovery && other.to + other.recovery > from;
    const isOneAway = forgets && (this.instances.some(isAwaited) || this.faults.some(isCutOff));
    return this.noise.shift(to, recovery + (isOneAway ? Math.max(ttl, this.promises.ttl) : 0));
  }
}

/** A record as one line, for a report. */
export function describe({ id, instance, type, feature = type, keys = [], ...rest }) {
  const facts = Object.entries(rest)
    .filter(([name]) => name !== 'limit')
    .map(
      ([name, value]) =>
        `${name}=${typeof value === 'number' ? value.toFixed(0) : JSON.stringify(value)}`,
    );
  return `${feature} ${id} of ${instance} on [${keys.join()}] ${facts.join(' ')}`;
}

export const violation = (check, text, ...records) => ({ check, text, records });
