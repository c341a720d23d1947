// Shows the page that the address names.

import {call} from './api.js';
import {show} from './dom.js';
import {explain} from './explain.js';
import {letter} from './letter.js';
import {letters} from './letters.js';
import {overview} from './overview.js';
import {empty, href, loading, trouble} from './parts.js';

const pages = new Map(Object.entries({overview, letters, letter, explain}));
const main = document.querySelector('main'), lookup = document.querySelector('#lookup');
let setup, current, shown;

// A page is a function. It gets the setup, the address's params, draw(title, ...content),
// reload(), and a signal that ends when it is left.
async function open() {
  current?.abort();
  const {signal} = current = new AbortController();
  const address = new URL(location.hash.slice(1) || '/', 'page://console');
  const name = address.pathname.slice(1) || 'overview';
  const draw = (title, ...content) => {
    if (signal.aborted) return;
    document.title = `${title} · semel`;
    const hadFocus = main.contains(document.activeElement);
    show(main, content);
    if (hadFocus && !main.contains(document.activeElement)) main.focus({preventScroll: true});
  };

  document.querySelector('dialog').close();
  for (const link of document.querySelectorAll('[data-pages]')) {
    link.ariaCurrent = link.dataset.pages.split(' ').includes(name) ? 'page' : null;
  }
  if (shown !== name) {
    main.replaceChildren();
    scrollTo(0, 0);
    if (shown) main.focus({preventScroll: true});
    shown = name;
  }
  if (!setup) {
    draw('Loading', loading('Loading…'));
    try {
      setup = await call('setup', {}, {signal});
    } catch (failure) {
      return draw('Out of reach', trouble('The console', failure, open));
    }
    document.querySelector('#read-only').hidden = !setup.read_only;
  }
  const page = pages.get(name) ?? (() => draw('No such page', empty('No such page', 'Choose one above.')));
  page({setup, params: Object.fromEntries(address.searchParams), signal, draw, reload: open});
}

lookup.onsubmit = event => {
  event.preventDefault();
  const target = href('explain', {q: lookup.elements.q.value});
  if (location.hash === target) open();
  else location.assign(target);
};

addEventListener('keydown', event => {
  if (event.key === '/' && !event.ctrlKey && !event.metaKey && !event.target.matches('input:not([type=checkbox]), select')) {
    event.preventDefault();
    lookup.elements.q.focus();
    lookup.elements.q.select();
  }
});
addEventListener('hashchange', open);
open();
