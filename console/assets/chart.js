// Plots what the overview has seen since the console was opened.

import {h} from './dom.js';
import {duration, number} from './parts.js';

const shortestSpan = 30_000, longestSpan = 900_000;
const histories = new Map();

// record adds a point to the named series. A null value leaves a gap.
export function record(series, value) {
  const now = Date.now();
  histories.set(series, [...(histories.get(series) ?? []).filter(point => now - point.time < longestSpan), {time: now, value}]);
}

// interrupt leaves a gap in every series, for the time in which nothing is measured.
export function interrupt() {
  for (const series of [...histories.keys()]) record(series, null);
}

export function chart(series, label) {
  const width = 300, height = 60, now = Date.now(), points = [...histories.get(series) ?? []];
  if (points.length > 0) points.push({time: now, value: points.at(-1).value});
  const span = Math.max(now - (points[0]?.time ?? now), shortestSpan);
  const peak = Math.max(...points.map(point => point.value ?? 0), 0);
  const x = point => (width * (1 - (now - point.time) / span)).toFixed(1);
  const y = point => (height - 1 - (height - 6) * point.value / (peak || 1)).toFixed(1);

  const runs = [[]];
  for (const point of points) {
    if (point.value == null) runs.push([]);
    else runs.at(-1).push(point);
  }
  const line = run => 'M' + run.map(point => `${x(point)},${y(point)}`).join('L');
  const area = run => `${line(run)}V${height}H${x(run[0])}Z`;
  const path = shape => runs.filter(run => run.length > 0).map(shape).join('');
  return h('figure.chart',
    h('svg', {viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: 'none', role: 'img', 'aria-label': `${label} over time`},
      h('path.area', {d: path(area)}), h('path.line', {d: path(line)})),
    h('figcaption', h('span', `last ${duration(span / 1000)}`), h('span', `peak ${number(peak)}`)));
}
