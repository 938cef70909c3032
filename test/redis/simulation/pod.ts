import { LockError } from '../../../lib/contract/index.js';
import { createLockService } from '../../../lib/testing.js';
import { clock, pause, thaw } from './virtual-clock.js';

export const TTL = 12_000;
export const KEYS = ['a', 'b', 'c', 'd', 'e', 'f'];

const SHORT_TTL = 1000;
const KINDS = [{}, {}, {}, { shared: true }, { shared: true }, { permits: 2 }, { fair: true }];

/** One process with the real service, and the calls that it makes. */
export class Pod {
  locks: any;
  readonly connections = new Set<any>();
  /** The timers that came due while it was frozen. */
  readonly overdue: any[] = [];
  /** By key in Redis, when the present primary last answered a request for it. */
  readonly answeredAt = {};
  isFrozen = false;
  isDead = false;
  isSilent = false;
  /** It hears Redis, but is not heard. */
  isMute = false;
  stallsAtRestating = false;
  isRefused = false;
  isSlow = false;
  /** The least milliseconds that a message takes. */
  distance = 0;
  isBusy = false;
  isClosed = false;
  /** Whether it has ever been cut off, slow or frozen, which may cost it its locks. */
  wasDisturbed = false;

  constructor(
    readonly world,
    readonly name: string,
  ) {
    const options = { redis: { host: 'model' }, ttl: TTL, shutdownGrace: 0 };
    void this.run(() => void (this.locks = createLockService(options)));
  }

  /** Runs code in this process. A call that is refused or loses its lock gives nothing. */
  run(work): Promise<any> {
    return new Promise((resolve) => {
      const start = async () => {
        try {
          resolve(await work());
        } catch (error) {
          if (!(error instanceof LockError))
            this.world.judge.violate(`an unexpected ${String(error)}`);
          resolve(undefined);
        }
      };
      clock.set(this, start);
    });
  }

  heal() {
    this.isSilent = this.isRefused = this.isSlow = this.isMute = this.stallsAtRestating = false;
    for (const connection of this.connections) connection.heal();
    thaw(this);
  }

  reconnect() {
    for (const connection of this.connections) connection.reset();
  }

  close() {
    this.world.judge.closing(this);
    this.isClosed = true;
    return this.run(() => this.locks.close());
  }

  async keepBusy() {
    const { random, mixesTtls } = this.world;
    for (this.isBusy = true; this.isBusy && !this.isClosed;) {
      const ttl = mixesTtls && random.chance(0.3) ? SHORT_TTL : TTL;
      const keys = random.chance(0.15)
        ? KEYS.slice(random.below(5)).slice(0, 2)
        : random.pick(KEYS);
      const options = { ...random.pick(KINDS), ttl, wait: random.pick([0, 0, 1000]) };
      const act = random.pick([
        ...Array(8).fill(() => this.lock(keys, options, random.pick([5, 5, 300, 3000, 15_000]))),
        () => this.keep(random.pick([4000, 40_000])),
        () => this.detach(random.pick([4000, 40_000])),
        () => this.resume(random.pick(this.world.judge.seats)),
      ]);
      void this.run(act);
      await pause(random.pick([50, 300, 900, 2000]));
    }
  }

  /** Resolves whether it got in. */
  async lock(keys, options, duration) {
    const { judge } = this.world;
    let stay;
    this.world.usedShortTtl ||= options.ttl < TTL;
    const work = async (lock) => {
      stay = judge.entered(this, lock, options);
      await new Promise((resolve) => {
        stay.finish = resolve;
        setTimeout(resolve, duration);
      });
      judge.leaving(stay);
    };
    try {
      await this.locks.withLock(keys, work, options);
      judge.resolved(stay);
    } catch (error: any) {
      if (!(error instanceof LockError)) throw error;
      if (error.code === 'LOCK_LOST' && stay) judge.told(stay);
    }
    return stay !== undefined;
  }

  async keep(holdAtLeast, key = `kept:${this.world.random.below(4)}`) {
    const until = clock.now + holdAtLeast;
    if (await this.lock(key, { holdAtLeast, wait: 0 }, 5)) this.world.judge.kept(this, key, until);
  }

  async detach(keepFor, key = `seat:${this.world.random.below(4)}`) {
    const { judge } = this.world;
    const lock = await this.locks.acquire(key, { wait: 0 });
    const stay = judge.entered(this, lock, {});
    const until = clock.now + keepFor;
    try {
      const receipt = await lock.detach(keepFor);
      judge.seats.push(Object.assign(judge.kept(this, key, until), { receipt, keepFor }));
    } finally {
      judge.leaving(stay);
    }
  }

  async resume(seat) {
    if (!seat) return;
    const { judge } = this.world;
    const wasDue = judge.resuming(seat);
    const lock = await this.locks.resume(seat.receipt);
    judge.resumed(this, seat, lock, wasDue);
    await lock?.release();
  }
}
