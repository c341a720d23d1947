// Asks before an action, and shows its progress and its outcome.

import {call} from './api.js';
import {h, show} from './dom.js';
import {number, plural} from './parts.js';

const dialog = document.querySelector('dialog');

export const field = (label, attributes) => h('label.field', label, h('input', {autocomplete: 'off', ...attributes}));

// ask shows a question. Once that is confirmed it calls run with the form's values, and shows
// the text that run returns, if any. It resolves when the dialog closes, to whether run was called.
export function ask({title, text, fields, confirm, dangerous, run}) {
  const running = new AbortController();
  let ran = false;
  const close = label => h('button', {type: 'button', autofocus: dangerous, 'data-key': label, onclick: () => dialog.close()}, label);
  const draw = (content, ...buttons) => show(dialog, h('form', {onsubmit: submit},
    h('h2', {id: 'dialog-title'}, title), h('div.content', {'aria-live': 'polite'}, content), h('div.buttons', buttons)));
  const drawStep = (content, label) => {
    draw(content, close(label));
    dialog.querySelector('button').focus();
  };
  const progress = (done, total) => drawStep([
    h('progress', {max: total, value: done || null, 'aria-label': 'Progress'}),
    h('p.muted', total ? `${number(done)} of ${number(total)}` : 'Working…'),
  ], 'Stop');

  async function submit(event) {
    event.preventDefault();
    const values = Object.fromEntries(new FormData(event.target));
    ran = true;
    progress(0);
    let outcome;
    try {
      outcome = await run(values, {signal: running.signal, progress});
    } catch (failure) {
      outcome = h('div.trouble', {role: 'alert'}, h('div', h('strong', 'It did not finish'), h('p', failure.message)));
    }
    if (running.signal.aborted) return;
    if (outcome) drawStep(outcome, 'Close');
    else dialog.close();
  }

  dialog.replaceChildren();
  draw([h('p', text), fields], close('Cancel'), h(dangerous ? 'button.danger' : 'button.primary', {type: 'submit', autofocus: !dangerous}, confirm));
  dialog.showModal();
  return new Promise(resolve => {
    dialog.onclose = () => {
      running.abort();
      resolve(ran);
    };
  });
}

const verbs = {
  replay: {name: 'Replay', past: 'Replayed', text: 'They go back to their consumer, in their original order. One that fails again comes back as a new letter.'},
  discard: {name: 'Discard', past: 'Discarded', text: 'They are removed for good, and their messages will not be handled. If one has closed its lane, the letters behind it then run.'},
};

// askAboutLetters replays or discards. which has a count, and ids or a filter.
export function askAboutLetters(verb, consumer, which, {needsKey} = {}) {
  const {name, past, text} = verbs[verb], letters = plural(which.count, 'dead letter');
  const fields = verb === 'replay' && [
    needsKey && field('Its key was done with another payload, so it runs as new work under this key', {name: 'key', required: true}),
    which.count > 1 && field('At most this many a second (optional)', {name: 'rate', type: 'number', min: 0.01, step: 'any'}),
  ];
  return ask({
    title: `${name} ${letters} of ${consumer}?`, text, fields, confirm: `${name} ${number(which.count)}`, dangerous: verb === 'discard',
    async run(values, {signal, progress}) {
      progress(0, which.count);
      const body = {...which, rate: Number(values.rate ?? 0), new_key: values.key};
      const outcome = await call(verb, {consumer}, {body, signal, progress: ({done}) => progress(done, which.count)});
      return [
        h('p.outcome', `${past} ${plural(outcome.done, 'dead letter')}.`),
        outcome.mismatches > 0 && h('p', `Left ${plural(outcome.mismatches, 'letter')} whose key was done with another payload. Open one to replay it under a new key.`),
        outcome.lanes > 0 && h('p', `That releases ${plural(outcome.lanes, 'closed lane')}. The consumer runs a lane's letters in order, and removes each once it has run.`),
        outcome.missing > 0 && h('p', `${plural(outcome.missing, 'letter')} had been replayed or discarded already.`),
      ];
    },
  });
}
