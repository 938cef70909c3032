import { Redis } from 'ioredis';
import { expect, onTestFinished, vi } from 'vitest';
import { RedisLockStore } from '../../../lib/index.js';
import { KeptHolds } from '../../../lib/stores/redis/primary/recovery/kept-holds.js';
import { seeded } from '../../support/random.js';
import { storedFor } from '../../support/redis.js';
import { CLOCK_KEY, useMovableClock } from './movable-clock.js';
import { Reference } from './reference.js';

const MINUTE = 60_000;
const [TTL, KEEP, HOLD_AT_LEAST] = [1.5 * MINUTE, 2.5 * MINUTE, 3.5 * MINUTE];
const KEYS = ['lock:a', 'lock:a', 'lock:b'];
const STEPS = 'claim claim claim claim renew release release keep force detach resume inspect';

const sorted = (owners) => owners.toSorted((one, other) => one.localeCompare(other));

/** One seed's steps, each given to the reference and to Redis. */
class Program {
  readonly everyTicket: any[] = [];
  readonly reference = new Reference();
  readonly history: string[] = [];
  /** The tickets that this round has renewed. */
  readonly renewing = new Set();
  hasAdvanced = false;
  private readonly tickets: any[];
  private readonly keepers: any[] = [];

  constructor(
    private readonly seed,
    private readonly random,
    private readonly connection,
  ) {
    this.tickets = Array.from({ length: 7 }, () => this.newTicket());
  }

  /** Returns the step's name, the right answer, and Redis's. */
  step(): [string, unknown, any] {
    const { random, reference, connection, tickets } = this;
    const [picked, index] = [random.pick(STEPS.split(' ')), random.below(tickets.length)];
    const ticket = tickets[index];
    // The news of a break may overtake the answer to a renewal, which then rightly says "gone".
    const name = picked === 'force' && this.renewing.has(ticket) ? 'inspect' : picked;
    // Any ticket may be renewed or released, but one that has ended is never claimed again.
    const any = random.chance(0.8) ? ticket : random.pick(this.everyTicket);
    if (['keep', 'force', 'detach'].includes(name)) tickets[index] = this.newTicket();
    this.history.push(
      `${name} ${JSON.stringify({ ...(['renew', 'release'].includes(name) ? any : ticket), storeState: undefined })}`,
    );
    const both = (expected, actual): [string, unknown, any] => [name, expected, actual];
    const truthy = async (answer) => Boolean(await answer);
    switch (name) {
      case 'claim': {
        const answer = Promise.resolve(connection.claim(ticket, ticket.queues));
        return both(
          reference.claim(ticket, ticket.queues),
          answer.then(({ held }) => held),
        );
      }
      case 'renew':
        this.renewing.add(any);
        return both(reference.renew(any), truthy(connection.renew(any)));
      case 'release':
        return both(reference.release(any, 0), connection.release(any, 0));
      case 'keep':
        return both(reference.release(ticket, KEEP), connection.release(ticket, KEEP));
      case 'force':
        return both(
          reference.forceRelease(ticket),
          connection.forceRelease(ticket.key, ticket.owner),
        );
      case 'detach': {
        const keeper = this.newTicket({ key: ticket.key, limit: 1 });
        this.keepers.push(keeper);
        const expected = reference.handOver(ticket, keeper.owner, KEEP);
        return both(expected, connection.detach(ticket, keeper.owner, KEEP));
      }
      case 'resume': {
        const keeper = random.pick(this.keepers) ?? this.newTicket({ limit: 1 });
        const next = (tickets[index] = this.newTicket({ key: keeper.key, limit: 1 }));
        const expected = reference.handOver(keeper, next.owner, TTL);
        return both(expected, truthy(connection.resume(keeper.owner, next)));
      }
      default:
        return both(...this.inspect(ticket.key));
    }
  }

  advance() {
    this.reference.advance(MINUTE);
    this.hasAdvanced = true;
    this.history.push('a minute passes');
    for (const [index, ticket] of this.tickets.entries())
      if (!this.reference.holding(ticket)) this.tickets[index] = this.newTicket();
  }

