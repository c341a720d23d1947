// A consumer's dead letters, in groups and pages.

import {call} from './api.js';
import {askAboutLetters} from './dialog.js';
import {h} from './dom.js';
import {age, badge, empty, href, loading, needsBroker, number, plural, table, trouble} from './parts.js';

export function letters({setup, params, signal, draw, reload}) {
  const title = 'Dead letters', chosen = new Set();
  const filter = {text: params.text, reason: params.reason, group: params.group};
  const page = Math.max(Math.floor(params.page) || 1, 1);
  let consumer = params.consumer, names = setup.consumers, listing, complete = false, failure;

  const link = change => href('letters', {consumer, ...filter, ...change});
  const act = (verb, which) => askAboutLetters(verb, consumer, which).then(ran => ran && reload());

  function redraw() {
    draw(title,
      h('div.heading', h('h1', title), consumer && [picker(), search()]),
      failure ? trouble(consumer ? 'The broker' : 'The store', failure, reload) : content());
  }

  function content() {
    if (!setup.broker) return needsBroker();
    if (!consumer && complete) return empty('No consumer has reported yet', 'Its dead letters show here once it has started.');
    if (!listing) return loading('Reading the dead letters…');
    const unreadable = listing.unreadable > 0 && h('p.why', `Skipped ${plural(listing.unreadable, 'record')} that can't be read as a letter.`);
    if (listing.not_set_up) return empty('No dead letters are kept here', `${consumer} has not run on this broker, or it sends its letters elsewhere.`);
    if (listing.total > 0) return [unreadable, h('div.split', groups(), h('section.card', {'aria-label': 'Letters'}, toolbar(), rows(), pager()))];
    return [unreadable, filter.text
      ? empty('No letter matches', 'The search covers errors, keys, topics, positions and IDs. ', h('a', {href: link({text: ''})}, 'Clear it'))
      : empty('No dead letters', `Nothing of ${consumer} waits to be replayed or discarded.`)];
  }

  const picker = () => h('select', {'aria-label': 'Consumer', onchange: event => location.assign(href('letters', {consumer: event.target.value}))},
    [...new Set([...names, consumer])].map(name => h('option', {value: name, selected: name === consumer, 'data-key': name}, name)));

  function search() {
    const onsubmit = event => {
      event.preventDefault();
      location.assign(link({text: event.target.elements.text.value.trim(), reason: '', group: ''}));
    };
    return h('form.filter', {role: 'search', 'data-key': filter.text, onsubmit},
      h('input', {name: 'text', type: 'search', value: filter.text, placeholder: 'Search errors, keys and topics', 'aria-label': 'Search the dead letters'}),
      h('button', 'Search'));
  }

  function groups() {
    const entry = (kind, label, count, reason, group) => h(`a.${kind}`, {
      href: link({reason, group}), 'data-key': group ?? reason, 'aria-current': reason === filter.reason && group === filter.group && 'true',
    }, h('span.label', label), h('span.count', number(count)));
    const sum = some => some.reduce((total, group) => total + group.count, 0);
    const ungrouped = listing.total - sum(listing.groups);
    return h('nav.groups', {'aria-label': 'Groups'},
      entry('reason', filter.text ? 'All that match' : 'All letters', listing.total),
      [...Map.groupBy(listing.groups, group => group.reason)].map(([reason, some]) => [
        entry('reason', badge(reason), sum(some), reason),
        some.map(group => entry('pattern', group.pattern || '(no error)', group.count, reason, group.id)),
      ]),
      ungrouped > 0 && h('p.muted', `${number(ungrouped)} more are in no group, as there are too many kinds of error.`));
  }

  function toolbar() {
    const which = chosen.size > 0 ? {ids: [...chosen], count: chosen.size} : {...filter, count: listing.selected, newest: listing.newest};
    const disabled = chosen.size === 0 && (!complete || listing.selected === 0);
    const button = (verb, label) => h('button', {'data-key': verb, disabled, onclick: () => act(verb, which)},
      label, chosen.size > 0 ? ` ${number(chosen.size)} selected` : ' all');
    return h('header',
      h('h2', plural(listing.selected, 'letter')), !complete && loading('still counting…'),
      h('div.buttons', !setup.read_only && [button('replay', 'Replay'), button('discard', 'Discard')]));
  }

  function checkbox(label, ids) {
    const onchange = event => {
      for (const id of ids) event.target.checked ? chosen.add(id) : chosen.delete(id);
      redraw();
    };
    return !setup.read_only && h('input', {type: 'checkbox', 'aria-label': label, checked: ids.every(id => chosen.has(id)), onchange});
  }

  function rows() {
    if (listing.letters.length === 0) return complete && empty('No letters here', h('a', {href: link({reason: '', group: ''})}, 'Show all letters'));
    return table(
      [[checkbox('Select this page', listing.letters.map(l => l.id)), 'choose'], ['Key'], ['Error', 'wide'], ['Topic'], ['Reason'], ['Failed', 'number']],
      listing.letters.map(l => ({key: l.id, cells: [
        checkbox(`Select ${l.key || l.id}`, [l.id]),
        h('a.code.open', {href: href('letter', {consumer, id: l.id})}, l.key || '(no key)'),
        h('span.clipped', l.error), h('span.topic', l.topic), badge(l.reason), age(l.time),
      ]})));
  }

  function pager() {
    const pages = Math.ceil(listing.selected / listing.page_size);
    const step = (label, to) => h('a.button', {'data-key': label, ...to >= 1 && to <= pages && to !== page ? {href: link({page: to})} : {'aria-disabled': 'true'}}, label);
    return pages > 1 && h('nav.pager', {'aria-label': 'Pages of letters'},
      h('span.muted', `Page ${number(page)} of ${number(pages)}, oldest first`),
      h('div.buttons', step('First', 1), step('Previous', page - 1), step('Next', page + 1), step('Last', pages)));
  }

  async function readNames() {
    if (names.length === 0) names = (await call('consumers', {}, {signal})).map(activity => activity.consumer);
    consumer ??= names[0];
    redraw();
  }

  async function read() {
    // Letters need only the broker, so a store that is down matters only if no consumer was named.
    if (consumer) readNames().catch(() => {});
    else await readNames();
    const progress = partial => {
      listing = partial;
      redraw();
    };
    if (consumer) listing = await call('letters', {consumer, ...filter, page}, {signal, progress});
    complete = true;
  }

  if (setup.broker) read().catch(error => failure = error).finally(redraw);
  redraw();
}
