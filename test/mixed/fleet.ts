import { fork } from 'node:child_process';
import { once } from 'node:events';
import { openSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { bundle } from '../../scripts/bundle.mjs';
import { sharedNow } from '../support/clock.js';
import { kill, own } from '../support/processes.js';
import { seeded } from '../support/random.js';
import { RELEASES, releasedFile } from '../support/released.js';

/** Longer than any call's wait, work and shutdown together. */
const PATIENCE = 45_000;

const filesOf = (release) =>
  RELEASES.includes(release)
    ? Object.fromEntries(
        ['index', 'testing', 'url'].map((name) => [name, releasedFile(release, name)]),
      )
    : undefined;

/** The running instances, their processes, and the records of all that there have been. */
export class Fleet {
  readonly running: any[] = [];
  readonly records: any[] = [];
  readonly badExits: string[] = [];
  private readonly pods: any[] = [];
  private readonly counts = new Map<string, number>();
  private readonly random;
  private started = 0;

  /** `settingsFor` gives the workload's settings for a release. Journals and logs go in `directory`. */
  constructor(
    private readonly store,
    private readonly directory,
    private readonly seed,
    private readonly settingsFor,
  ) {
    this.random = seeded(seed);
  }

  /** `route` is `{ address, links, roundTrip }`. */
  async start(release, route) {
    const serial = this.started++;
    const id = `instance${serial}`;
    if (!this.store.inOneProcess || this.pods.length === 0)
      this.pods.push(this.startPod(release, route.address));
    const pod = this.pods.at(-1);
    const record = {
      type: 'instance',
      id,
      pod: pod.name,
      release,
      roundTrip: route.roundTrip,
      refusesWhenClosing: release === '0.1.0',
    };
    this.records.push(record);
    const ask = (command, argument?) => pod.ask({ command, instance: id, argument });
    await pod.ready;
    await ask('start', { ...this.settingsFor(release), seed: this.seed * 1000 + serial });
    await ask('begin');
    const instance = { id, pod, record, route, release, ask };
    this.running.push(instance);
    return instance;
  }

  async kill(instance) {
    this.retire(instance);
    instance.pod.isEnding = true;
    instance.pod.child.kill('SIGKILL');
    instance.record.killed = sharedNow();
    await kill(instance.pod.child);
  }

  /** Its process must then end by itself. */
  async close(instance) {
    this.retire(instance);
    instance.record.closed = sharedNow();
    await instance.ask('close');
    const { pod } = instance;
    if (this.running.some((other) => other.pod === pod) || !pod.child.connected) return;
    pod.isEnding = true;
    pod.child.disconnect();
    const code = await Promise.race([pod.exit, sleep(PATIENCE, 'none', { ref: false })]);
    if (code !== 0)
      this.badExits.push(`${pod.name} did not end cleanly after closing: ${pod.lastWords()}`);
  }

  async acquisitions() {
    // One that is frozen answers when it wakes.
    for (const { id, ask } of this.running)
      void ask('count').then((count) => count && this.counts.set(id, count));
    await sleep(50);
    return [...this.counts.values()].reduce((sum, count) => sum + count, 0);
  }

  stop() {
    for (const pod of this.pods) pod.isEnding = true;
    return Promise.all(this.pods.map(({ child }) => kill(child)));
  }

  private retire(instance) {
    this.running.splice(this.running.indexOf(instance), 1);
  }

  /** Gives a receipt to nobody, to one instance, or to two at once, now or when it may be too late. */
  private async deal(receipt) {
    const takers = this.random.pick([0, 1, 1, 2, 2]);
    const delay = this.random.pick([0, 0.1, 0.3, 0.7, 1.1]) * receipt.lasts;
    await sleep(delay, undefined, { ref: false });
    for (let count = 0; count < takers; count++)
      void this.random.pick(this.running)?.ask('resume', receipt);
    if (this.random.chance(0.4)) void this.deal(receipt);
  }

  private startPod(release, address) {
    const name = `pod${this.pods.length}`;
    const [journal, log] = ['journal', 'log'].map((kind) =>
      join(this.directory, `${name}.${kind}`),
    );
    const config = { name, journal, release, address, files: filesOf(release) };
    const output = openSync(log!, 'a');
    const child = own(
      fork(bundle('test/mixed/pod/main.ts'), [JSON.stringify(config)], {
        execArgv: ['--expose-gc'],
        stdio: ['ignore', output, output, 'ipc'],
      }),
    );
    const waiting = new Map();
    const exit = once(child, 'exit').then(([code]) => code);
    /** A process that has ended answers `undefined`. */
    const answerTo = (id, what) =>
      new Promise<any>((resolve) => {
        const complain = () =>
          this.badExits.push(`${name} did not finish "${what}": ${pod.lastWords()}`);
        const timer = setTimeout(() => resolve(void complain()), PATIENCE).unref();
        waiting.set(id, (answer) => (clearTimeout(timer), waiting.delete(id), resolve(answer)));
      });
    let serial = 0;
    const pod = {
      name,
      child,
      exit,
      isEnding: false,
      ready: answerTo('ready', 'boot'),
      lastWords: () => readFileSync(log!, 'utf8').slice(-1500),
      async ask(message) {
        if (!child.connected) return undefined;
        child.send({ ...message, id: ++serial }, () => {});
        return answerTo(serial, message.command);
      },
    };
    child.on('message', ({ id, answer, receipt }) =>
      receipt ? this.deal(receipt) : waiting.get(id)?.(answer),
    );
    void exit.then(() => {
      for (const resolve of waiting.values()) resolve();
      if (pod.isEnding) return;
      this.badExits.push(`${name} crashed: ${pod.lastWords()}`);
      for (const record of this.records) if (record.pod === name) record.killed ??= sharedNow();
    });
    return pod;
  }
}
