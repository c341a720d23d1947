// Talks to the handler. Each reply is a series of JSON lines, of which the last is final or a failure.

export class Failure extends Error {
  // status is zero if the console itself didn't answer. value is what was learned before the failure.
  constructor(message, status = 0, value = undefined) {
    super(message);
    Object.assign(this, {status, value});
  }
}

export function query(params) {
  const text = new URLSearchParams(Object.entries(params).filter(([, value]) => value)).toString();
  return text && '?' + text;
}

// call returns an endpoint's final value. With a body it is an action.
export async function call(endpoint, params, {body, signal, progress} = {}) {
  const request = body ? {method: 'POST', headers: {'Content-Type': 'application/json'}, body: JSON.stringify(body)} : {};
  try {
    const response = await fetch(`api/${endpoint}${query(params)}`, {...request, signal});
    if (response.headers.get('Content-Type') !== 'application/x-ndjson') {
      throw new Failure(`It answered with status ${response.status}. If it was restarted, open its new address; if it has a login, reload the page.`);
    }
    for await (const line of lines(response.body)) {
      if (line.failure) throw new Failure(line.failure, response.status, line.value);
      if (line.final) return line.value;
      progress?.(line.value);
    }
    throw new Failure('Its reply ended early.');
  } catch (error) {
    throw error instanceof Failure ? error : new Failure('It may have been stopped, or the connection to it is down.');
  }
}

async function* lines(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = '', chunk; !(chunk = await reader.read()).done;) {
    const complete = (rest + chunk.value).split('\n');
    rest = complete.pop();
    yield* complete.map(line => JSON.parse(line));
  }
}

const sleep = milliseconds => new Promise(resolve => setTimeout(resolve, milliseconds));

// poll repeats step until signal ends, but not while the page is hidden. A step that has read much
// returns a longer rest, in milliseconds, and one that failed returns nothing. Any time that
// a step takes beyond what a slow network explains is followed by a hundred times as much rest.
export async function poll(signal, every, step) {
  const networkTime = 1000, longestRest = 600_000;
  while (!signal.aborted) {
    const start = performance.now();
    const asked = document.hidden ? undefined : await step();
    const rest = asked === undefined ? 0 : Math.max(asked, 100 * (performance.now() - start - networkTime));
    await sleep(Math.min(Math.max(every, rest), longestRest));
  }
}
