import type { ModulesContainer } from '@nestjs/core';
import { quote } from '../../contract/index.js';
import type { LockDefaults } from '../../core/calls/options.js';
import { readOptions } from '../../contract/read-options.js';
import { TICK_OPTIONS } from '../../core/jobs/once-per-tick.js';
import { providerInstances } from '../integrations/providers.js';
import { interceptorFor } from './interceptor-lookup.js';
import { installWrapper } from './install-wrapper.js';
import { describeMethod, methodName, type LockedMethod } from './locked-method.js';

/** The metadata of a class that lists its jobs by property, those that it inherits included. */
const JOBS = Symbol('jobs');
type Jobs = Map<string | symbol, LockedMethod>;

/** The options of `@OncePerTick` and `oncePerTick`. They apply to the lock that a run holds. */
export type OncePerTickOptions = Pick<LockDefaults, 'ttl' | 'maxHold'>;

/**
 * Above or below `@Cron` or `@Interval`: one instance runs each tick, the rest resolve `undefined`,
 * and a run never overlaps the last one. Clocks may differ by up to 60 seconds.
 *
 * @param key The job's name, unique among all applications that share the store and prefix.
 * @throws TypeError when the class is defined, for a bad key or option. A tick rejects with
 * `LockUnavailableError` or `LockLostError`, which the scheduler logs.
 */
export function OncePerTick(
  key: string,
  options?: OncePerTickOptions,
): <Method extends (...args: never[]) => PromiseLike<unknown>>(
  target: object,
  property: string | symbol,
  descriptor: TypedPropertyDescriptor<Method>,
) => void {
  return (target, property, descriptor) => {
    const name = methodName(target, property);
    if (typeof key !== 'string') throw new TypeError(`${name}: @OncePerTick needs the job's name`);
    const method = describeMethod(target, property, descriptor, key, {
      ...readOptions(options, ['ttl', 'maxHold'], name),
      ...TICK_OPTIONS,
    });

    const inherited = Reflect.getMetadata(JOBS, target) as Jobs | undefined;
    Reflect.defineMetadata(JOBS, new Map(inherited).set(property, method), target);

    installWrapper(target, descriptor, async function (...args) {
      const interceptor = interceptorFor(this, name);
      const scheduled = (this as Record<string | symbol, object>)[property]!;
      return interceptor.interceptTick(method, this, args, scheduled);
    });
  };
}

/** @throws TypeError if two scheduled jobs have one name, so that each would take the other's ticks. */
export function refuseSharedJobNames(modules: ModulesContainer): void {
  const named = new Map<string, { instance: object; property: string | symbol }[]>();
  for (const instance of providerInstances(modules)) {
    for (const [property, method] of (Reflect.getMetadata(JOBS, instance) as Jobs | undefined) ??
      []) {
      const key = scheduledName(instance, property, method);
      if (key === undefined) continue;
      const namesakes = named.get(key) ?? [];
      // One class may be provided twice, and a second store has names of its own.
      const rival = namesakes.find(
        (other) =>
          (other.instance.constructor !== instance.constructor || other.property !== property) &&
          interceptorFor(other.instance, method.name) === interceptorFor(instance, method.name),
      );
      if (rival) {
        throw new TypeError(
          `${methodName(rival.instance, rival.property)} and ${methodName(instance, property)} are both ` +
            `@OncePerTick(${quote(key)}), so they would take each other's ticks. Give each job its own ` +
            `name. Subclasses can fill in a property, as in @OncePerTick('import:<this.source>').`,
        );
      }
      named.set(key, [...namesakes, { instance, property }]);
    }
  }
}

/** Nothing if no scheduler fires the method, or its name cannot be built yet. */
function scheduledName(
  instance: object,
  property: string | symbol,
  method: LockedMethod,
): string | undefined {
  const fired = (instance as Record<string | symbol, object>)[property]!;
  try {
    return Reflect.hasMetadata('SCHEDULER_TYPE', fired)
      ? String(method.buildKeys(instance, []))
      : undefined;
  } catch {
    return undefined;
  }
}
