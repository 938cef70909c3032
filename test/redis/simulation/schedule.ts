import { seeded } from '../../support/random.js';
import { Judge } from './judge.js';
import { copyOf, emptyData, ModelRedis } from './model-redis.js';
import { Pod, TTL } from './pod.js';
import { FAULTS, LONG_STORIES, STORIES } from './stories.js';
import { clock, onVirtualClock, sleep } from './virtual-clock.js';

/** By then, a pod that has stopped has been struck off. */
const TIME_TO_STRIKE = 8000;
/** The longest pause after a loss that no absent pod has to do with. */
const LONGEST_PAUSE = 2000;

/**
 * Pods, a server and faults. One pod, the witness, is never disturbed, because nothing can be
 * promised if a holder and all who knew of it are away.
 */
class World {
  readonly judge: Judge;
  readonly pods: Pod[] = [];
  readonly hasSlots: boolean;
  readonly hasReplica: boolean;
  mixesTtls: boolean;
  server = new ModelRedis(emptyData(), 0);
  losses = 0;
  /** Replicas have stalled or been replaced, and such pauses can add up to a lease. */
  hadLongOutage = false;
  usedShortTtl = false;
  private witness!: Pod;
  private victim: any;
  private snapshot = emptyData();
  private faults = 0;
  private lastFaultAt = 0;
  /** Until then, a pod that went just as something else happened may be waited for. */
  private mayWaitUntil = 0;
  private longestTtl = TTL;
  /** A replica that has fallen away, and that the primary no longer lists. */
  private strayReplica: any;

  constructor(
    readonly random,
    private readonly count,
    story = '',
  ) {
    this.judge = new Judge(this, count);
    this.hasSlots = story.includes('probeAfterFlush') || random.chance(0.3);
    this.hasReplica = story.includes('Replica') || random.chance(0.4);
    this.mixesTtls = random.chance(0.3);
    this.attachReplica();
  }

  /** With TRACE=1, a replay prints what happens. */
  trace(...parts) {
    if (!process.env.TRACE) return;
    const shown = parts.map((part) => (typeof part === 'object' ? JSON.stringify(part) : part));
    process.stdout.write(`${clock.now} ${shown.join(' ')}\n`);
  }

  isCurrent({ connections }) {
    return connections.size > 0 && [...connections].every(({ server }) => server === this.server);
  }

  async play(story) {
    const { random } = this;
    this.witness = this.join(random.chance(0.5));
    this.join();
    this.join();
    await sleep(1500 + random.below(2000));
    // A server that has been in use for long, and so has forgotten nothing of late.
    if (random.chance(0.7)) this.server.data.roster.header.forgotAt -= 100_000;
    this.save();
    await sleep(random.below(1000));
    const anyFault = () =>
      `${random.pick(FAULTS.split(' '))} ~${random.pick([1, 300, 1500, 9000])}`;
    const byChance = Array.from({ length: story ? random.below(3) : 6 }, anyFault);
    for (const step of [story ?? '0', `~3000`, ...byChance].join(' ').split(' ')) {
      this.trace(step);
      if (step.startsWith('~')) await sleep(random.below(Number(step.slice(1))));
      else await (/^\d/.test(step) ? sleep(Number(step)) : this[step]());
      await sleep(0);
    }
    await this.calmDown();
  }

  join(isBusy = true) {
    const pod = new Pod(this, `pod-${this.pods.length}`);
    this.pods.push(pod);
    if (isBusy) void pod.run(() => pod.keepBusy());
    return pod;
  }

  /** Pods that are up and well, but for the witness. */
  private others() {
    const isWell = (pod) => !pod.isDead && !pod.isClosed && !(pod.healedAt < pod.disturbedAt);
    return this.pods.filter((pod) => pod !== this.witness && isWell(pod));
  }

  /** The faults that follow aim at the same pod. */
  private pickVictim() {
    const others = this.others();
    if (!others.includes(this.victim)) this.victim = this.random.pick(others) ?? this.join();
    return this.victim;
  }

  rest() {
    for (const pod of this.pods) pod.isBusy = false;
  }

  work() {
    for (const pod of this.others()) if (!pod.isBusy) void pod.run(() => pod.keepBusy());
  }

