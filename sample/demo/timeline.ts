import type { TimedEvent } from './instance.js';

const WIDTH = 60;

/** One row for each instance's events, with a mark wherever it held the lock. */
export function timeline(eventsByInstance: TimedEvent[][]): string {
  const holds = eventsByInstance.map((events) =>
    events.flatMap((event) =>
      'holdMs' in event ? [{ from: event.at - event.holdMs, to: event.at }] : [],
    ),
  );
  // A hold is reported once its release is confirmed, by when the next one may have begun.
  const starts = holds
    .flatMap((own, instance) => own.map((hold) => ({ ...hold, instance })))
    .sort((a, b) => a.from - b.from);
  const start = starts[0]?.from ?? 0;
  const length = Math.max(...starts.map(({ to }) => to)) - start;
  const holderAt = (column: number): number | undefined => {
    const time = start + ((column + 0.5) / WIDTH) * length;
    const latest = starts.findLast(({ from }) => from <= time);
    return latest && time <= latest.to ? latest.instance : undefined;
  };
  const rows = holds.map((own, instance) => {
    const marks = Array.from({ length: WIDTH }, (_, column) =>
      holderAt(column) === instance ? '█' : '·',
    );
    return `  instance ${instance + 1}  ${marks.join('')}  ${own.length} holds`;
  });
  return [...rows, `              0${`${Math.round(length)} ms`.padStart(WIDTH - 1)}`].join('\n');
}
