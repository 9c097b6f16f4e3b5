// Posts the microphone's samples to the page, a hop at a time.
declare class AudioWorkletProcessor {
  readonly port: MessagePort;
}
declare function registerProcessor(name: string, processor: unknown): void;

class Capture extends AudioWorkletProcessor {
  readonly #hop: Float32Array;
  #filled = 0;

  constructor({ processorOptions }: AudioWorkletNodeOptions) {
    super();
    this.#hop = new Float32Array(processorOptions.hop);
  }

  process([[samples]]: Float32Array[][]): boolean {
    for (const sample of samples ?? []) {
      this.#hop[this.#filled] = sample;
      this.#filled = (this.#filled + 1) % this.#hop.length;
      if (this.#filled === 0) this.port.postMessage(this.#hop);
    }
    return true;
  }
}

registerProcessor("capture", Capture);

export {};
