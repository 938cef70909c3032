import { Cron, Interval, ScheduleModule, SchedulerRegistry } from '@nestjs/schedule';
import { CronJob } from 'cron';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { MemoryLockStore, OncePerTick } from '../../lib/index.js';
import { attachLocks } from '../../lib/testing.js';
import { deferred, openApp, openService } from '../support/app.js';
import { startInstance } from '../support/instances.js';
import { until } from '../support/processes.js';
import { startRedis } from '../support/redis.js';

describe('which firings are one tick', () => {
  /** Answers a function that fires the job on a new instance at a time, and says if it ran. */
  function jobOn(schedule) {
    const store = new MemoryLockStore();
    class Job {
      @schedule
      @OncePerTick('job')
      async run(work) {
        await work?.();
        return true;
      }
    }
    onTestFinished(() => void vi.useRealTimers());
    return async (time, work?) => {
      vi.setSystemTime(time);
      return (await attachLocks(new Job(), openService({ store })).run(work)) ?? false;
    };
  }

  test.for([
    [
      'daily',
      Cron('0 3 * * *', { timeZone: 'UTC' }),
      '03:00:00',
      '03:00:59',
      '2027-03-02T03:00:00',
    ],
    ['a timer that fires early', Cron('0 * * * *'), '02:59:59.995', '03:00:01', '04:00:00'],
    ['uneven', Cron('0,5 0 3 * * *', { timeZone: 'UTC' }), '03:00:00', '03:00:04', '03:00:05'],
    [
      'a time zone',
      Cron('30 8 * * *', { timeZone: 'Asia/Kolkata' }),
      '03:00:00',
      '09:00:00',
      '2027-03-02T03:00:00',
    ],
    [
      'an offset',
      Cron('30 8 * * *', { utcOffset: 330 }),
      '03:00:00',
      '09:00:00',
      '2027-03-02T03:00:00',
    ],
    [
      'an offset of 0',
      Cron('0 3 * * *', { utcOffset: 0 }),
      '03:00:00',
      '23:00:00',
      '2027-03-02T03:00:00',
    ],
    ['an interval', Interval(60_000), '03:00:02', '03:00:58', '03:01:02'],
  ] as const)('%s', async ([, schedule, ...times]) => {
    // The schedule's own zone must count, not the machine's.
    vi.stubEnv('TZ', 'America/New_York');
    onTestFinished(() => void vi.unstubAllEnvs());
    const fire = jobOn(schedule);
    const ran: boolean[] = [];
    for (const time of times)
      ran.push(await fire(time.includes('T') ? `${time}Z` : `2027-03-01T${time}Z`));
    expect(ran).toEqual([true, false, true]);
  });

  test('a tick that met the last run is still open to a later instance', async () => {
    const fire = jobOn(Interval(60_000));
    const [entered, finish] = [deferred(), deferred()];
    const first = fire(0, () => (entered.resolve(), finish.promise));
    await entered.promise;
    expect(await fire(61_000)).toBe(false);
    finish.resolve();
    await first;
    expect(await fire(62_000)).toBe(true);
  });

  test('a run that throws has still had its tick', async () => {
    const fire = jobOn(Interval(60_000));
    await expect(fire(0, () => Promise.reject(new Error('own')))).rejects.toThrow('own');
    expect(await fire(1000)).toBe(false);
  });

  test('without a schedule or a name, the error says so', async () => {
    await expect(jobOn(() => {})(0)).rejects.toThrow(
      'Job.run: @OncePerTick needs @Cron or @Interval',
    );
    const decorate = () => OncePerTick(undefined as any)({}, 'run', { value: async () => {} });
    expect(decorate).toThrow("needs the job's name");
  });
});

describe('ticks come from the job that really fires', () => {
  async function runsTwice(above, below, change = (_registry, _job) => {}) {
    class Job {
      runs = 0;
      @above
      @OncePerTick('job')
      @below
      async run() {
        this.runs++;
      }
    }
    const { app } = await openApp({ imports: [ScheduleModule.forRoot()], providers: [Job] });
    change(app.get(SchedulerRegistry), app.get(Job));
    expect(await until('it has run twice', () => app.get(Job).runs >= 2)).toBe(true);
  }
  const none = () => {};
  const YEARLY = '0 0 1 7 *';

  test.for([{ name: 'job' }, {}])('after setTime on a cron job with %j', (options) =>
    runsTwice(Cron(YEARLY, options), none, (registry) => {
      for (const job of registry.getCronJobs().values())
        job.setTime(new job.cronTime.constructor('* * * * * *'));
    }),
  );

  test('after an interval is replaced', () =>
    runsTwice(Interval('job', 86_400_000), none, (registry, job) => {
      registry.deleteInterval('job');
      registry.addInterval(
        'job',
        setInterval(() => job.run(), 50),
      );
    }));

  test('with @Interval above @Cron', () => runsTwice(Interval(50), Cron(YEARLY)));
});

