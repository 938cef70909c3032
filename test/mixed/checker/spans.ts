/** The number of leading items for which `isBefore` holds. */
function countLeading(items, isBefore) {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (isBefore(items[middle])) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** Things with a `from` and a `to`, which may overlap. */
export class Spans {
  readonly all: any[];
  /** The latest end among the spans up to each one. */
  private readonly reach: number[];
  private allGaps?: any[];

  constructor(spans) {
    this.all = spans.toSorted((one, other) => one.from - other.from);
    let latest = -Infinity;
    this.reach = this.all.map(({ to }) => (latest = Math.max(latest, to)));
  }

  /** Those that touch the time from `from` to `to`, in order of their starts. */
  during(from, to = from) {
    const first = countLeading(this.reach, (reach) => reach < from);
    const end = countLeading(this.all, (span) => span.from <= to);
    const found: any[] = [];
    for (let index = first; index < end; index++)
      if (this.all[index].to >= from) found.push(this.all[index]);
    return found;
  }

  /** The parts of that time which no span covers. */
  gaps(from, to) {
    const gaps: any[] = [];
    for (const span of this.during(from, to)) {
      if (span.from > from) gaps.push({ from, to: span.from });
      from = Math.max(from, span.to);
    }
    return from < to ? [...gaps, { from, to }] : gaps;
  }

  /** How much of that time no span covers. */
  uncovered(from, to) {
    return this.gaps(from, to).reduce((sum, gap) => sum + gap.to - gap.from, 0);
  }

  /** The time at which `length` of uncovered time has passed since `from`, or before it if negative. */
  shift(from, length) {
    if (!Number.isFinite(from)) return from;
    const gaps = (this.allGaps ??= this.gaps(-Infinity, Infinity));
    const isForward = length > 0;
    let index = isForward
      ? countLeading(gaps, ({ to }) => to <= from)
      : countLeading(gaps, (gap) => gap.from < from) - 1;
    for (; ; index += isForward ? 1 : -1) {
      const gap = gaps[index];
      const start = Math.min(Math.max(from, gap.from), gap.to);
      const room = (isForward ? gap.to : gap.from) - start;
      if (Math.abs(room) >= Math.abs(length)) return start + length;
      length -= room;
    }
  }
}

export function groupBy(items, namesOf) {
  const groups = new Map<any, any[]>();
  for (const item of items) {
    for (const name of [namesOf(item)].flat()) {
      if (!groups.has(name)) groups.set(name, []);
      groups.get(name)!.push(item);
    }
  }
  return groups;
}

const NONE = new Spans([]);

/** Looks up spans by their `keys`. */
export function spansByKey(spans) {
  const groups = [...groupBy(spans, ({ keys }) => keys)];
  const indexes = new Map(groups.map(([key, group]) => [key, new Spans(group)]));
  return Object.assign((key) => indexes.get(key) ?? NONE, { keys: [...indexes.keys()] });
}

/** Whether these are more than may hold together: the smallest limit among them applies. */
export const areTooMany = (holders) => holders.some(({ limit }) => holders.length > limit);
