import type { Redis } from 'ioredis';
import type { ServerOptions } from '../config/source.js';
import type { Instance } from '../instance.js';
import { Primary } from '../primary/primary.js';
import { serverAuthority } from '../primary/replicas/authority.js';
import { Session } from '../primary/session.js';
import type { Batch } from '../scripts/batcher.js';
import type { Publishers, Subscriber } from '../transport/subscriber.js';

/** Knows which primary has which keys. */
export interface Router extends Publishers {
  send(batches: Batch[]): void;
  primaries(): Primary[];
  close(): void;
}

/** One address, or Sentinel. A sharded service behind one address has slots, as a Cluster has. */
export function oneServer(
  instance: Instance,
  options: ServerOptions,
  subscriber: Subscriber,
): Router {
  const { layout } = instance;
  const place = { home: layout.homeSlot()!, serves: () => true };
  const primary = new Primary(instance, place);
  const prepare = async (client: Redis): Promise<void> => {
    const { records, queue } = layout.helperKeys(place.home);
    await client.eval('return 0', 2, records, queue).catch((error: Error) => {
      // Any other refusal comes again, and is reported, with the first real script.
      if (/CROSSSLOT|same slot/i.test(error.message)) layout.useSlots();
    });
    place.home = layout.homeSlot()!;
  };
  const settings = { options, subscriber, prepare, authority: serverAuthority(options) };
  primary.attach(new Session(instance, settings, primary.gate));
  return {
    send: primary.send.bind(primary),
    primaries: () => [primary],
    anyServer: () => options,
    hear: (news) => primary.recovery.hear(news),
    close: () => primary.gate.close(),
  };
}
