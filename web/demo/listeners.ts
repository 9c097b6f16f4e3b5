// How to feed sound to the models that the page knows, and what to draw of their outputs.
import type { Feeds, Model } from "../dist/index.js";
import { levels, SlidingWindow } from "./spectrum.js";

/** Takes the next `hop` samples, and gives a column of values from 0 to 1 for each plot. */
export type Listen = (samples: Float32Array) => Float32Array[];

export interface Listener {
  readonly about: string;
  readonly inputs: readonly string[]; // A model is known by their names.
  readonly shape: string; // Of a frame, for the command's --shape.
  readonly rate: number;
  readonly hop: number;
  readonly captions: readonly string[];
  start(model: Model): Listen;
}

const floats = (data: Float32Array, ...dims: number[]) => ({ data, dims });

export const KEYS = " 123456789*0#"; // The keypad's classes. The first is no key.

export const KEYPAD: Listener = {
  about:
    "A small GRU hears a telephone's keys, in noise of twice their power. Choose Silero VAD or GTCRN to try speech.",
  inputs: ["audio", "state"],
  shape: "audio=1x1x160",
  rate: 8000,
  hop: 160,
  captions: ["What it hears, from 0 to 4 kHz", "The probability of each key, from 1 at the bottom to # at the top"],
  start(model) {
    const stream = model.stream({ states: { state: "next_state" } });
    const recent = new SlidingWindow(256);
    return (samples) => {
      const scores = stream.run({ audio: floats(samples, 1, 1, samples.length) }).scores.data as Float32Array;
      const odds = scores.map((score) => Math.exp(score - Math.max(...scores)));
      const total = odds.reduce((sum, each) => sum + each);
      return [levels(recent.push(samples).spectrum(), 15, 42), odds.subarray(1).map((each) => each / total)];
    };
  },
};

function silero(states: Record<string, string>, constants: Feeds): Listener {
  const [HOP, CONTEXT] = [512, 64]; // A frame repeats the end of the one before.
  return {
    about: "Silero VAD finds speech. Give it a recording or the microphone.",
    inputs: ["input", ...Object.keys(states), ...Object.keys(constants)],
    shape: `input=1x${CONTEXT + HOP}`,
    rate: 16000,
    hop: HOP,
    captions: ["What it hears, from 0 to 8 kHz", "The probability of speech"],
    start(model) {
      const stream = model.stream({ states });
      const [frame, recent] = [new SlidingWindow(CONTEXT + HOP), new SlidingWindow(HOP)];
      return (samples) => {
        const outputs = stream.run({ input: floats(frame.push(samples).samples, 1, CONTEXT + HOP), ...constants });
        return [levels(recent.push(samples).spectrum()), Object.values(outputs)[0].data as Float32Array];
      };
    },
  };
}

const CACHES = ["conv_cache", "tra_cache", "inter_cache"];

const GTCRN: Listener = {
  about: "GTCRN removes the noise from speech. Give it a recording or the microphone.",
  inputs: ["mix", ...CACHES],
  shape: "mix=1x257x1x2",
  rate: 16000,
  hop: 256,
  captions: ["Before, from 0 to 8 kHz", "After"],
  start(model) {
    const stream = model.stream({ states: Object.fromEntries(CACHES.map((name) => [name, `${name}_out`])) });
    const frame = new SlidingWindow(512);
    return (samples) => {
      const noisy = frame.push(samples).spectrum();
      return [levels(noisy), levels(stream.run({ mix: floats(noisy, 1, 257, 1, 2) }).enh.data as Float32Array)];
    };
  },
};

const LISTENERS = [KEYPAD, silero({ state: "stateN" }, { sr: 16000 }), silero({ h: "hn", c: "cn" }, {}), GTCRN];

export function listenerFor(model: Model): Listener | undefined {
  const names = model.getInputs().map((port) => port.name);
  return LISTENERS.find(({ inputs }) => inputs.length === names.length && inputs.every((name) => names.includes(name)));
}
