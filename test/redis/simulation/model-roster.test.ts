import { Redis } from 'ioredis';
import { expect, onTestFinished, test } from 'vitest';
import { runRosterScript } from '../../../lib/stores/redis/primary/recovery/roster-script.js';
import { KeyLayout } from '../../../lib/stores/redis/scripts/key-layout.js';
import { seeded } from '../../support/random.js';
import { startRedis } from '../../support/redis.js';
import { emptyData } from './model-redis.js';

const layout = new KeyLayout('', 'lock:', 0);

/** The real script, on a clock that the test sets. */
async function connect() {
  const client = new Redis((await startRedis()).url);
  onTestFinished(() => client.disconnect());
  const real = {
    now: 1_800_000_000_000,
    client,
    evalsha: () => Promise.reject(new Error('NOSCRIPT')),
    eval(source, ...args) {
      const time = `{ ${Math.floor(real.now / 1000)}, ${(real.now % 1000) * 1000} }`;
      expect(source).toContain("try('TIME')");
      return client.call('eval', source.replace("try('TIME')", time), ...args);
    },
    run: (request) => runRosterScript(real as any, layout, 0, request),
  };
  return real;
}

function anyRequest(random, step, { roster: { header, facts }, token }, now) {
  const maybe = (value, chance = 0.2) => (random.chance(chance) ? value : undefined);
  const name = `instance:${random.below(4)}`;
  const version = header?.version ?? 0;
  const common = {
    epoch: maybe('another', 0.1) ?? header?.epoch ?? '',
    since: Math.max(version - random.pick([-1, 0, 0, 0, 1, 1, 3, 20]), 0),
  };
  const seenToken = token + random.pick([-1, 0, 0, 0, 0, 16]);
  if (random.chance(0.1)) {
    const process = { runId: maybe('other') ?? 'one', isFirst: random.chance(0.5), startedAt: 1 };
    const check = { newEpoch: `e${step}`, seenToken, seenOpenedAt: maybe(9e12, 0.5) ?? 0 };
    return { ...common, check: { ...check, ...process } };
  }
  if (random.chance(0.3))
    return { ...common, watches: true, stamp: maybe([name, facts.get(name)?.serial ?? 1], 0.7) };
  const fact = random.pick([
    [name, random.below(step) + 0.5, 9e8, { isActive: random.chance(0.8) }],
    [`hold:${random.below(50)}`, random.below(9), 9e8, { isEnded: maybe(true) ?? false }],
  ]);
  return {
    ...common,
    seenToken,
    facts: maybe([fact], 0.8),
    header: maybe({ isClosed: true }),
    onlyIfOpen: maybe(true),
    onlyAtVersion: maybe(version - random.below(2)),
    staleBefore: maybe(now - 5000),
  };
}

test("the simulation's roster answers as the real script does", async () => {
  const [real, random] = [await connect(), seeded(1)];
  let [data, strikes] = [emptyData(), 0];
  for (let step = 1; step < 1500; step++) {
    real.now += random.pick([1, 10, 700]);
    const request: any = anyRequest(random, step, data, real.now);
    const { reply, news } = data.roster.run(data, request, real.now);
    const { cannotPublish, ...answer } = await real.run(request);
    const withSets = (one) => ({ ...one, stale: new Set(one.stale) });
    expect(withSets(reply), `step ${step}`).toEqual(withSets(answer));
    expect(news !== undefined, `step ${step} publishes`).toBe(cannotPublish !== undefined);
    if (request.watches && answer.stale) strikes++;
    if (random.chance(0.005)) [data] = [emptyData(), await real.client.flushall()];
  }
  expect(strikes).toBeGreaterThan(5);
});

test('the roster is read in pages, and drops expired facts and all but the newest endings', async () => {
  const real = await connect();
  const check = { newEpoch: 'one', seenToken: 0, seenOpenedAt: 0 };
  await real.run({ epoch: '', since: 0, check });
  const ending = (serial) => [`hold:${serial}`, serial, 9000, { key: 'k', isEnded: true }];
  const facts = Array.from({ length: 2100 }, (_, index) => ending(2100 - index));
  await real.run({ epoch: 'one', since: 0, facts: [['instance:brief', 1, 10, {}], ...facts] });
  real.now += 11;
  await real.run({ epoch: 'one', since: 0, header: { isClosed: true } });

  const serials: number[] = [];
  let reply;
  do {
    reply = await real.run({ epoch: 'one', since: reply?.upTo ?? 0 });
    expect(reply.facts.length).toBeLessThanOrEqual(500);
    serials.push(...reply.facts.map(([, serial]) => serial));
  } while (reply.upTo < reply.header.version);
  expect(serials).toEqual(facts.slice(0, 2000).map(([, serial]) => serial));
  expect(reply.header.droppedUpTo).toBeGreaterThan(2000);
  expect(await real.client.hlen('lock:\0roster')).toBe(2000 + 1);
});
