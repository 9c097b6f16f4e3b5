// What the Python tests call, in Node or in a page. Arrays cross as base64.
import { compileRuntime } from "../dist/index.js";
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
