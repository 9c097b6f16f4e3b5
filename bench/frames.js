// The browser's side of web.py.
import { Model } from "../dist/index.js";

let frame;

function microsecondsEach(calls) {
  const start = performance.now();
  for (let call = 0; call < calls; call++) frame();
  return ((performance.now() - start) * 1000) / calls;
}

/** An input is a shape, which gets noise, or a plain value. */
export async function prepare(url, inputs, states, options) {
  const noise = (dims) => Float32Array.from({ length: dims.reduce((a, b) => a * b) }, () => 2 * Math.random() - 1);
  const feeds = Object.fromEntries(
    Object.entries(inputs).map(([name, x]) => [name, Array.isArray(x) ? { data: noise(x), dims: x } : x]),
  );
  const stream = (await Model.load(url, options)).stream({ states });
  const outputs = stream.run(feeds);
  frame = () => stream.run(feeds, outputs);
}

/** The mean, since a browser's clock is too coarse for one frame. */
export function time(seconds) {
  return microsecondsEach(Math.ceil((seconds * 1e6) / Math.max(microsecondsEach(50), 10)));
}
