// Builds and updates elements. A string only ever becomes a text node, so nothing that a
// message holds can be markup.

const svgTags = new Set(['svg', 'path']);

// Characters that would hide, or reorder the text around them, are shown as escapes.
const invisible = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069\ufeff]/g;
const visible = text => text.replace(invisible, c => '\\u' + c.charCodeAt(0).toString(16).padStart(4, '0'));

const nodes = children => children.flat(Infinity)
  .filter(child => child || child === 0)
  .map(child => child instanceof Node ? child : document.createTextNode(visible(String(child))));

// h('a.button.primary', {href}, 'text') makes an element. Children that are false, null or '' are left out.
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split('.');
  const element = svgTags.has(tag) ? document.createElementNS('http://www.w3.org/2000/svg', tag) : document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith('on') || name === 'checked') element[name] = value;
    else if (value !== false && value != null) element.setAttribute(name, value === true ? '' : value);
  }
  element.append(...nodes(children));
  return element;
}

// show makes parent's children look like these. It keeps the elements that it can, and with
// them the focus, what is typed, and what is selected or unfolded.
export function show(parent, ...children) {
  const wanted = nodes(children);
  const keys = new Set(wanted.map(keyOf));
  for (const old of [...parent.childNodes]) {
    if (!keys.has(keyOf(old))) old.remove();
  }
  wanted.forEach((fresh, i) => {
    const old = parent.childNodes[i];
    if (old && keyOf(old) === keyOf(fresh)) update(old, fresh);
    else parent.insertBefore(fresh, old ?? null);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

const keyOf = node => `${node.nodeName} ${node.classList?.[0]} ${node.dataset?.key}`;

function update(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === 'open' || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  for (const property of ['onclick', 'onchange', 'onsubmit', 'checked']) {
    if (property in old) old[property] = fresh[property];
  }
  show(old, [...fresh.childNodes]);
}
