// An AudioWorklet that streams a model from a frame of samples to a frame of samples. It delays the sound by one frame,
// since a browser's blocks are not the model's frames. docs/web.md shows how a page starts it.
import { Model } from "../dist/index.js"; // A worklet ignores import maps, so this is a path to the package's files.

class Effect extends AudioWorkletProcessor {
  /** `input` is the name of the model's samples, and `dims` is their shape. */
  constructor({ processorOptions: { runtime, bytes, input, dims, states } }) {
    super();
    this.frame = new Float32Array(dims.reduce((count, size) => count * size));
    this.filled = 0;
    this.feeds = { [input]: { data: this.frame, dims } };
    this.stream = new Model(runtime, bytes).stream({ states });

    // The first run plans and allocates, so it is made here.
    this.outputs = this.stream.run(this.feeds);
    this.stream.reset();
    this.result = Object.values(this.outputs)[0].data.fill(0);
  }

  process(inputs, outputs) {
    const from = inputs[0][0];
    const to = outputs[0][0];
    for (let i = 0; i < to.length; i++) {
      this.frame[this.filled] = from ? from[i] : 0;
      to[i] = this.result[this.filled];
      this.filled = (this.filled + 1) % this.frame.length;
      if (this.filled === 0) this.stream.run(this.feeds, this.outputs);
    }
    return true;
  }
}

registerProcessor("effect", Effect);
