import { CallSite } from '../../core/calls/call-site.js';
import { checkKeys } from '../../core/calls/keys.js';
import type { CleanOptions } from '../../contract/read-options.js';
import type { Call } from '../../core/calls/call.js';
import type { Signal } from '../../timing/on-abort.js';
import { compileTemplate, type KeyBuilder } from './key-template.js';
import { parameterGetters } from './parameters.js';

export type Method = (this: object, ...args: unknown[]) => unknown;

/** What a decorator knows about its method when the class is defined. */
export interface LockedMethod {
  /** `Class.method`. */
  readonly name: string;
  /** The template, or the name if a function builds the key. */
  readonly label: string;
  readonly options: CleanOptions | ((instance: object, args: unknown[]) => CleanOptions);
  readonly buildKeys: KeyBuilder;
  readonly body: Method;
  readonly site: CallSite;
}

/** Runs work under the lock of one call of a method. */
export type RunLocked = (work: (call: Call) => unknown, signal?: Signal) => Promise<unknown>;

/** The labels of all decorated methods, so that their metrics can exist before their first call. */
export const declaredLabels = new Set<string>();

export function methodName(target: object, key: string | symbol): string {
  return `${(typeof target === 'function' ? target : target.constructor).name}.${String(key)}`;
}

export function describeMethod(
  target: object,
  key: string | symbol,
  descriptor: PropertyDescriptor | undefined,
  keys: unknown,
  options: LockedMethod['options'],
): LockedMethod {
  const name = methodName(target, key);
  if (typeof target === 'function' || typeof descriptor?.value !== 'function') {
    throw new TypeError(`${name}: only an instance method can be locked`);
  }
  const known = { name, options, body: descriptor.value as Method, site: new CallSite(name) };
  if (typeof keys === 'function') {
    declaredLabels.add(name);
    return { ...known, label: name, buildKeys: (self, args) => keys.apply(self, args) };
  }
  // `descriptor.value` may be another decorator's wrapper; the prototype still has the original.
  const parameters = parameterGetters(
    Object.getOwnPropertyDescriptor(target, key)?.value ?? known.body,
  );
  const templates: unknown[] = Array.isArray(keys) ? keys : [keys];
  const builders = templates.map((template) => compileTemplate(template, parameters, name));
  checkKeys(templates);
  declaredLabels.add(templates.join(','));
  const buildAll: KeyBuilder = (self, args) => builders.map((build) => build(self, args));
  return {
    ...known,
    label: templates.join(','),
    buildKeys: builders.length > 1 ? buildAll : builders[0]!,
  };
}
