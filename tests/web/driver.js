// What the Python tests call, in Node or in a page. Arrays cross as base64.
import { compileRuntime, Model } from "../dist/index.js";
import { play } from "./script.js";

const ELSEWHERE = new URL("./elsewhere.js", import.meta.url);
const reply = (port) => new Promise((resolve) => port.addEventListener("message", ({ data }) => resolve(data)));

const PLACES = {
  here: ({ runtime, script }) => play(runtime, script),
  worker(job) {
    const worker = new Worker(ELSEWHERE, { type: "module" });
    worker.postMessage(job);
    return reply(worker).finally(() => worker.terminate());
  },
  async worklet(job) {
    const context = new OfflineAudioContext(1, 128, 48000);
    await context.audioWorklet.addModule(ELSEWHERE);
    const node = new AudioWorkletNode(context, "player", { processorOptions: job });
    node.connect(context.destination);
    node.port.start();
    return (await Promise.all([reply(node.port), context.startRendering()]))[0];
  },
};

function decode(_, value) {
  if (!value?.array) return value;
  return new globalThis[value.array](Uint8Array.from(atob(value.bytes), (letter) => letter.charCodeAt(0)).buffer);
}

function encode(_, value) {
  if (!ArrayBuffer.isView(value)) return value;
  const letters = Array.from(new Uint8Array(value.buffer), (byte) => String.fromCharCode(byte));
  return { array: value.constructor.name, bytes: btoa(letters.join("")) };
}

export async function playAll(scripts, place, target) {
  const runtime = await compileRuntime(target ? { target } : {});
  const outcomes = [];
  for (const script of JSON.parse(scripts, decode)) outcomes.push(await PLACES[place]({ runtime, script }));
  return JSON.stringify(outcomes, encode);
}

/** Runs the manual's code on some samples, in a context that renders offline. */
export async function render(code, file, samples) {
  const context = new OfflineAudioContext(1, samples.length, 16000);
  const buffer = context.createBuffer(1, samples.length, 16000);
  buffer.copyToChannel(Float32Array.from(samples), 0);
  const source = new AudioBufferSourceNode(context, { buffer });
  const AsyncFunction = render.constructor;
  const start = new AsyncFunction("AudioContext", "compileRuntime", "bytes", "source", code);
  await start(new Proxy(Object, { construct: () => context }), compileRuntime, Uint8Array.from(file), source);
  source.start();
  return [...(await context.startRendering()).getChannelData(0)];
}

export async function loadAndDrop(file, count) {
  const x = { data: new Float32Array(160), dims: [1, 160] };
  let ran = 0;
  while (ran < count) {
    const model = await Model.load(Uint8Array.from(file));
    ran += model.stream({ states: { state: "next_state" } }).run({ x }).y.dims[0];
  }
  return ran;
}
