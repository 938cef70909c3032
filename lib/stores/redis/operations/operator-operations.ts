import type { HolderRecord, KeyRecord } from '../../../contract/index.js';
import type { Instance } from '../instance.js';
import type { Router } from '../routing/router.js';
import { PRUNE } from './pruning.js';
import { plainOperation, Request, type Operation } from './request.js';

const SLOTS_LISTED_AT_ONCE = 128;

type ShownHolder = [
  owner: string,
  about: string,
  acquiredAt: number,
  expiresAt: number,
  token: string | 0,
];

/** It answers 0 if the script had too much to read, and must then be sent again. */
const INSPECT = plainOperation<0 | [waiting: number, ...holders: ShownHolder[]]>('inspect');
const LIST = plainOperation<[cursor: string, ...fieldsAndRecords: string[]]>('list');
const FORCE_RELEASE = { ...plainOperation<number>('forceRelease'), endsHold: true };

/** It is held off, and needs the replicas, as a claim does. */
const PING: Operation<true> = {
  name: 'ping',
  kind: 'grant',
  needsReplicas: true,
  read: () => true,
};

/** lua/record.lua gives the format. */
function readLoneHolder(record: string): HolderRecord | undefined {
  const parts = /^(\d+) (\d+) (\d+) \d+ (\S+) (.*)/s.exec(record);
  if (!parts) return undefined;
  const [expiresAt, acquiredAt, fencingToken] = parts.slice(1, 4).map(Number);
  return { owner: parts[4]!, about: parts[5], acquiredAt, expiresAt, fencingToken };
}

/** Sends what operators and health checks ask for. */
export class OperatorOperations {
  constructor(
    private readonly instance: Instance,
    private readonly router: Router,
  ) {}

  async inspect(key: string): Promise<KeyRecord | null> {
    const { layout, batcher } = this.instance;
    const answer = await batcher.add(new Request(INSPECT, layout.toRedisKey(key)));
    if (answer === 0) return this.inspect(key);
    const [waiting, ...shown] = answer;
    const holders = shown.map(([owner, about, acquiredAt, expiresAt, token]) => {
      return { owner, about, acquiredAt, expiresAt, fencingToken: Number(token) || undefined };
    });
    return holders.length > 0 ? { key, holders, waiting } : null;
  }

  async *list(prefix: string): AsyncGenerator<KeyRecord[]> {
    await this.reach();
    // HSCAN may return a field twice.
    const seen = new Set<string>();
    const scans = this.instance.layout.slots().map((slot) => ({ slot, cursor: '0' }));
    while (scans.length > 0) {
      const pages = scans.splice(-SLOTS_LISTED_AT_ONCE).map(async ({ slot, cursor }) => {
        const [next, records] = await this.readPage(slot, cursor, prefix);
        if (next !== '0') scans.push({ slot, cursor: next });
        return records.filter(({ key }) => !seen.has(key) && seen.add(key));
      });
      yield (await Promise.all(pages)).flat();
    }
  }

  async forceRelease(key: string, owner: string): Promise<boolean> {
    const { layout, batcher, context, kept } = this.instance;
    const redisKey = layout.toRedisKey(key);
    const terms = { channel: layout.rosterChannel };
    const [before, answer] = await Promise.all([
      this.inspect(key),
      batcher.add(new Request(FORCE_RELEASE, redisKey, owner, undefined, terms)),
    ]);
    if (answer !== 1) return false;
    const seen = before?.holders.find((holder) => holder.owner === owner);
    // The script has published the end, but only the roster keeps it for those who come later.
    // From its grant to its expiry is at least one lease, which is the most that it can have left.
    const lastsFor = seen?.acquiredAt ? seen.expiresAt! - seen.acquiredAt : context.ttl;
    kept.end(redisKey, owner, lastsFor);
    return true;
  }

  async ping(): Promise<void> {
    const { context, batcher } = this.instance;
    const lease = { ttl: context.ttl, holdAtLeast: 0, limit: 1, about: '' };
    await this.reach();
    // Alone, because a full Redis lets everything through that follows a release in one script.
    batcher.flush();
    const pings = this.router
      .primaries()
      .map(({ place }) => batcher.add(new Request(PING, place.home, '', lease)));
    batcher.flush();
    await Promise.all(pings);
  }

  /** A lone holder is read from the page itself. Only a key with a queue costs a request. */
  private async readPage(
    slot: number,
    cursor: string,
    prefix: string,
  ): Promise<[nextCursor: string, KeyRecord[]]> {
    const { layout, batcher } = this.instance;
    const terms = { cursor, keyPrefix: layout.toRedisKey(prefix) };
    const page = await batcher.add(new Request(LIST, slot, '', undefined, terms));
    const records: (KeyRecord | null)[] = [];
    const queued: Promise<KeyRecord | null>[] = [];
    for (let at = 1; at < page.length; at += 2) {
      const key = layout.toLockKey(page[at]!);
      if (key === undefined) continue;
      const holder = readLoneHolder(page[at + 1]!);
      if (holder) records.push({ key, holders: [holder], waiting: 0 });
      else queued.push(this.inspect(key));
    }
    records.push(...(await Promise.all(queued)));
    return [page[0], records.filter((record) => record !== null)];
  }

  /** Resolves once the primaries are known, and whether there are slots. */
  async reach(): Promise<void> {
    const { layout, batcher } = this.instance;
    if (this.router.primaries().some(({ recovery }) => recovery.roster.epoch !== '')) return;
    await batcher.add(new Request(PRUNE, layout.helperKeys(layout.homeSlot()!).records));
  }
}
