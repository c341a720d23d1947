// Formats, and the pieces that several pages use.

import {query} from './api.js';
import {h} from './dom.js';

export const href = (page, params = {}) => `#/${page}${query(params)}`;

export const number = n => n.toLocaleString('en', {maximumFractionDigits: n < 10 ? 1 : 0});
export const plural = (n, noun) => `${number(n)} ${noun}${n === 1 ? '' : 's'}`;

export function duration(seconds) {
  const s = Math.max(Math.floor(seconds), 0), m = Math.floor(s / 60), hours = Math.floor(m / 60);
  if (hours >= 24) return `${Math.floor(hours / 24)}d ${hours % 24}h`;
  if (hours > 0) return `${hours}h ${m % 60}m`;
  return m > 0 ? `${m}m ${s % 60}s` : `${s}s`;
}

export const since = time => (Date.now() - new Date(time)) / 1000;
const stamp = time => new Date(time).toISOString().slice(0, 19).replace('T', ' ') + ' UTC';
const relative = time => since(time) < -1 ? `in ${duration(-since(time))}` : `${duration(since(time))} ago`;

export const age = time => h('time', {datetime: time, title: stamp(time)}, relative(time));
export const when = time => time && [stamp(time), h('span.muted', ` (${relative(time)})`)];

const tones = {
  good: ['running', 'done', 'relaying'],
  warn: ['paused', 'stopping', 'released', 'retrying', 'mismatch', 'parked', 'no_key', 'no_route', 'unreadable', 'no relay'],
  bad: ['outage', 'gone', 'abandoned', 'dead-lettered', 'permanent', 'exhausted', 'crash_loop'],
  info: ['standing by', 'held', 'unfinished'],
};

export function badge(word) {
  const tone = Object.keys(tones).find(tone => tones[tone].includes(word));
  return h('span.badge', {'data-tone': tone}, word);
}

export const lookupLink = term => term && h('a.code', {href: href('explain', {q: term})}, term);

// facts lists the [label, value] pairs that have a value.
export const facts = pairs => h('dl.facts', pairs.filter(([, value]) => value).map(([label, value]) => [h('dt', label), h('dd', value)]));

// table takes columns as [heading, class]. A narrow window shows each row as a block, with the headings beside the cells.
export function table(columns, rows) {
  const cell = (content, i) => h('td', {class: columns[i][1], 'data-label': typeof columns[i][0] === 'string' && columns[i][0]}, content);
  return h('table',
    h('thead', h('tr', columns.map(([heading, kind]) => h('th', {scope: 'col', class: kind}, heading)))),
    h('tbody', rows.map(({key, cells}) => h('tr', {'data-key': key}, cells.map(cell)))));
}

export const loading = what => h('p.loading', {role: 'status'}, h('span.spinner'), what);

export const empty = (title, ...text) => h('div.empty', h('h2', title), h('p', text));

// trouble explains a failure to reach part, such as 'The store'.
export function trouble(part, failure, retry) {
  const refused = failure.status >= 400 && failure.status < 500;
  const title = refused ? 'The request was refused' : `${failure.status ? part : 'The console'} is out of reach`;
  return h('div.trouble', {role: 'alert', 'data-key': part},
    h('div', h('strong', title), h('p', failure.message), !retry && h('p.muted', 'Trying again every few seconds. Figures below may be out of date.')),
    retry && h('button', {onclick: retry}, 'Try again'));
}

export const needsBroker = () => empty('This console has no broker', 'Dead letters are kept on the broker. Start the console with one to see them.');