  async holdLong(wait = 5000) {
    const [pod, key] = [this.pickVictim(), `long:${clock.now}`];
    const options = { ...this.random.pick([{}, {}, { shared: true }]), ttl: 25_000, wait };
    this.longestTtl = options.ttl;
    void pod.run(() => pod.lock(key, options, 3_600_000));
    await sleep(20);
  }

  async keepSeat() {
    const pod = this.pickVictim();
    void pod.run(() => pod.keep(600_000, `tick:${clock.now}`));
    await Promise.race([pod.run(() => pod.detach(600_000, `box:${clock.now}`)), sleep(3000)]);
    await sleep(20);
  }

  /** The first that two pods send after a flush is a claim for each other's key. */
  async probeAfterFlush() {
    const [{ witness, victim }, stay] = [this, this.aStay()];
    const options = { ttl: 25_000, wait: 0 };
    void witness.run(() => witness.lock('witnessed', options, 3000));
    await sleep(20);
    this.flush();
    void victim.run(() => victim.lock('witnessed', options, 5));
    await witness.run(() => witness.lock(stay?.keys[0] ?? 'a', options, 5));
  }

  holdForAnHour() {
    const pod = this.pickVictim();
    return pod.run(() => pod.lock('hour', { ttl: 3_600_000 }, 0));
  }

  /** Too briefly to be listed. */
  keepBriefly() {
    const pod = this.pickVictim();
    return pod.run(() => pod.detach(10_000, `box:${clock.now}`));
  }

  keepForLess() {
    const { witness } = this;
    return witness.run(() => witness.detach(12_000, `box:${clock.now}`));
  }

  /** More than can be restated at once. */
  keepMany() {
    const pod = this.pickVictim();
    const keys = Array.from({ length: 1000 }, (_, index) => `many:${index}`);
    return Promise.all(keys.map((key) => pod.run(() => pod.keep(600_000, key))));
  }

  /** The pod freezes with a claim on its way, which reaches Redis once it has been struck off. */
  async delayClaim() {
    const pod = this.pickVictim();
    await pod.run(() => pod.lock('free', { ttl: 25_000 }, 0));
    pod.isSilent = true;
    await this.holdLong(20_000);
    this.freezeLong();
  }

  async answerAndCutOff() {
    const { victim } = this;
    victim.isSilent = false;
    for (const connection of victim.connections) connection.heal();
    await sleep(20);
    this.heal();
    victim.isMute = true;
    await sleep(20);
    this.cutOff();
    victim.isMute = false;
  }

  /** Tries each kept hold's key, and then each receipt. */
  async takeSeats(pod = this.witness) {
    const { keeps, seats, stays } = this.judge;
    const held = [...stays].map(({ keys }) => keys[0]).filter((key) => key.startsWith('long'));
    const keys = new Set([...keeps.slice(-50).map(({ key }) => key), ...held]);
    const options = { ttl: this.longestTtl, wait: 3000 };
    await Promise.all([...keys].map((key) => pod.run(() => pod.lock(key, options, 5))));
    await Promise.all(seats.map((seat) => pod.run(() => pod.resume(seat))));
    await sleep(20);
  }

  async leave(pod = this.pickVictim()) {
    this.trace(pod.name, 'closes');
    // What it could not deliver is lost, as if it had been killed.
    if (!this.isCurrent(pod) || this.server.replica?.stale || this.hadLongOutage) {
      pod.isClosed = true;
      this.fault(pod);
    }
    await pod.close();
  }

  /** Replaces every pod. */
  async deploy() {
    const old = [...this.others(), this.witness];
    const [witness] = [this.join(this.witness.isBusy), this.join()];
    await sleep(1500);
    await Promise.all(old.map((pod) => this.leave(pod)));
    this.witness = witness;
  }

  private fault(pod?) {
    const isClose = clock.now < this.lastFaultAt + TIME_TO_STRIKE;
    if (pod) Object.assign(pod, { wasDisturbed: true, disturbedAt: clock.now, healedAt: 0 });
    const isAnyoneAway = this.pods.some((one: any) => one.healedAt < one.disturbedAt);
    if (isClose && isAnyoneAway) this.mayWaitUntil = clock.now + 2 * this.longestTtl + 40_000;
    this.judge.beforeFault(pod, this.hadLongOutage ? Infinity : this.lastFaultAt + 1000);
    this.faults++;
    this.lastFaultAt = clock.now;
    return !isClose && clock.now > this.mayWaitUntil;
  }

