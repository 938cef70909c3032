import { MEASURES } from './measures.js';

export const figure = (value) => value.toLocaleString('en-US', { maximumSignificantDigits: 3 });

export const table = (headings, rows) =>
  [headings, headings.map(() => '---'), ...rows]
    .map((cells) => `| ${cells.join(' | ')} |`)
    .join('\n');

export const shown = (result, measure) =>
  figure(result[measure]) + (result.failed ? ` (${figure(result.failed)} failed)` : '');

/** One row for each of a workload's measures. A ratio above 1 is in this library's favour. */
export function compare({ title, goals }, results) {
  const [decorator, service] = results.filter(({ isOurs }) => isOurs);
  return Object.entries(goals).map(([measure, goal]) => {
    const advantage = (one, other) =>
      (one[measure] / other[measure]) ** (MEASURES[measure].higherIsBetter ? 1 : -1);
    const best = results
      .filter(({ isOurs }) => !isOurs)
      .reduce((one, other) => (advantage(one, other) >= 1 ? one : other));
    const ratios = [decorator, service].map((ours) => advantage(ours, best));
    return { title, measure, goal, decorator, service, best, ratios };
  });
}

export const comparisonTable = (rows) =>
  table(
    ['Workload', 'Measure', '`@WithLock`', '`withLock()`', 'Best peer', 'Times better', 'Goal'],
    rows.map(({ title, measure, goal, decorator, service, best, ratios }, index) => [
      title === rows[index - 1]?.title ? '' : title,
      MEASURES[measure].title,
      shown(decorator, measure),
      shown(service, measure),
      `${shown(best, measure)}: ${best.name}`,
      ratios.map((ratio) => ratio.toFixed(2)).join(', '),
      goal === null
        ? ''
        : `${goal}${Math.min(...ratios) < goal || decorator.failed + service.failed ? ', missed' : ''}`,
    ]),
  );

/** Bars on a logarithmic scale that start at 1, so that a loss points left. */
export function chart(rows) {
  const [rowHeight, origin, perDoubling] = [22, 560, 52];
  const x = (ratio) =>
    Math.round(origin + Math.log2(Math.min(Math.max(ratio, 0.25), 32)) * perDoubling);
  const bottom = 40 + rows.length * rowHeight;
  const grid = [0.5, 1, 2, 4, 8, 16, 32].map(
    (ratio) =>
      `<path d="M${x(ratio)} 36V${bottom}" stroke="${ratio === 1 ? '#333' : '#ddd'}"/>` +
      `<text x="${x(ratio)}" y="${bottom + 16}" text-anchor="middle">${ratio}×</text>`,
  );
  const bars = rows.map(({ title, measure, ratios: [ratio] }, index) => {
    const y = 42 + index * rowHeight;
    return (
      `<text x="${x(0.25) - 6}" y="${y + 12}" text-anchor="end">${title}: ${MEASURES[measure].title}</text>` +
      `<rect x="${Math.min(x(ratio), origin)}" y="${y}" width="${Math.abs(x(ratio) - origin)}" height="15" fill="${ratio < 1 ? '#c2571a' : '#2a6fb0'}"/>` +
      `<text x="${Math.max(x(ratio), origin) + 5}" y="${y + 12}">${figure(ratio)}×</text>`
    );
  });
  return `<svg xmlns="http://www.w3.org/2000/svg" width="880" height="${bottom + 26}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="#fff"/>
<text x="440" y="20" text-anchor="middle" font-size="14">How many times better @WithLock does than the best peer</text>
${[...grid, ...bars].join('\n')}
</svg>
`;
}
