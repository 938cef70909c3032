// Stands in for ioredis and for the two modules that call scripts. All else is the real store.
import { EventEmitter } from 'node:events';
import { clock, WALL_CLOCK } from './virtual-clock.js';

const CLOSED = 'Connection is closed.';

/** Messages that arrive in order, after a random delay, unless the pod's link is silent. */
class Pipe {
  private readonly messages: (() => void)[] = [];
  private isMoving = false;

  constructor(
    private readonly pod,
    private readonly receiver,
  ) {}

  send(message) {
    this.messages.push(message);
    this.move();
  }

  move() {
    if (this.isMoving || this.messages.length === 0) return;
    this.isMoving = true;
    const { world, isSlow, distance } = this.pod;
    const { random } = world;
    const delay = isSlow && random.chance(0.3) ? random.below(400) : distance + random.below(4);
    const arrive = () => {
      this.isMoving = false;
      const isHeld = this.pod.isSilent || (this.pod.isMute && !this.receiver);
      if (!isHeld) for (const message of this.messages.splice(0)) message();
    };
    clock.set(this.receiver, arrive, delay);
  }
}

/** One connection of the pod whose code makes it. */
export class Redis extends EventEmitter {
  status = 'wait';
  server: any;
  readonly stream = { cork() {}, uncork() {}, on() {} };
  private readonly pod = clock.current;
  private readonly out = new Pipe(this.pod, undefined);
  private readonly back = new Pipe(this.pod, this.pod);
  private readonly pending = new Set<any>();

  constructor(readonly options) {
    super();
  }

  async connect() {
    this.server = this.pod.world.server;
    this.pod.connections.add(this);
    const isAccepted = await this.ask(() => this.server.isAlive && !this.pod.isRefused, true);
    if (!isAccepted) throw new Error('connect ECONNREFUSED');
    this.status = 'ready';
  }

  disconnect() {
    this.status = 'end';
    this.pod.connections.delete(this);
    this.server?.subscribers.delete(this);
    for (const reject of this.pending) reject(new Error(CLOSED));
  }

  /** The other side ends the connection. What it had sent is lost. */
  reset() {
    this.back.send(() => {
      this.disconnect();
      this.emit('end');
    });
    this.server = { ...this.server, isAlive: false };
  }

  heal() {
    this.out.move();
    this.back.move();
  }

  /** What was sent before a connection ended still runs, if the server is alive. */
  ask(run, isHandshake = false, delayOf: (answer) => number = () => 0): Promise<any> {
    if (this.status === 'end') return Promise.reject(new Error(CLOSED));
    return new Promise((resolve, reject) => {
      this.pending.add(reject);
      this.out.send(() => {
        if (!this.server.isAlive && !isHandshake) return;
        const answer = run(this.server);
        const reply = () => this.back.send(() => this.pending.delete(reject) && resolve(answer));
        const delay = delayOf(answer);
        if (delay > 0) clock.set(undefined, reply, delay);
        else reply();
      });
    });
  }

  info(section) {
    return this.ask((server) => server.info(section));
  }

  ping() {
    return this.ask(() => 'PONG');
  }

  wait(needed, timeout) {
    const confirming = ({ replica }) => Number(replica !== undefined && !replica.stale);
    return this.ask(confirming, false, (count) => (count < needed ? timeout : 0));
  }

  hget() {
    return this.ask(({ data }) => data.roster.header?.epoch ?? null);
  }

  /** The store's probe for slots. */
  async eval() {
    if (this.pod.world.hasSlots) throw new Error('CROSSSLOT');
  }

  subscribe(...channels) {
    return this.ask((server) => server.subscribers.set(this, channels).size);
  }

  deliver(channel, message) {
    this.back.send(() => this.status === 'ready' && this.emit('message', channel, message));
  }
}

export const FIRST_ANSWER = 2;

export class ScriptCalls {
  readonly loaded = new Set();

  constructor(
    private readonly instance,
    private readonly link,
  ) {}

  async run(batch, epoch) {
    const { layout, tokens } = this.instance;
    const isOneSlot = layout.onlySlot !== undefined;
    const expected = { epoch, seenToken: isOneSlot ? tokens.greatest : 0, floor: tokens.greatest };
    const steps = batch.requests.map(({ operation, target, owner, lease, terms }) => {
      const { ttl, holdAtLeast, limit, about } = lease ?? {};
      return { name: operation.name, key: target, owner, ttl, holdAtLeast, limit, about, terms };
    });
    // As on a real connection, this marks the slot as used.
    layout.helperKeys(batch.slot);
    const slot = isOneSlot ? undefined : batch.slot;
    if (!this.link.client) throw new Error(CLOSED);
    const { pod, server } = this.link.client;
    pod.isMute ||= pod.stallsAtRestating && steps[0].name === 'restate';
    const reply = await this.link.client.ask(() => server.runBatch(slot, steps, expected));
    if (server === pod.world.server) for (const { key } of steps) pod.answeredAt[key] = clock.now;
    return reply;
  }
}

export function runRosterScript(client, _layout, home, request) {
  return client.ask((server) => {
    const { reply, news } = server.data.roster.run(server.data, request, WALL_CLOCK + clock.now);
    const { check, epoch, facts = '', header = '' } = request;
    if (news && !news.isWatched)
      client.pod.world.trace(
        client.pod.name,
        server.runId,
        check ? 'opens' : '',
        epoch,
        facts,
        header,
      );
    if (news) server.publish('roster', { ...news, home });
    return reply;
  });
}
