// The overview: what each consumer is doing, and what holds it up.

import {call, poll} from './api.js';
import {chart, interrupt, record} from './chart.js';
import {ask, field} from './dialog.js';
import {h} from './dom.js';
import {badge, duration, empty, href, loading, lookupLink, number, plural, since, table, trouble} from './parts.js';

// Counting reads every letter and every event. These rests, in milliseconds, are about a hundred times what that takes.
const restForEachByte = 0.001, restForEachEvent = 0.02;

export function overview({setup, signal, draw}) {
  let consumers = setup.store ? null : setup.consumers.map(consumer => ({consumer}));
  let outboxes = [], counting = false;
  const counts = new Map(), failures = {};

  const redraw = () => draw('Overview',
    h('h1', 'Overview'),
    failures.store && trouble('The store', failures.store),
    !failures.store && failures.outboxes && trouble('The outbox', failures.outboxes),
    failures.broker?.status > 0 && trouble('The broker', failures.broker),
    !consumers && !failures.store && loading('Looking for consumers…'),
    consumers?.length === 0 && empty('No consumer has reported yet', 'A consumer shows here a few seconds after it starts with this store.'),
    consumers?.map(activity => consumerCard(activity, counts.get(activity.consumer), setup, readConsumers)),
    outboxes.map(outboxCard));

  // attempt runs one read, shows its result or its failure, and returns what it returns.
  async function attempt(part, read) {
    try {
      const rest = await read();
      failures[part] = null;
      return rest;
    } catch (failure) {
      failures[part] = failure;
    } finally {
      redraw();
    }
  }

  const readConsumers = () => attempt('store', async () => {
    consumers = await call('consumers', {}, {signal});
    for (const {consumer, lag, per_second} of consumers) {
      record(`lag ${consumer}`, lag);
      record(`rate ${consumer}`, per_second);
    }
    startCounting();
  });

  const readOutboxes = () => attempt('outboxes', async () => {
    outboxes = await call('outboxes', {}, {signal});
    for (const {name, backlog} of outboxes) record(`outbox ${name}`, backlog);
    return outboxes.reduce((rest, {backlog}) => rest + backlog * restForEachEvent, 0);
  });

  const countLetters = () => attempt('broker', async () => {
    let rest = 0;
    for (const {consumer} of consumers) {
      const {letters, bytes} = await call('count', {consumer}, {signal});
      counts.set(consumer, {letters, time: Date.now()});
      record(`letters ${consumer}`, letters);
      rest += bytes * restForEachByte;
      redraw();
    }
    return rest;
  });

  function startCounting() {
    if (counting || !setup.broker || consumers.length === 0) return;
    counting = true;
    poll(signal, 3000, countLetters);
  }

  signal.addEventListener('abort', interrupt);
  redraw();
  if (setup.store) poll(signal, 2000, readConsumers);
  else startCounting();
  if (setup.outboxes) poll(signal, 2000, readOutboxes);
}

const tile = (label, series, value, detail) => h('div.tile', {'data-key': label},
  h('h3', label), h('p.figure', value ?? '–'), h('p.muted', detail), chart(series, label));

function consumerCard(activity, count, setup, refresh) {
  const {consumer, state, why} = activity;
  return h('section.card', {'data-key': consumer, 'aria-label': consumer},
    h('header', h('h2', consumer), state && badge(state), h('div.buttons', setup.store && !setup.read_only && controls(activity, refresh))),
    why && h('p.why', {'data-state': state}, why),
    h('div.tiles', setup.store && activityTiles(activity), setup.broker && lettersTile(consumer, count)),
    heldUp(activity),
    activity.instances?.length > 0 && instances(activity.instances));
}

function activityTiles({consumer, lag, per_second, oldest, lanes_retrying, lanes_parked}) {
  const runs = lag !== null;
  const lanes = [lanes_retrying > 0 && `${plural(lanes_retrying, 'lane')} retrying`, lanes_parked > 0 && `${plural(lanes_parked, 'lane')} parked`];
  const lagDetail = oldest ? `unfinished, the oldest held for ${duration(oldest.seconds)}` : 'messages unfinished';
  return [
    tile('Lag', `lag ${consumer}`, runs ? number(lag) : null, runs ? lagDetail : 'unknown while no instance runs'),
    tile('Throughput', `rate ${consumer}`, runs ? number(per_second) : null, ['messages a second', ...lanes.filter(Boolean)].join(', ')),
  ];
}

