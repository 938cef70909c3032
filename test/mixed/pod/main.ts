// A process that runs instances of the mixed workload. Argument: { name, journal, release, address }.
import 'reflect-metadata';
import { sharedNow } from '../../support/clock.js';
import { openJournal } from './journal.js';
import { loadLibrary } from './library.js';
import { Recorder } from './recorder.js';
import { Workload } from './workload.js';

/** A longer silence of the event loop is a stall. */
const STALL = 40;

const config = JSON.parse(process.argv[2]!);
const journal = openJournal(config.journal);
const library = await loadLibrary(config);
const workloads = new Map<string, Workload>();
const tell = (message) => process.connected && process.send!(message, () => {});

let lastAwake = sharedNow();
setInterval(() => {
  const now = sharedNow();
  if (now - lastAwake > STALL)
    journal.add({ type: 'stall', pod: config.name, from: lastAwake, to: now });
  lastAwake = now;
}, 10).unref();

const commands = {
  async start(instance, settings) {
    const recorder = new Recorder(instance, await library.open(settings.ttl), journal, settings);
    const offer = (receipt) => tell({ receipt });
    workloads.set(instance, new Workload(recorder, settings, offer));
  },
  begin: (instance) => workloads.get(instance)!.begin(),
  count: (instance) => workloads.get(instance)?.recorder.acquisitions,
  resume: (instance, receipt) => workloads.get(instance)?.resume(receipt),
  /** Answers when the call has entered or failed. */
  call: (instance, call) =>
    new Promise((resolve) => {
      const workload = workloads.get(instance)!;
      workload.track(
        workload.recorder.withLock(call, () => resolve(true)).then(() => resolve(false)),
      );
    }),
  drain: (instance) => workloads.get(instance)!.drain(),
  listed: (instance) => workloads.get(instance)!.recorder.listed(),
  retained: (instance) => workloads.get(instance)!.recorder.retained(),
  /** Closes in the middle of its calls, as on SIGTERM. */
  async close(instance) {
    const workload = workloads.get(instance)!;
    workloads.delete(instance);
    await Promise.all([workload.drain(), workload.recorder.locks.close()]);
  },
};

process.on('message', async ({ id, command, instance, argument }: any) =>
  tell({ id, answer: await commands[command](instance, argument) }),
);
// From here on nothing but the library can keep the process alive.
process.on('disconnect', () => workloads.size > 0 && process.exit(1));
tell({ id: 'ready' });
