import { slotOf } from '../../../lib/stores/redis/scripts/hash-slot.js';
import { ModelRoster } from './model-roster.js';
import { clock, WALL_CLOCK } from './virtual-clock.js';

const WAITING_LEASE = 6000;

let processes = 0;

export const emptyData = () => ({ token: 0, roster: new ModelRoster(), queues: new Map() });

export const copyOf = ({ token, roster, queues }) => ({
  token,
  roster: roster.copy(),
  queues: structuredClone(queues),
});

/** One Redis process, with what the scripts do to every kind of ticket. A holder has a token. */
export class ModelRedis {
  readonly runId = `process-${processes++}`;
  readonly subscribers = new Map<any, string[]>();
  isAlive = true;
  /** A replica that works has `data` itself. One that has stalled has a copy from back then. */
  replica: undefined | { startedAt: number; stale?: any; stalledAt?: number };
  private useToken: any;

  constructor(
    public data: any = emptyData(),
    readonly startedAt = clock.now,
  ) {}

  private get now() {
    return WALL_CLOCK + clock.now;
  }

  info(section) {
    const uptime = Math.floor(clock.now / 1000) - Math.floor(this.startedAt / 1000);
    if (section === 'server')
      return `run_id:${this.runId}\nserver_time_usec:${this.now}000\nuptime_in_seconds:${uptime}`;
    if (!this.replica) return 'role:master\nconnected_slaves:0';
    const lag = Math.floor((clock.now - (this.replica.stalledAt ?? clock.now)) / 1000);
    return `role:master\nconnected_slaves:1\nslave0:ip=replica,port=1,state=online,offset=1,lag=${lag}`;
  }

  publish(channelPart, message) {
    const text = typeof message === 'string' ? message : JSON.stringify(message);
    for (const [client, channels] of this.subscribers) {
      const channel = channels.find((one) => one.includes(channelPart));
      if (channel) client.deliver(channel, text);
    }
  }

  ticketsOf(key): any[] {
    const tickets = (this.data.queues.get(key) ?? []).filter((one) => one.expiresAt > this.now);
    this.data.queues.set(key, tickets);
    return tickets;
  }

  runBatch(slot, steps, { epoch, seenToken, floor }) {
    const { data, now } = this;
    if (epoch !== '' && (data.roster.header?.epoch !== epoch || data.token < seenToken)) return [];
    let token = 0;
    this.useToken = (atLeast = 0) =>
      (data.token = token =
        Math.max(token || Math.max(now * 1000, data.token + 16, floor + 16), atLeast));
    const answers = steps.map((step) => this[step.name](step, slot));
    return [token, now * 1000, ...answers];
  }

  claim({ key, owner, ttl, holdAtLeast, limit, about }, _slot, mayQueue = true) {
    const [tickets, token, { now }] = [this.ticketsOf(key), this.useToken(), this];
    const own = tickets.find((one) => one.owner === owner);
    const ahead = tickets.filter(
      (one, index) => one !== own && (one.token || !own || index < tickets.indexOf(own)),
    );
    const ticket = Object.assign(own ?? { owner }, { limit: Math.min(limit, 9_999_999), about });
    const isIn = ticket.token || [ticket, ...ahead].every((one) => ahead.length < one.limit);
    if (!own && (isIn || mayQueue)) tickets.push(ticket);
    ticket.expiresAt = now + (isIn ? Math.max(ttl, holdAtLeast) : Math.min(ttl, WAITING_LEASE));
    if (isIn) Object.assign(ticket, { token, acquiredAt: now });
    return isIn ? 1 : [Math.min(ttl / 3, 2000, ahead[0].expiresAt - now + 1), ahead[0].about];
  }

  try(step, slot) {
    return this.claim(step, slot, false);
  }

  tryTogether(step, slot) {
    return this.try(step, slot);
  }

  renew({ key, owner, ttl }) {
    const hold = this.holder(key, owner);
    if (hold) hold.expiresAt = Math.max(hold.expiresAt, this.now + ttl);
    return hold ? (this.useToken(), 1) : 0;
  }

  release({ key, owner }) {
    const held = this.verify({ key, owner });
    const others = this.ticketsOf(key).filter((one) => one.owner !== owner);
    this.data.queues.set(key, others);
    const next = others.find(({ token }) => !token);
    if (next) this.publish(next.owner.slice(0, 12), next.owner);
    return held;
  }

  keep({ key, owner, terms }) {
    const hold = this.holder(key, owner);
    if (hold) hold.expiresAt = this.now + Number(terms.ttl);
    return hold ? 1 : this.release({ key, owner });
  }

  detach(step) {
    const kept = this.holder(step.key, step.owner);
    return kept ? [`${kept.token}`, kept.acquiredAt, 0] : this.resume(step);
  }

  resume({ key, owner, terms }) {
    const [hold, { now }] = [this.holder(key, owner) ?? this.holder(key, terms.from), this];
    if (!hold) return 0;
    const hadLeft = hold.expiresAt - now;
    Object.assign(hold, { owner, acquiredAt: now, expiresAt: now + Number(terms.ttl) });
    this.useToken();
    return [`${hold.token}`, now, hadLeft];
  }

  inspect({ key }) {
    const holders = this.ticketsOf(key).filter(({ token }) => token);
    const show = (one) => [one.owner, one.about, one.acquiredAt, one.expiresAt, `${one.token}`];
    return [this.ticketsOf(key).length - holders.length, ...holders.map(show)];
  }

  forceRelease({ key, owner }) {
    const hold = this.holder(key, owner);
    if (!hold) return 0;
    const ended = { key, lastsFor: hold.expiresAt - this.now + 60_000 };
    this.publish('roster', { facts: { [`ended:${owner}`]: ended } });
    this.publish(owner.slice(0, 12), owner);
    return this.release({ key, owner });
  }

  verify({ key, owner }) {
    return this.holder(key, owner) ? 1 : 0;
  }

  restate({ key, owner, terms: { lastsFor, limit, about, acquiredAt, ...terms } }) {
    const [token, expiresAt] = [Number(terms.token), this.now + Number(lastsFor)];
    const found = this.holder(key, owner);
    if (found) return ((found.expiresAt = Math.max(found.expiresAt, expiresAt)), 1);
    const isRival = (one) => one.token && (one.limit === 1 || limit === 1);
    const isLater = (one) => (one.token - token || one.acquiredAt - acquiredAt) > 0;
    const tickets = this.ticketsOf(key);
    if (tickets.some((one) => isRival(one) && isLater(one))) return 0;
    const staying = tickets.filter((one) => !isRival(one) && one.owner !== owner);
    this.data.queues.set(key, [{ owner, limit, about, token, acquiredAt, expiresAt }, ...staying]);
    this.useToken(token);
    return 2;
  }

  findTickets({ terms }, slot) {
    const keys = [...this.data.queues.keys()].filter((key) =>
      [undefined, slotOf(key)].includes(slot),
    );
    const describe = (key, { owner, expiresAt, limit, about, token, acquiredAt }) =>
      token
        ? [key, owner, expiresAt - this.now, limit, about, `${token}`, acquiredAt]
        : [key, owner];
    const found = keys.flatMap((key) => this.ticketsOf(key).map((one) => describe(key, one)));
    return ['0', ...found.filter(([, owner]) => terms.instances[owner.slice(0, 12)])];
  }

  prune() {
    return [0];
  }

  private holder(key, owner) {
    return this.ticketsOf(key).find((one) => one.owner === owner && one.token);
  }
}
