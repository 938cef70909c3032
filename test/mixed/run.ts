import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { sharedNow } from '../support/clock.js';
import { scratchDirectory } from '../support/processes.js';
import { seeded } from '../support/random.js';
import { keyIn } from './checker/leftovers.js';
import { Fleet } from './fleet.js';
import { judge } from './judge.js';
import { openLinks } from './links.js';
import { podFaults } from './pod-faults.js';
import { STORES } from './stores.js';

const TTL = 3000;
const DISTANT_ROUND_TRIP = 80;

const FIRST_FEATURES =
  'transfer watchdog mixed plain list abort maxHold holdAtLeast handle reentry permits fair force'.split(
    ' ',
  );
const SECOND_FEATURES = [...FIRST_FEATURES, 'scope', 'detach', 'tick'];
export const FEATURES = {
  bare: ['transfer'],
  '0.1.0': FIRST_FEATURES,
  '0.2.0': SECOND_FEATURES,
  today: SECOND_FEATURES,
};
/** These are judged by rules that every instance must keep. */
const FEATURES_OF_TODAY_ALONE = ['listener', 'circle', 'crowd'];

export interface Plan {
  store: string;
  seed: number;
  /** Instances are of these releases in turn. */
  releases: string[];
  /** The kinds of fault, where the store can have them. By default all. */
  kinds?: string[];
  /** The run ends when it has had this many, and each kind of fault. */
  acquisitions: number;
  faults: number;
  /** Whether callers run flat out, and one instance is far away. */
  heavy?: boolean;
  onlySafety?: boolean;
  /** Where the journals and logs go. */
  directory?: string;
}

/** Runs the mixed workload on three instances at a time, and judges its history. */
export async function runMixed(plan: Plan) {
  const store = await STORES[plan.store]();
  const run = new Run(plan, store);
  const directory = await run.play().finally(async () => {
    await run.stop();
    await Promise.all([...store.servers, ...(store.helpers ?? [])].map((server) => server.stop()));
  });
  return judge(directory);
}

class Run {
  private readonly fleet: Fleet;
  private readonly directory: string;
  private readonly isAllToday: boolean;
  private readonly injected = {};
  private readonly lingering: Promise<unknown>[] = [];
  private readonly routes: any[] = [];
  private joined = 0;
  private isOver = false;
  /** How many faults of the servers have begun or ended. It is odd during one. */
  private serverEvents = 0;

  constructor(
    private readonly plan: Plan,
    private readonly store,
  ) {
    this.isAllToday = plan.releases.every((release) => release === 'today');
    this.directory = plan.directory ?? scratchDirectory();
    this.fleet = new Fleet(store, this.directory, plan.seed, (release) => ({
      ttl: TTL,
      features: [...FEATURES[release], ...(this.isAllToday ? FEATURES_OF_TODAY_ALONE : [])].filter(
        (feature) => !store.lacks?.includes(feature),
      ),
      isHeavy: plan.heavy,
    }));
  }

  async play() {
    const { plan, store, fleet } = this;
    const possible = (kind) =>
      (plan.kinds?.includes(kind) ?? true) && (!store.inOneProcess || kind === 'deploy');
    const all = [podFaults(fleet, TTL, ({ route }) => this.join(route)), store.faults];
    const kinds = all.flatMap(Object.keys);
    if (plan.kinds?.some((kind) => !kinds.includes(kind)))
      throw new TypeError(`The kinds of fault on ${plan.store} are ${kinds.join(', ')}`);
    const tables = all.map((table) => Object.entries(table).filter(([kind]) => possible(kind)));
    const hasLinks = plan.heavy || possible('cut') || possible('silence');
    for (const roundTrip of [0, 0, plan.heavy ? DISTANT_ROUND_TRIP : 0])
      this.routes.push(
        hasLinks ? await openLinks(store, roundTrip) : { address: store.address((port) => port) },
      );
    void this.watchServers();
    await Promise.all(this.routes.map((route) => this.join(route)));
    const from = sharedNow();

    const isDone = async () =>
      (await fleet.acquisitions()) >= plan.acquisitions &&
      Object.values<number>(this.injected).reduce((sum, count) => sum + count, 0) >= plan.faults &&
      tables.flat().every(([kind]) => this.injected[kind]);
    await Promise.all(tables.map((table, index) => this.inject(table, index === 1, isDone)));
    await Promise.all(this.lingering);
    const to = sharedNow();
    const ending = await this.end();
    const promises = {
      ...store.promises,
      ttl: TTL,
      keepsOrder: this.isAllToday && store.promises.hasQueue,
      onlySafety: plan.onlySafety,
    };
    const facts = { records: fleet.records, promises, ending, injected: this.injected, from, to };
    writeFileSync(join(this.directory, 'run.json'), JSON.stringify(facts));
    return this.directory;
  }