  disturb(
    how = this.random.pick(['isSilent', 'isRefused', 'isRefused', 'isSlow']),
    duration = this.random.pick([300, 1000, 2000, 4000, 8000, 14_000]),
  ) {
    const pod = this.pickVictim();
    this.trace(pod.name, how, duration);
    this.fault(pod);
    pod[how] = true;
    if (pod.isRefused) pod.reconnect();
    const { disturbedAt } = pod;
    clock.set(undefined, () => pod.disturbedAt === disturbedAt && this.heal(pod), duration);
  }

  heal(pod = this.victim) {
    if (pod.isDead || !(pod.healedAt < pod.disturbedAt)) return;
    this.trace(pod.name, 'is back');
    pod.heal();
    pod.healedAt = clock.now + 1;
    this.lastFaultAt = clock.now;
  }

  cutOff = () => this.disturb('isRefused', 14_000);
  stallAtRestating = () => this.disturb('stallsAtRestating', 14_000);
  slowDown = () => this.disturb('isSlow');
  freeze = () => this.disturb('isFrozen');
  freezeLong = () => this.disturb('isFrozen', 20_000);
  kill = () => this.disturb('isDead');
  forget = () => (this.random.chance(0.5) ? this.flush() : this.restart());
  restore = () => this.restart(this.snapshot);
  takeOverSameTtl = () => this.takeOver(this.longestTtl);
  /** Only a pod that starts just then knows of the new primary. */
  promoteUnnoticed = () => this.promote(true);

  moveAway() {
    this.mixesTtls = false;
    for (const pod of this.pods) pod.distance = 80;
  }

  /** A pod beside Redis starts while Redis is down, and goes for what the others have. */
  async restartAndJoin() {
    const pod = this.join(false);
    await Promise.all([
      this.restart(emptyData(), 1000),
      sleep(900).then(() => this.takeSeats(pod)),
    ]);
    for (const one of this.pods) one.distance = 0;
  }

  /** A shorter ttl is the way past a pod that is absent. */
  async takeOver(ttl = 300) {
    const { witness } = this;
    const key = this.aStay()?.keys[0] ?? 'a';
    await witness.run(() => witness.lock(key, { ttl, wait: 6000 }, 5));
    await sleep(20);
  }

  finishWork() {
    const { victim } = this;
    this.heal();
    for (const stay of this.judge.stays) if (stay.pod === victim) void victim.run(stay.finish);
  }

  private aStay() {
    const stays = [...this.judge.stays].filter(({ finish }) => finish);
    const own = stays.filter(({ pod }) => pod === this.victim);
    return own.findLast(({ keys }) => keys[0].startsWith('long')) ?? this.random.pick(stays);
  }

  async breakLock() {
    const [{ witness, judge }, stay] = [this, this.aStay()];
    if (!stay || !/^(long|.$)/.test(stay.keys[0])) return;
    const [key] = stay.keys;
    judge.isBreaking = true;
    for (const one of judge.stays) one.mayBeBroken ||= one.keys.includes(key);
    const isBroken = await witness.run(() => witness.locks.forceRelease(key));
    judge.isBreaking = false;
    // One of several holders may have been forgotten at the time, and so not broken.
    stay.isEnded ||=
      isBroken && stay.limit === 1 && this.isCurrent(witness) && judge.stays.has(stay);
    await sleep(10);
  }

  save() {
    this.snapshot = copyOf(this.server.data);
  }

  async restart(
    kept = this.random.pick([emptyData(), this.snapshot, this.server.data]),
    downFor = this.random.pick([0, 100, 1000]),
  ) {
    const isRoutine = this.fault();
    this.stop(this.server);
    await sleep(downFor);
    this.server = new ModelRedis(copyOf(kept));
    this.attachReplica();
    this.lose('restart', isRoutine);
  }

  flush() {
    const isRoutine = this.fault();
    this.server.data = emptyData();
    this.lose('flush', isRoutine);
  }

  stallReplica() {
    const { replica, data } = this.server;
    if (!replica || replica.stale) return;
    this.fault();
    this.hadLongOutage = true;
    Object.assign(replica, { stale: copyOf(data), stalledAt: clock.now });
  }

