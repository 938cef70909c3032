import type { IWatchRequest, IWatchResponse } from 'etcd3';
import type { Cluster } from './cluster.js';
import { queueRange, readPlaces } from './layout.js';
import type { WatchStream } from './member.js';

/** Keeps a server that turns every watch down from being asked in a tight loop. */
const RESTART_DELAY = 100;

interface Listener {
  readonly key: string;
  remove(id: string): void;
  recheck(): void;
}

/** One stream, with a watch for the deletions in each queue where this application waits. */
export class Watches {
  private readonly ids = new Map<Listener, string>();
  private readonly listeners = new Map<string, Listener>();
  private stream: Promise<WatchStream> | undefined;
  private lastId = 0;

  constructor(private readonly cluster: Cluster) {}

  add(listener: Listener): void {
    if (this.ids.has(listener)) return;
    const id = String(++this.lastId);
    this.ids.set(listener, id);
    this.listeners.set(id, listener);
    // No start revision: etcd serves a watch that starts in the past only ten times a second.
    const range = queueRange(listener.key);
    this.send({ create_request: { ...range, watch_id: id, filters: ['Noput'], prev_kv: true } });
  }

  remove(listener: Listener): void {
    const id = this.ids.get(listener);
    if (!id) return;
    this.ids.delete(listener);
    this.listeners.delete(id);
    this.send({ cancel_request: { watch_id: id } });
  }

  /** Drops the stream. Each listener reads its queue again, and asks for a new watch if need be. */
  reset(): void {
    const listeners = [...this.ids.keys()];
    this.ids.clear();
    this.listeners.clear();
    this.stream?.then((stream) => stream.cancel()).catch(() => {});
    this.stream = undefined;
    if (listeners.length === 0) return;
    setTimeout(() => listeners.forEach((listener) => listener.recheck()), RESTART_DELAY).unref();
  }

  private send(request: IWatchRequest): void {
    (this.stream ??= this.open()).then((stream) => stream.write(request)).catch(() => {});
  }

  private open(): Promise<WatchStream> {
    const opening = this.cluster.openWatch();
    const broken = (): void => {
      if (this.stream === opening) this.reset();
    };
    opening.then((stream) => {
      stream.on('data', (response) => this.heard(response));
      stream.on('error', broken).on('end', broken);
    }, broken);
    return opening;
  }

  private heard({ watch_id: id, created, canceled, events }: IWatchResponse): void {
    const listener = this.listeners.get(id);
    // It fell behind a compaction, or was refused, in which case it has no id.
    if (canceled && (listener || created)) return this.reset();
    if (!listener) return;
    // A compaction also takes the deleted record away.
    if (created || events.some((event) => !event.prev_kv)) return listener.recheck();
    for (const place of readPlaces(events.map((event) => event.prev_kv))) listener.remove(place.id);
  }
}