describe('oncePerTick', () => {
  test.for([
    ['an expression', ' 0 * * * * '],
    ['a time zone', { cron: '30 * * * *', timeZone: 'Asia/Kolkata' }],
    ['an interval', { every: '1h' }],
    ['a CronJob', new CronJob('0 * * * *', () => {})],
  ] as const)('runs once for each tick of %s', async ([, schedule]) => {
    const store = new MemoryLockStore();
    onTestFinished(() => void vi.useRealTimers());
    const ran: unknown[] = [];
    for (const time of ['03:00:00', '03:00:30', '04:00:00']) {
      vi.setSystemTime(`2027-03-01T${time}Z`);
      ran.push(await openService({ store }).oncePerTick('job', schedule, (lock) => lock.keys[0]));
    }
    expect(ran).toEqual(['job', undefined, 'job']);
  });

  test.for([
    ['30s', /not a usable cron schedule.*pass \{ every \}/],
    [{ cron: '* * * * *', timeZone: 'Mars/Olympus' }, /timezone/i],
    [{ cron: '* * * * *', timezone: 'UTC' }, /unknown option 'timezone'/],
    [{ every: 'often' }, /every must be/],
    [5000, /the schedule must be/],
    [{ every: undefined }, /the schedule must be/],
  ] as const)('refuses %j', async ([schedule, message]) => {
    const work = vi.fn();
    await expect(openService().oncePerTick('job', schedule as any, work)).rejects.toThrow(message);
    expect(work).not.toHaveBeenCalled();
  });
});

describe('across processes', async () => {
  const redis = await startRedis();
  const of = (instances, type, job?) =>
    instances
      .flatMap(({ reports }) => reports.filter((one) => one.type === type && one.job === job))
      .sort((one, other) => one.at - other.at);
  const ticksOf = (instances, job) =>
    of(instances, 'started', job).map(({ clock }) => Math.floor((clock + 20) / 1000));
  const starter =
    (prefix, jobs) =>
    async (skew = 0) => {
      const instance = await startInstance({ url: redis.url, prefix, skew, jobs }, 'scheduler');
      onTestFinished(() => instance.kill());
      return instance;
    };
  const consecutive = (ticks) => ticks.map((_, index) => ticks[0] + index);

  test('with clocks 300 ms apart: one run per tick, no overlap and no complaint', async () => {
    const start = starter('skewed:', { cron: 5, long: 1500, interval: 5 });
    const instances = await Promise.all([-300, 0, 300].map(start));
    const before = of(instances, 'started', 'cron').length;
    await until('six more ticks', () => of(instances, 'started', 'cron').length >= before + 6);
    const ticks = ticksOf(instances, 'cron').slice(before);
    expect(ticks).toEqual(consecutive(ticks));
    const [starts, ends] = [of(instances, 'started', 'long'), of(instances, 'ended', 'long')];
    expect(starts.length).toBeGreaterThan(1);
    starts.slice(1).forEach(({ at }, index) => expect(at).toBeGreaterThan(ends[index].at));
    const intervals = of(instances, 'started', 'interval');
    const seconds = (intervals.at(-1).at - intervals[0].at) / 1000;
    expect(Math.abs(intervals.length - 1 - seconds)).toBeLessThan(2);
    expect(of(instances, 'complaint')).toEqual([]);
  });

  test('a rolling restart repeats no tick and misses none', async () => {
    const start = starter('rolling:', { cron: 300 });
    const instances = await Promise.all([start(), start()]);
    const before = of(instances, 'started', 'cron').length;
    const nextRun = () => {
      const runs = of(instances, 'started', 'cron').length;
      return until('the next run starts', () => of(instances, 'started', 'cron').length > runs);
    };
    for (let old = 0; old < 3; old++) {
      await nextRun();
      await instances[old]!.kill('SIGTERM');
      instances.push(await start());
    }
    await nextRun();
    const ticks = ticksOf(instances, 'cron').slice(before);
    expect(ticks).toEqual(consecutive(ticks));
    expect(of(instances, 'complaint')).toEqual([]);
  });

  test('after its runner is killed, a tick is not repeated and the job goes on', async () => {
    const start = starter('killed:', { cron: 60_000 });
    const instances = await Promise.all([start(), start()]);
    const runner = await until('one runs', () =>
      instances.find((one) => of([one], 'started', 'cron')[0]),
    );
    await runner.kill();
    await until('the other runs', () => ticksOf(instances, 'cron').length === 2);
    const [killed, next] = ticksOf(instances, 'cron');
    expect(next).toBeGreaterThan(killed);
  });
});

describe('subclasses that inherit one job', () => {
  function importers(name) {
    class Importer {
      source = '';
      @Cron('0 0 1 7 *')
      @OncePerTick(name)
      async run() {}
    }
    class Orders extends Importer {
      override source = 'orders';
    }
    class Refunds extends Importer {
      override source = 'refunds';
    }
    return [Orders, Refunds] as const;
  }
  const imports = [ScheduleModule.forRoot()];

  test('cannot start with one name, and are shown the remedy', async () => {
    await expect(openApp({ imports, providers: importers('import') })).rejects.toThrow(
      /Orders.run and Refunds.run are both @OncePerTick\("import"\).*<this.source>/,
    );
  });

  test('start with names of their own, and one class may be provided twice', async () => {
    const [Orders, Refunds] = importers('import:<this.source>');
    const providers = [Orders, Refunds, { provide: 'again', useClass: Orders }];
    const { app } = await openApp({ imports, providers });
    expect(app.get(SchedulerRegistry).getCronJobs().size).toBe(3);
  });
});
