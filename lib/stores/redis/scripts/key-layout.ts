import { SLOT_COUNT, slotOf } from './hash-slot.js';

/** The keys that the locks of one slot share. */
export interface HelperKeys {
  readonly records: string;
  readonly queue: string;
}

/**
 * The names of what is stored. A script call can touch only one slot, so where Redis has slots,
 * each has helper keys of its own. Otherwise everything counts as slot 0.
 */
export class KeyLayout {
  /** The client's `keyPrefix` and the module's prefix. */
  readonly prefix: string;
  /** Where instances tell each other about the roster. Channels ignore the database number. */
  readonly rosterChannel: string;
  private hasSlots = false;
  /** The slot of every key, if they share one: Redis has no slots, or the prefix has a hash tag. */
  onlySlot: number | undefined = 0;
  private readonly helpers = new Map<number, HelperKeys>();
  /** By slot, the smallest number that reaches it as a hash tag. They are in the order found. */
  private readonly tags = new Map<number, number>();
  private nextTag = 0;

  constructor(
    private readonly keyPrefix: string,
    modulePrefix: string,
    database: number,
  ) {
    this.prefix = keyPrefix + modulePrefix;
    this.rosterChannel = `${this.prefix}\0roster:${database}`;
  }

  /** For a Cluster, or a sharded service behind one address. Both store the same. */
  useSlots(): void {
    if (this.hasSlots) return;
    if (/^[^{]*\{\}/.test(this.prefix))
      throw new TypeError('On Redis Cluster the prefix cannot contain {}');
    this.hasSlots = true;
    this.onlySlot = /\{.*\}/.test(this.prefix) ? slotOf(this.prefix) : undefined;
    this.helpers.clear();
  }

  /** Helper keys have a NUL that no "0" follows, so no lock key can be one of them. */
  toRedisKey(key: string): string {
    return this.keyPrefix + (key.includes('\0') ? key.replaceAll('\0', '\x000') : key);
  }

  /** The lock's key that a field of a records hash stands for, if it stands for one. */
  toLockKey(field: string): string | undefined {
    if (/\0(?!0)/.test(field)) return undefined;
    return field.slice(this.keyPrefix.length).replaceAll('\x000', '\0');
  }

  slotOf(redisKey: string): number {
    return this.onlySlot ?? slotOf(redisKey);
  }

  /** The slots in which this instance may have left something. */
  usedSlots(): number[] {
    return [...this.helpers.keys()];
  }

  /** Every slot that can have a lock. */
  slots(): number[] {
    if (this.onlySlot !== undefined) return [this.onlySlot];
    return Array.from({ length: SLOT_COUNT }, (_, slot) => slot);
  }

  /**
   * The slot that keeps a primary's roster: of those that it serves, the one with the smallest tag.
   * Every instance picks the same, and resharding, which moves slots in order, seldom changes it.
   */
  homeSlot(isServed: (slot: number) => boolean = () => true): number | undefined {
    if (this.onlySlot !== undefined) return isServed(this.onlySlot) ? this.onlySlot : undefined;
    // The loop also visits the slots that are added while it runs.
    if (this.tags.size === 0) this.findNextTag();
    let visited = 0;
    for (const slot of this.tags.keys()) {
      if (isServed(slot)) return slot;
      if (++visited === this.tags.size && visited < SLOT_COUNT) this.findNextTag();
    }
    return undefined;
  }

  helperKeys(slot: number): HelperKeys {
    let keys = this.helpers.get(slot);
    if (!keys) {
      const start = `${this.prefix}\0${this.hasSlots ? `{${this.tagOf(slot)}}` : ''}`;
      this.helpers.set(slot, (keys = { records: `${start}records`, queue: `${start}queue` }));
    }
    return keys;
  }

  /** The records hash of a home slot, the roster's facts, and their index. */
  rosterKeys(home: number): string[] {
    const { records } = this.helperKeys(home);
    const start = records.slice(0, -'records'.length);
    return [records, `${start}roster`, `${start}rosterIndex`];
  }

  private tagOf(slot: number): number {
    if (this.onlySlot !== undefined) return 0;
    while (!this.tags.has(slot)) this.findNextTag();
    return this.tags.get(slot)!;
  }

  private findNextTag(): void {
    for (const known = this.tags.size; this.tags.size === known; this.nextTag++) {
      // The prefix counts, for it may have a brace.
      const reached = slotOf(`${this.prefix}\0{${this.nextTag}}`);
      if (!this.tags.has(reached)) this.tags.set(reached, this.nextTag);
    }
  }
}
