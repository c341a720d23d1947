// One dead letter, in full.

import {call} from './api.js';
import {askAboutLetters} from './dialog.js';
import {h} from './dom.js';
import {badge, empty, facts, href, loading, lookupLink, needsBroker, plural, table, trouble, when} from './parts.js';

export async function letter({setup, params: {consumer, id}, signal, draw, reload}) {
  const title = 'Dead letter', list = href('letters', {consumer});
  const page = (heading, ...content) => draw(title, h('a.back', {href: list}, `← Dead letters of ${consumer}`), h('div.heading', h('h1', title), heading), content);
  if (!setup.broker) return page(null, needsBroker());

  page(null, loading('Looking for the letter…'));
  let l;
  try {
    l = await call('letter', {consumer, id}, {signal});
  } catch (failure) {
    return page(null, failure.status === 404
      ? empty('This letter is not waiting', 'It may have been replayed or discarded. Look up ', lookupLink(id), '.')
      : trouble('The broker', failure, reload));
  }

  const button = (verb, label) => h('button', {
    'data-key': verb,
    onclick: () => askAboutLetters(verb, consumer, {ids: [id], count: 1}, {needsKey: l.reason === 'mismatch'}).then(ran => ran && location.assign(list)),
  }, label);
  page([badge(l.reason), h('div.buttons', !setup.read_only && [button('replay', 'Replay'), button('discard', 'Discard')])],
    section('Error', h('pre.error', l.error)),
    h('div.columns',
      section('Message', facts([
        ['Key', lookupLink(l.key)], ['Topic', l.topic], ['Position', h('span.code', l.position)], ['Record key', l.record_key && h('span.code', l.record_key)],
        ['Published', when(l.published)], ['Failed', when(l.time)], ['Attempts', String(l.attempts)], ['Replays', String(l.replays)],
        ['Letter ID', h('span.code', l.id)], ['Record ID', lookupLink(l.record)],
        ['Closed lane', l.lane && h('a.code', {href: href('letters', {consumer, text: l.lane})}, l.lane)],
      ])),
      section('Headers', l.headers.length === 0 ? h('p.none', 'It has no headers.') : table([['Name'], ['Value', 'wide']],
        l.headers.map(({name, value, null: isNull}) => ({cells: [h('span.code', name), isNull ? h('span.muted', 'null') : h('span.code', value)]}))))),
    body(l.body));
}

const section = (title, content, note) => h('section.card', {'data-key': title, 'aria-label': title}, h('header', h('h2', title), h('span.muted', note)), content);

function body({form, shown, bytes, cut, masked}) {
  if (bytes === 0) return section('Body', h('p.none', form === 'none' ? 'It has no body.' : 'The body is empty.'));
  const note = [
    {json: 'JSON', text: 'text', binary: 'binary'}[form], plural(bytes, 'byte'), cut && 'only the start is shown', masked && 'passwords are masked',
  ].filter(Boolean).join(', ');
  return section('Body', h('pre.body', {'data-form': form, tabindex: 0}, shown), [note, (cut || masked) && ['. For the exact body: ', h('code', 'semel dlq show')]]);
}
