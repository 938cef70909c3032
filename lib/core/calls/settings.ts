import type { LockFeature, LockStore } from '../../contract/index.js';
import type { CleanOptions } from '../../contract/read-options.js';
import { describeSelf } from './holder-info.js';

export const DEFAULT_TTL = 30_000;
const DEFAULT_WAIT = 10_000;

/** A call's options with the defaults filled in. A decorator works out its settings once. */
export interface Settings {
  readonly ttl: number;
  readonly wait: number;
  readonly maxHold: number;
  readonly holdAtLeast: number;
  /** How many may hold at once. */
  readonly limit: number;
  readonly isFair: boolean;
  readonly reentrant: boolean;
  readonly transactional: boolean;
  readonly skipWhenBusy: boolean;
  /** Whether a long wait is its purpose, and so not worth a line in the log. */
  readonly waitsQuietly?: boolean;
  /** What the store must be able to give. */
  readonly features: readonly LockFeature[];
  /**
   * Calls on the same keys with the same text here wait in one line. A call with none always goes
   * to the store by itself.
   */
  readonly lineName: string | undefined;
  /** Names the call in events. */
  readonly label: string;
  /** Names the call in messages. */
  readonly name: string;
  /** Names the call in its tickets. */
  readonly about: string;
}

export function makeSettings(
  options: CleanOptions,
  defaults: CleanOptions,
  label: string,
  name: string,
): Settings {
  const { holdAtLeast = 0, permits = 1, shared, fair } = options;
  const defaultTtl = defaults.ttl ?? DEFAULT_TTL;
  const ttl = options.ttl ?? defaultTtl;
  const wait = options.wait ?? defaults.wait ?? DEFAULT_WAIT;

  const features: LockFeature[] = [];
  if (shared) features.push('shared');
  if (permits > 1) features.push('permits');
  if (fair) features.push('fair');
  if (holdAtLeast) features.push('holdAtLeast');

  let lineName: string | undefined;
  if (fair && wait > 0) lineName = 'fair';
  else if (shared || holdAtLeast || wait === 0) lineName = undefined;
  // A semaphore's line has several tickets at once, and each must name the method that wins it.
  else if (permits > 1) lineName = `${ttl} ${permits} ${name}`;
  else lineName = ttl === defaultTtl ? '' : String(ttl);

  return {
    ttl,
    wait,
    maxHold: options.maxHold ?? defaults.maxHold ?? Infinity,
    holdAtLeast,
    isFair: fair ?? false,
    limit: shared ? Infinity : permits,
    reentrant: !holdAtLeast && (options.reentrant ?? defaults.reentrant ?? false),
    transactional: options.transactional ?? true,
    skipWhenBusy: options.onBusy === 'skip',
    features,
    lineName,
    label,
    name,
    about: describeSelf(name),
  };
}

/** Why a call is refused a feature that its store lacks. */
export function cannotGive(
  call: string,
  feature: LockFeature,
  store: LockStore,
  why: string,
): string {
  return `${call} needs ${feature}, which ${store.name} cannot give: ${why}`;
}
