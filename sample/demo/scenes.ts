import { setTimeout as sleep } from 'node:timers/promises';
import { merge, take } from 'rxjs';
import type { Coupon } from '../coupons/coupon.service.js';
import type { Database } from '../database.js';
import type { Instance, TimedEvent } from './instance.js';
import { balances, eventsOn, firstEventOn, post } from './requests.js';
import type { ThrowawayRedis } from './throwaway-redis.js';
import { timeline } from './timeline.js';

/** Prints what happened and answers whether it was what the library promises. */
export type Scene = (
  instances: Instance[],
  database: Database,
  redis: ThrowawayRedis | undefined,
) => Promise<boolean>;

const CLAIMS = 50;

const coupons: Scene = async (instances, database) => {
  const claimAtOnce = async (user: string, route: string): Promise<number> => {
    const claims = Array.from({ length: CLAIMS }, (_, index) =>
      post(instances[index % instances.length]!, `/coupons/${user}${route}`),
    );
    const failed = (await Promise.all(claims)).find(({ status }) => status !== 201);
    if (failed) throw new Error(`A claim got ${failed.status} ${String(failed.body.message)}`);
    return (await database.readAll<Coupon>(`coupon/${user}/`)).length;
  };
  console.log(`${CLAIMS} simultaneous claims of a one-per-user coupon`);
  console.log(`  without the lock: ${await claimAtOnce('alice', '/without-lock')} coupons`);

  const streams = instances.map((instance) => eventsOn(instance, 'coupon:bob'));
  const events = streams.map((stream) => {
    const seen: TimedEvent[] = [];
    stream.subscribe((event) => seen.push(event));
    return seen;
  });
  const allReported = merge(...streams)
    .pipe(take(2 * CLAIMS))
    .forEach(() => {});
  const issued = await claimAtOnce('bob', '');
  await allReported;
  console.log(
    `  with @WithLock:   ${issued} coupon${issued === 1 ? '' : 's'}\n\n${timeline(events)}`,
  );
  return issued === 1;
};

const watchdog: Scene = async ([first, second]) => {
  console.log('A report takes 3 s under a lock whose ttl is 1 s');
  const acquired = firstEventOn(first!, 'report');
  const report = post(first!, '/reports');
  await acquired;
  await sleep(2000);
  const rival = await post(second!, '/reports');
  console.log(`  after 2 s, instance 2 gets ${rival.status}: the watchdog has kept the lock`);
  const { status } = await report;
  console.log(`  after 3 s, instance 1 gets ${status}`);
  return rival.status === 409 && status === 201;
};

const transfers: Scene = async (instances) => {
  console.log('12 simultaneous transfers of 5 between two accounts of 100: 8 one way, 4 back');
  const sent = Array.from({ length: 12 }, (_, index) => {
    const [from, to] = index < 8 ? ['ann', 'ben'] : ['ben', 'ann'];
    return post(instances[index % instances.length]!, '/transfers', {
      id: `t${index}`,
      from,
      to,
      amount: 5,
    });
  });
  await Promise.all(sent);
  const [ann, ben] = await balances(instances[0]!, 'ann', 'ben');
  console.log(`  balances: ${ann} and ${ben}`);
  return ann === 80 && ben === 120;
};

const frozenHolder: Scene = async ([first, second]) => {
  console.log('Instance 1 is frozen past its ttl during a transfer of 30, and the client retries');
  if (!first!.child || process.platform === 'win32') {
    console.log('  not shown: it needs separate processes and SIGSTOP');
    return true;
  }
  const transfer = { id: 'frozen', from: 'cat', to: 'dan', amount: 30 };
  const acquired = firstEventOn(first!, 'account:cat');
  const original = post(first!, '/transfers', transfer);
  await acquired;
  first!.child.kill('SIGSTOP');
  const retry = await post(second!, '/transfers', transfer).finally(() =>
    first!.child!.kill('SIGCONT'),
  );
  console.log(`  instance 2 takes over: ${String(retry.body.outcome)}`);
  const { status, body } = await original;
  console.log(`  instance 1 wakes and gets ${status}: ${String(body.message ?? body.outcome)}`);
  const [cat, dan] = await balances(second!, 'cat', 'dan');
  console.log(`  balances: ${cat} and ${dan}`);
  return cat === 70 && dan === 130;
};

const seatHold: Scene = async ([first, second, third]) => {
  console.log('A seat is held during check-out, across requests and instances');
  // A new name, because a store that the demo was given may remember its last run.
  const seat = `/seats/${Date.now()}`;
  const { body } = await post(first!, `${seat}/hold`);
  const rival = await post(second!, `${seat}/hold`);
  console.log(
    `  instance 1 gives out a receipt; another customer on instance 2 gets ${rival.status}`,
  );
  const bought = await post(third!, `${seat}/buy`, body);
  const again = await post(first!, `${seat}/buy`, body);
  console.log(
    `  the receipt gets ${bought.status} on instance 3, and ${again.status} when it is used again`,
  );
  return rival.status === 409 && bought.status === 201 && again.status === 410;
};

const carts: Scene = async ([first, second]) => {
  console.log('Two carts lock tea and milk in opposite orders, each in its transaction');
  const startedAt = performance.now();
  const answers = await Promise.all([
    post(first!, '/carts', { items: ['tea', 'milk'] }),
    post(second!, '/carts', { items: ['milk', 'tea'] }),
  ]);
  const attempts = answers.map(({ body }) => Number(body.attempts));
  const time = Math.round(performance.now() - startedAt);
  console.log(`  one gets LockDeadlockError and retries: ${attempts.join(' and ')} attempts`);
  console.log(`  they get ${answers.map(({ status }) => status).join(' and ')} within ${time} ms`);
  return attempts[0]! + attempts[1]! === 3;
};

const redisCrash: Scene = async ([first, second], _, redis) => {
  console.log('Redis is killed, and comes back empty, while a report runs');
  if (!redis) {
    console.log('  not shown: it needs the throwaway redis-server');
    return true;
  }
  const acquired = firstEventOn(first!, 'report');
  const report = post(first!, '/reports');
  await acquired;
  const killedAt = performance.now();
  await redis.crash();
  const other = await post(second!, '/coupons/carol');
  const pause = Math.round(performance.now() - killedAt);
  console.log(`  a call on another key gets ${other.status}, ${pause} ms after the kill`);
  const rival = await post(second!, '/reports');
  console.log(`  instance 2 asks for the report's key and gets ${rival.status}`);
  const { status } = await report;
  console.log(`  instance 1 has kept its lock, and gets ${status}`);
  return other.status === 201 && rival.status === 409 && status === 201;
};

const ticks: Scene = async (_, database) => {
  console.log('Meanwhile, a job with @OncePerTick fired every second on all three instances');
  const runs = await database.readAll<number>('stock-count/');
  const seconds = Math.floor(runs.at(-1)! / 1000) - Math.floor(runs[0]! / 1000) + 1;
  console.log(`  ${runs.length} runs in ${seconds} seconds`);
  // The first run may have been late, and so have served the second before.
  return runs.length > 0 && runs.length <= seconds + 1;
};

export const SCENES = [
  coupons,
  watchdog,
  transfers,
  carts,
  seatHold,
  redisCrash,
  frozenHolder,
  ticks,
];
