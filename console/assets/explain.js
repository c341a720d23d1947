// What became of a key, a record, a letter or a position.

import {call} from './api.js';
import {h} from './dom.js';
import {badge, empty, facts, href, loading, plural, trouble, when} from './parts.js';

export async function explain({setup, params: {q = ''}, signal, draw, reload}) {
  const page = (...content) => draw(q, h('h1', 'What became of ', h('span.code', q)), content);
  const nothing = text => empty('Nothing is known of it', text);
  page(loading('Searching the records and the dead letters…'));
  try {
    const found = await call('explain', {q}, {signal});
    page(found.length === 0 && nothing('No consumer of this console has it.'),
      found.map(e => e.state === 'unknown' ? nothing(advice(e.next)) : card(e, setup)));
  } catch (failure) {
    page(trouble('The store or the broker', failure, reload), failure.value?.map(e => card(e, setup)));
  }
}

const code = text => text && h('span.code', text);

// advice sets the command that ends a line apart from the sentence before it.
const advice = text => text.split('\n').map(line => {
  const start = line.indexOf(': semel ');
  return h('span.advice', start < 0 ? line : [line.slice(0, start + 2), h('code', line.slice(start + 2))]);
});

function card(e, setup) {
  const link = e.letter && setup.broker && h('a.button', {href: href('letter', {consumer: e.consumer, id: e.letter})}, 'Open the letter');
  return h('section.card', {'aria-label': `${e.consumer}: ${e.state}`},
    h('header', h('h2', e.consumer), badge(e.state), e.reason && badge(e.reason), h('div.buttons', link)),
    facts([
      ['Key', code(e.key)], ['Since', when(e.since)], ['Topic', e.topic], ['Tenant', e.tenant], ['Position', code(e.position)], ['Lane', code(e.lane)],
      ['Record ID', code(e.record)], ['Letter ID', code(e.letter)], ['Holder', code(e.holder)], ['Lease ends', when(e.until)], ['Attempts', e.attempts],
      ['Error', e.error && h('span.error', e.error)], ...mismatch(e.mismatch), ['Next', advice(e.next)],
    ]));
}

const mismatch = m => !m ? [] : [
  ['First message', [m.first_done ? ['Handled ', when(m.first_done), ', as record '] : 'Handled as record ', code(m.first_record), '. The store keeps only its fingerprint.']],
  ['This message', [m.published && ['Published ', when(m.published), ', '], plural(m.bytes, 'byte'), m.excerpt && h('div.code', m.excerpt)]],
];