  async stop() {
    this.isOver = true;
    await this.fleet.stop();
    await Promise.all(this.routes.flatMap(({ links = [] }) => links.map((link) => link.close())));
  }

  private join(route) {
    const { releases } = this.plan;
    return this.fleet.start(releases[this.joined++ % releases.length], route);
  }

  /** Deals a table's faults in a new order each round. Those of servers and of pods overlap. */
  private async inject(table, ofServers, isDone) {
    const random = seeded(ofServers ? ~this.plan.seed : this.plan.seed);
    for (let deck: any[] = []; !(await isDone()) && this.fleet.badExits.length === 0;) {
      const isEnough =
        !this.plan.heavy && table.every(([kind]) => this.injected[kind]) && this.plan.faults === 0;
      if (table.length === 0 || isEnough) continue;
      if (deck.length === 0) deck = [...table];
      const [[kind, strike]] = deck.splice(random.below(deck.length), 1);
      // Progress is judged only between the faults of the servers.
      const calm = ofServers ? 3 * TTL : TTL;
      await sleep(500 + random.below(this.plan.heavy ? calm : 500));
      if (ofServers) this.serverEvents++;
      const from = sharedNow();
      const { pause, settle, lingering, ...effect } = await strike(random);
      if (ofServers) this.serverEvents++;
      this.injected[kind] = (this.injected[kind] ?? 0) + 1;
      this.lingering.push(lingering);
      const type = pause === undefined ? 'note' : 'fault';
      this.fleet.records.push({ type, kind, from, to: sharedNow(), recovery: pause, ...effect });
      await Promise.all([settle?.(), sleep(ofServers ? (pause ?? 0) : 0)]);
    }
  }

  /** Notes when the servers, or this process with its proxies, were not given the machine. */
  private async watchServers() {
    while (!this.isOver) {
      const [from, events] = [sharedNow(), this.serverEvents];
      await this.store.ping().catch(() => {});
      const answeredAt = sharedNow();
      await sleep(50);
      const to = sharedNow();
      if (events !== this.serverEvents || events % 2 === 1) continue;
      if (to - from > 100) this.fleet.records.push({ type: 'stall', from, to });
      else if (answeredAt - from > 10)
        this.fleet.records.push({ type: 'lag', from, to: answeredAt });
    }
  }

  /** Takes every key once more, looks at what is left, and closes the instances. */
  private async end() {
    const { fleet, store } = this;
    const askAll = (command) => Promise.all(fleet.running.map(({ ask }) => ask(command)));
    await askAll('drain');
    const ending = {
      at: 0,
      listed: [],
      stored: [],
      retained: [] as any[],
      badExits: fleet.badExits,
    };
    if (!this.plan.onlySafety) {
      const [{ ask }] = fleet.running;
      // Stores clear away what has expired when its key is next used.
      const names = [...((await ask('listed')) ?? []), ...(await store.stored())];
      const keys = new Set(names.flatMap((name) => keyIn(name) ?? []));
      const probe = (key) =>
        ask('call', {
          feature: 'probe',
          keys: [key],
          work: 0,
          options: { wait: key.includes('seat') ? 0 : 8000 },
        });
      await Promise.all([...keys].filter((key) => key !== 'key-tick').map(probe));
      await askAll('drain');
      ending.at = sharedNow();
      ending.listed = (await ask('listed')) ?? [];
      // The instances may still be tidying, and a reading takes several commands.
      const before = new Set(await store.stored());
      ending.stored = (await store.stored()).filter((name) => before.has(name));
      ending.retained = (await askAll('retained')).map((counts, index) => ({
        ...counts,
        instance: fleet.running[index].id,
      }));
    }
    if (store.inOneProcess) while (fleet.running.length > 0) await fleet.close(fleet.running[0]);
    else await Promise.all([...fleet.running].map((instance) => fleet.close(instance)));
    return ending;
  }
}
