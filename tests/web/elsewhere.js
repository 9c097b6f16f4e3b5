// The same script in a worker, or in an AudioWorklet's callback.
import { play } from "./script.js";

function answer(port, { runtime, script }) {
  try {
    port.postMessage(play(runtime, script));
  } catch (error) {
    port.postMessage({ error: error.message });
  }
}

if (globalThis.registerProcessor) {
  class Player extends AudioWorkletProcessor {
    constructor({ processorOptions }) {
      super();
      this.job = processorOptions;
    }

    process() {
      answer(this.port, this.job);
      return false;
    }
  }
  registerProcessor("player", Player);
} else {
  addEventListener("message", ({ data }) => answer(globalThis, data));
}
