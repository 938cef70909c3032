import { describe } from './checker/history.js';
import { groupBy, Spans } from './checker/spans.js';

const list = (counts) =>
  Object.entries<number>(counts)
    .map(([name, count]) => `${count} ${name}`)
    .join(', ') || 'none';

const countBy = (items, nameOf) =>
  Object.fromEntries([...groupBy(items, nameOf)].map(([name, group]) => [name, group.length]));

/** The first few violations of each check, with the records that show them. */
export const explain = (violations) =>
  [...groupBy(violations, ({ check }) => check).values()]
    .flatMap((group) => group.slice(0, 4))
    .map(({ check, text, records }) =>
      [`${check}: ${text}`, ...records.slice(0, 6).map(describe)].join('\n    '),
    );

export function report({ history, violations, excused, injected, from, to }) {
  const entered = history.calls.filter((call) => call.entered !== undefined);
  const failed = history.calls.filter(({ outcome = 'ok' }) => outcome !== 'ok');
  const faults = Object.values<number>(injected).reduce((sum, count) => sum + count, 0);
  const share = (spans) => `${Math.round(100 - (100 * spans.uncovered(from, to)) / (to - from))}%`;
  const outages = new Spans(history.troublesOf({}).all);
  return [
    `acquisitions  ${entered.length}: ${list(countBy(entered, ({ feature }) => feature))}`,
    `other ends    ${list(countBy(failed, ({ outcome }) => outcome))}`,
    `faults        ${faults}: ${list(injected)}`,
    `time          ${Math.round((to - from) / 1000)} s, with a stall in ${share(history.noise)} and a server's fault or recovery in ${share(outages)}`,
    `excused       ${list(excused)}`,
    `violations    ${violations.length}${violations.length > 0 ? `: ${list(countBy(violations, ({ check }) => check))}` : ''}`,
    ...explain(violations).map((text) => `  ${text}`),
  ].join('\n');
}
