// What cannot end while a call waits, as far as this process knows.
import type { Call } from '../calls/call.js';
import type { Scope } from '../nesting/scope.js';
import type { SharedKey } from '../nesting/shared-key.js';

/** A sibling that waits for a key behind a call which is held up. */
export interface Delay {
  readonly key: string;
  readonly ahead: Call;
  readonly sibling: Call;
}

export type HeldUp = Map<Call, Delay | undefined>;

/**
 * The call's own side: itself, its running callers and what its transactions keep. Then the sides
 * of the siblings that wait behind any of those, each with the delay through which it was reached.
 */
export function heldUpBy(call: Call): HeldUp {
  const heldUp: HeldUp = new Map();
  const seenScopes = new Set<Scope>();
  const reach = (first: Call, delay?: Delay): void => {
    const add = (one: Call): unknown => heldUp.has(one) || heldUp.set(one, delay);
    for (let one: Call | undefined = first; one; one = one.runningCaller()) add(one);
    for (const scopes = [...first.scopes]; scopes.length > 0;) {
      const scope = scopes.pop()!;
      if (seenScopes.has(scope)) continue;
      seenScopes.add(scope);
      scope.kept.forEach(add);
      scopes.push(...scope.around);
    }
  };
  reach(call);
  for (const ahead of heldUp.keys()) {
    for (const { key, queue } of keysBlockedBy(ahead)) {
      for (const { nesting } of queue.toArray())
        reach(nesting.call, { key, ahead, sibling: nesting.call });
    }
  }
  return heldUp;
}

/** The keys on which the call has its turn, and which the first sibling in the queue needs it off. */
function keysBlockedBy({ nesting }: Call): SharedKey[] {
  return [...(nesting?.places ?? [])].flatMap(([shared, place]) => {
    const needsItOff = Math.min(place.limit, shared.queue.first?.limit ?? Infinity) === 1;
    return needsItOff && shared.inside.has(place) ? shared : [];
  });
}

/** The circle, if a call that waits for a sibling holds that very sibling up. */
export function circleAmongSiblings(call: Call, heldUp: HeldUp): Delay[] | undefined {
  for (const [shared, place] of call.nesting?.places ?? []) {
    if (shared.inside.has(place)) continue;
    for (const { nesting } of shared.inside) {
      // One that is on the call's own side has no delay, and may be a listener's caller.
      if (!heldUp.get(nesting.call) || !keysBlockedBy(nesting.call).includes(shared)) continue;
      const circle: Delay[] = [{ key: shared.key, ahead: nesting.call, sibling: call }];
      for (let delay = heldUp.get(nesting.call); delay; delay = heldUp.get(delay.ahead))
        circle.push(delay);
      return circle;
    }
  }
  return undefined;
}
