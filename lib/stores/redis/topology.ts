import type { RedisOptions } from 'ioredis';
import {
  RedisServer,
  type ScriptCall,
  type ServerListener,
  type ServerSettings,
} from './redis-server.js';

/** Where keys live. A script call can touch only one slot. */
export interface Topology {
  /** Every slot that can have a lock. */
  slots(): number[];
  slotOf(key: string): number;
  /** The text that puts a helper key into the slot. */
  tagOf(slot: number): string;
  /** One slot on each primary. */
  probeSlots(): number[];
  run(slot: number, call: ScriptCall): void;
  /** A server that hears what scripts publish. */
  anyServer(): RedisOptions | undefined;
  close(): void;
}

/** One primary, reached directly or through Sentinel. */
export function singleServer(
  options: RedisOptions,
  settings: ServerSettings,
  listener: ServerListener,
): Topology {
  const server = new RedisServer(options, settings, listener);
  return {
    slots: () => [0],
    slotOf: () => 0,
    tagOf: () => '',
    probeSlots: () => [0],
    run: (_, call) => server.run(call),
    anyServer: () => options,
    close: () => server.close(),
  };
}