  async replaceReplica() {
    if (!this.server.replica?.stale) return;
    this.strayReplica = this.server.replica;
    this.server.replica = undefined;
    // The new one has to load the data first.
    await sleep(700);
    this.attachReplica();
  }

  /** The address moves to the replica. The old primary may live on, with its connections. */
  async promote(isUnnoticed = false) {
    // A pod that reaches the old primary only once its replica has left cannot know of either.
    await sleep(50);
    const old = this.server;
    const replica = this.strayReplica ?? old.replica;
    if (!replica) return this.flush();
    this.fault();
    this.server = new ModelRedis(copyOf(replica.stale ?? old.data), replica.startedAt);
    this.attachReplica();
    old.replica = undefined;
    if (this.strayReplica || (!isUnnoticed && this.random.chance(0.5))) this.stop(old);
    this.hadLongOutage = true;
    this.lose('promotion', false);
    if (isUnnoticed) this.join();
    if (isUnnoticed || this.random.chance(0.5)) await sleep(2000);
    // An idle pod would stay with the old primary for minutes.
    if (!this.isCurrent(this.witness)) this.witness.reconnect();
    await sleep(200);
  }

  private attachReplica() {
    if (this.hasReplica) this.server.replica = { startedAt: clock.now - 60_000 };
  }

  private stop(server) {
    server.isAlive = false;
    for (const { connections } of this.pods)
      for (const connection of connections) if (connection.server === server) connection.reset();
  }

  private lose(kind, isRoutine) {
    this.losses++;
    this.lastFaultAt = clock.now;
    this.strayReplica = undefined;
    this.count(kind);
    if (this.random.chance(0.5)) this.join();
    if (isRoutine && !this.hadLongOutage && this.witness.distance === 0)
      void this.expectShortPause();
  }

  private async expectShortPause() {
    const { witness, faults } = this;
    await sleep(this.random.pick([1, 100]));
    const options = { ttl: 3_600_000, wait: LONGEST_PAUSE };
    const isIn = await witness.run(() => witness.lock(`free:${clock.now}`, options, 0));
    if (faults !== this.faults || witness.isClosed) return;
    if (!isIn) this.judge.violate('a needless pause');
    if (this.pods.some((pod) => pod.isDead || pod.isFrozen)) this.count('passed a dead pod');
  }

  /** With everybody back, nothing may be left to wait for, and no released lock may be stored. */
  private async calmDown() {
    const { witness, judge } = this;
    this.rest();
    for (const pod of this.pods) this.heal(pod);
    await sleep(2500);
    for (const stay of judge.stays) if (stay.finish) void stay.pod.run(stay.finish);
    const isAnyoneGone = this.pods.some((pod) => pod.wasDisturbed && (pod.isDead || pod.isClosed));
    const options = { ttl: 3_600_000, wait: isAnyoneGone ? 40_000 : 8000 };
    if (!(await witness.run(() => witness.lock('free', options, 0)))) judge.violate('no way in');
    await this.takeSeats();
    await sleep(2500);
    for (const key of this.server.data.queues.keys()) this.checkIsFree(key);
  }

  private checkIsFree(key) {
    if (!key.includes('long')) return;
    const stay = this.judge.past.find(({ keys }) => key.endsWith(keys[0]));
    const { pod } = stay ?? {};
    const couldRelease = pod && !pod.isDead && !(pod.isClosed && (pod.wasDisturbed || stay.isLeft));
    if (couldRelease && this.server.ticketsOf(key).length > 0)
      this.judge.violate(`${key} is stuck`);
  }
}

/** Plays one seed, with one of the stories or without, and resolves with its violations. */
export async function playSchedule(seed, story, count: (outcome) => unknown = () => {}) {
  const random = seeded(seed);
  // The back-off's jitter must follow the seed too.
  const { random: original } = Math;
  Math.random = () => random.below(1000) / 1000;
  try {
    return await onVirtualClock(async () => {
      const steps = STORIES[story] ?? LONG_STORIES[story];
      const world = new World(random, count, steps);
      await world.play(steps);
      return world.judge.violations;
    });
  } finally {
    Math.random = original;
  }
}
