import { inspect } from 'node:util';
import ms from 'ms';

/** The longest delay that `setTimeout` can hold. */
export const LONGEST_DELAY = 2 ** 31 - 1;

/** Gives an option's clean value, or `undefined` if it is not what `expected` says. */
interface Reader<T> {
  readonly expected: string;
  read(value: unknown): T | undefined;
}

const tidy = (value: unknown): unknown =>
  typeof value === 'string' ? value.trim().toLowerCase() : value;

function duration(least: number, mayBeInfinite = false): Reader<number> {
  return {
    expected:
      `milliseconds or text such as '30s', from ${least} ms to 24 days` +
      (mayBeInfinite ? ', or Infinity' : ''),
    read(raw) {
      const value = tidy(raw);
      if (value === Infinity || value === 'infinity') return mayBeInfinite ? Infinity : undefined;
      const time = typeof value === 'string' && value ? ms(value as ms.StringValue) : value;
      const fits = typeof time === 'number' && time >= least && time <= LONGEST_DELAY;
      return fits ? Math.ceil(time) : undefined;
    },
  };
}

function count(least: number, most: number): Reader<number> {
  return {
    expected: `a whole number from ${least} to ${most}`,
    read(raw) {
      const value = typeof raw === 'string' && /^\s*\d+\s*$/.test(raw) ? Number(raw) : raw;
      const fits = typeof value === 'number' && value >= least && value <= most;
      return fits && Number.isInteger(value) ? value : undefined;
    },
  };
}

function oneOf<const T extends string | boolean>(...choices: T[]): Reader<T> {
  return {
    expected: choices.map((choice) => inspect(choice)).join(' or '),
    read: (value) => choices.find((choice) => choice === value || String(choice) === tidy(value)),
  };
}

function text(mostBytes: number): Reader<string> {
  return {
    expected: `text of at most ${mostBytes} bytes with no control characters`,
    read: (value) =>
      typeof value === 'string' &&
      Buffer.byteLength(value) <= mostBytes &&
      !/[\p{Cc}\p{Cs}]/u.test(value)
        ? value
        : undefined,
  };
}

const READERS = {
  ttl: duration(50),
  wait: duration(0, true),
  maxHold: duration(1, true),
  holdAtLeast: duration(0),
  duration: duration(1),
  every: duration(1),
  storeTimeout: duration(1),
  shutdownGrace: duration(0),
  permits: count(1, 1_000_000),
  replicas: count(0, 100),
  shared: oneOf(true, false),
  fair: oneOf(true, false),
  reentrant: oneOf(true, false),
  transactional: oneOf(true, false),
  isGlobal: oneOf(true, false),
  recordKeys: oneOf(true, false),
  createTables: oneOf(true, false),
  schema: text(63),
  credentials: {
    expected: 'a function',
    read: (value: unknown) => (typeof value === 'function' ? value : undefined),
  },
  onBusy: oneOf('throw', 'skip'),
  label: text(256),
  cron: text(1024),
  timeZone: text(256),
  prefix: text(256),
  owner: text(1024),
  signal: {
    expected: 'an AbortSignal',
    read: (value: unknown) => (value instanceof AbortSignal ? value : undefined),
  },
};

export type OptionName = keyof typeof READERS;

export type CleanOptions = { [Name in OptionName]?: ReturnType<(typeof READERS)[Name]['read']> };

export const DEFAULT_NAMES = ['ttl', 'wait', 'maxHold', 'reentrant'] as const;
export const LOCK_NAMES = [
  ...DEFAULT_NAMES,
  'holdAtLeast',
  'shared',
  'permits',
  'fair',
  'transactional',
] as const;

/** Checks what a user typed. `where` names the decorator, method or module in an error. */
export function readOptions(
  options: object | undefined = {},
  allowed: readonly OptionName[],
  where: string,
): CleanOptions {
  if (typeof options !== 'object' || options === null || options instanceof Promise) {
    throw new TypeError(`${where}: the options must be an object, not ${show(options)}`);
  }
  const clean: Record<string, unknown> = {};
  for (const [name, value] of Object.entries(options) as [OptionName, unknown][]) {
    if (value === undefined) continue;
    if (!allowed.includes(name)) {
      throw new TypeError(`${where}: unknown option ${show(name)}; use ${allowed.join(', ')}`);
    }
    clean[name] = READERS[name].read(value);
    if (clean[name] === undefined) {
      throw new TypeError(
        `${where}: ${name} must be ${READERS[name].expected}, not ${show(value)}`,
      );
    }
  }
  refuseContradictions(clean, where);
  return clean;
}

function refuseContradictions(options: CleanOptions, where: string): void {
  if (options.shared && options.permits !== undefined) {
    throw new TypeError(`${where}: shared admits any number of holders, so it cannot have permits`);
  }
  if (options.reentrant && options.holdAtLeast) {
    throw new TypeError(`${where}: holdAtLeast needs a lease of its own; it cannot be reentrant`);
  }
}

const show = (value: unknown): string => inspect(value, { depth: 0, maxStringLength: 60 });