function lettersTile(consumer, count) {
  const series = `letters ${consumer}`;
  if (count?.letters == null) return tile('Dead letters', series, null, count ? 'none are kept on this broker' : 'not counted yet');
  const link = h('a', {href: href('letters', {consumer}), 'aria-label': `${plural(count.letters, 'dead letter')} of ${consumer}`}, number(count.letters));
  return tile('Dead letters', series, link, since(count.time) < 15 ? 'waiting' : `waiting, counted ${duration(since(count.time))} ago`);
}

function controls({consumer, state}, refresh) {
  const button = (label, key, endpoint, question, body) => {
    const run = (values, {signal}) => call(endpoint, {consumer}, {body: {...values, ...body}, signal});
    return h('button', {'data-key': key, onclick: () => ask({confirm: label, run, ...question}).then(refresh)}, label);
  };
  return [
    state === 'outage' && button('Spend attempts', 'spend', 'resume', {
      title: `Let the failing messages of ${consumer} spend their attempts?`, dangerous: true,
      text: 'Do this if the messages are bad, and nothing is down. Those that keep failing become dead letters.',
    }, {spend_attempts: true}),
    state === 'paused'
      ? button('Resume', 'pause', 'resume', {title: `Resume ${consumer}?`, text: 'Every instance starts handlers again within a few seconds.'})
      : button('Pause', 'pause', 'pause', {
        title: `Pause ${consumer}?`, fields: field('Reason (optional)', {name: 'reason', maxlength: 250}),
        text: 'Within a few seconds no instance starts a handler, until it is resumed. Running handlers finish, and nothing is lost.',
      }),
  ];
}

// heldUp names the messages that have been failing for more than a moment, or else one that is slow.
function heldUp({state, failing = [], oldest}) {
  const longEnough = 3, slow = 30, most = 5;
  const messages = failing.filter(m => m.seconds >= longEnough).slice(0, most);
  if (messages.length === 0 && state !== 'paused' && oldest?.seconds >= slow) messages.push(oldest);
  return messages.length > 0 && h('div.held-up', h('h3', 'Held up by'), table(
    [['Message'], ['Key'], ['Lane'], ['Held for', 'number'], ['Attempts', 'number'], ['Behind it', 'number'], ['Last error', 'wide']],
    messages.map(m => ({key: m.position, cells: [
      lookupLink(m.position), h('span.code', m.key), h('span.code', m.lane), duration(m.seconds), m.attempts, number(m.behind),
      m.error ? h('span.error', m.error) : h('span.muted', 'none: it is running, or waits its turn'),
    ]}))));
}

function instances(all) {
  const gone = all.filter(instance => instance.state === 'gone').length;
  return h('details', h('summary', plural(all.length - gone, 'instance'), gone > 0 && `, and ${gone} gone`), table(
    [['Instance'], ['State'], ['Held', 'number'], ['At the broker', 'number'], ['A second', 'number'], ['Reported', 'number'], ['Why', 'wide']],
    all.map(i => ({cells: [
      h('span.code', i.instance), badge(i.state), number(i.held), number(i.waiting), number(i.per_second), `${duration(i.report_seconds)} ago`, i.why,
    ]}))));
}

function outboxCard({name, backlog, oldest_seconds, refused, relay}) {
  return h('section.card', {'data-key': `outbox ${name}`, 'aria-label': `Outbox ${name}`},
    h('header', h('h2', h('span.muted', 'Outbox '), name), badge(relay ? 'relaying' : 'no relay'), h('span.muted', relay && `on ${relay}`)),
    refused > 0 && h('p.why', `The broker refused ${plural(refused, 'event')}. To see why: `, h('code', 'semel outbox list')),
    h('div.tiles', tile('Backlog', `outbox ${name}`, number(backlog), backlog > 0 ? `events not sent, the oldest for ${duration(oldest_seconds)}` : 'events not sent')));
}
