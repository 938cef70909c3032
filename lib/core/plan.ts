import type { LockFeature } from '../contract/index.js';
import type { CleanOptions } from '../contract/read-options.js';
import { describeSelf } from './holder-info.js';

/** A call's options with the defaults filled in. A decorator makes its plan once. */
export interface Plan {
  readonly ttl: number;
  readonly wait: number;
  readonly maxHold: number;
  readonly holdAtLeast: number;
  readonly limit: number;
  readonly reentrant: boolean;
  readonly skipWhenBusy: boolean;
  readonly features: readonly LockFeature[];
  /** Calls of one shape on the same keys stand in one line. With none, a call stands alone. */
  readonly shape: string | undefined;
  /** For events. */
  readonly label: string;
  /** For messages. */
  readonly name: string;
  /** For tickets. */
  readonly about: string;
}

export function makePlan(
  options: CleanOptions,
  defaults: CleanOptions,
  label: string,
  name: string,
): Plan {
  const { holdAtLeast = 0, permits = 1, shared, fair } = options;
  const ttl = options.ttl ?? defaults.ttl ?? 30_000;
  const wait = options.wait ?? defaults.wait ?? 10_000;
  const features: LockFeature[] = [];
  if (shared) features.push('shared');
  if (permits > 1) features.push('permits');
  if (fair) features.push('fair');
  if (holdAtLeast) features.push('holdAtLeast');
  return {
    ttl,
    wait,
    maxHold: options.maxHold ?? defaults.maxHold ?? Infinity,
    holdAtLeast,
    limit: shared ? Infinity : permits,
    reentrant: !holdAtLeast && (options.reentrant ?? defaults.reentrant ?? false),
    skipWhenBusy: options.onBusy === 'skip',
    features,
    shape: shared || fair || holdAtLeast || wait === 0 ? undefined : `${ttl}/${permits}`,
    label,
    name,
    about: describeSelf(name),
  };
}