  /** Waiters that have died are counted until they reach the front. */
  private inspect(key): [unknown, unknown] {
    const { reference, hasAdvanced } = this;
    const holders = sorted(reference.holders(key));
    const waiting = holders.length > 0 && !hasAdvanced ? reference.waiting(key) : undefined;
    const actual = this.connection.inspect(key).then((record) => ({
      holders: sorted(record?.holders.map(({ owner }) => owner) ?? []),
      waiting: hasAdvanced ? undefined : record?.waiting,
    }));
    return [{ holders, waiting }, actual];
  }

  private newTicket(overrides = {}) {
    const { random, everyTicket } = this;
    const ticket = {
      key: random.pick(KEYS),
      owner: `instance-one${`${this.seed}-${everyTicket.length}`.padStart(12, '0')}`,
      limit: random.pick([1, 1, 1, 2, 3, Infinity]),
      ttl: TTL,
      holdAtLeast: random.chance(0.2) ? HOLD_AT_LEAST : 0,
      about: 'x',
      queues: random.chance(0.8),
      ...overrides,
    };
    everyTicket.push(ticket);
    return ticket;
  }
}

async function playProgram(seed, connection, client, tally) {
  const random = seeded(seed);
  const program = new Program(seed, random, connection);
  const { reference } = program;
  for (let round = 0; round < 25; round++) {
    program.renewing.clear();
    const steps = Array.from({ length: 1 + random.below(5) }, () => program.step());
    const actual = await Promise.all(steps.map(async ([name, , answer]) => [name, await answer]));
    expect(actual, `seed ${seed}:\n${program.history.join('\n')}\n`).toEqual(
      steps.map((step) => step.slice(0, 2)),
    );
    for (const [name, answer] of steps) tally.add(`${name} ${Boolean(answer)}`);

    const key = random.pick(KEYS);
    if (random.chance(0.1)) {
      program.advance();
      await client.incrby(CLOCK_KEY, MINUTE);
      for (const one of new Set(KEYS)) {
        const left = await client.pttl(one);
        if (left >= 0) await client.pexpire(one, left - MINUTE);
      }
    } else if (reference.holders(key)[0] === 'theirs') {
      reference.setForeign(key, false);
      await client.del(key);
      program.history.push(`another library releases ${key}`);
    } else if (random.chance(0.2) && (await client.set(key, 'theirs', 'NX'))) {
      expect(reference.holders(key), `seed ${seed}: another library got in`).toEqual([]);
      reference.setForeign(key, true);
      program.history.push(`another library takes ${key}`);
      tally.add('foreign true');
    }
  }
  for (const key of KEYS) if (reference.holders(key)[0] === 'theirs') await client.del(key);
  await Promise.all(program.everyTicket.map(async (ticket) => connection.release(ticket, 0)));
}

/** Plays random batches of every operation, with time passing and another library in between. */
export async function checkPrograms(redis, seeds) {
  useMovableClock();
  // The news of a broken hold could overtake the answer to a renewal that came just before.
  const deaf = vi.spyOn(KeptHolds.prototype, 'hearEnded').mockImplementation(() => {});
  onTestFinished(() => deaf.mockRestore());
  const quiet = { nudge() {}, warn() {}, log() {} };
  const context = { prefix: 'lock:', instanceId: 'instance-one', ttl: TTL, timeout: 20_000 };
  const connection = new RedisLockStore(redis.url).open({ ...context, ...quiet });
  const client = new Redis(redis.url);
  onTestFinished(() => connection.close());
  onTestFinished(() => client.disconnect());
  await connection.ping();
  const tally = new Set<string>();
  for (let seed = 1; seed <= seeds; seed++) {
    await playProgram(seed, connection, client, tally);
    const left = (await storedFor(redis)).filter((name) => name !== CLOCK_KEY);
    expect(left, `seed ${seed}`).toEqual([]);
  }
  // Each of the 7 operations has both succeeded and failed, beside inspect and the other library.
  expect(tally.size).toBe(2 * 7 + 2);
}
