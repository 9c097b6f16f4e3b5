// Where sound comes from. Each source calls `take` with one hop after another, at the listener's rate, until it is
// aborted or ends.
import { KEYS, type Listener } from "./listeners.js";

const pause = (milliseconds: number) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export async function playRecording(
  file: File,
  { rate, hop }: Listener,
  signal: AbortSignal,
  take: (samples: Float32Array, index: number, count: number) => void,
): Promise<void> {
  const sound = await new OfflineAudioContext(1, 1, rate).decodeAudioData(await file.arrayBuffer()).catch(() => {
    throw new Error(`${file.name} is not a recording that this browser can decode.`);
  });
  const count = Math.ceil(sound.length / hop);
  const mono = new Float32Array(count * hop);
  for (let channel = 0; channel < sound.numberOfChannels; channel++)
    for (const [i, sample] of sound.getChannelData(channel).entries()) mono[i] += sample / sound.numberOfChannels;
  for (let index = 0; index < count; index++) {
    if (index % 128 === 0) await pause(0); // So that the page can draw.
    signal.throwIfAborted();
    take(mono.subarray(index * hop, (index + 1) * hop), index, count);
  }
}

export async function playMicrophone(
  { rate, hop }: Listener,
  signal: AbortSignal,
  take: (samples: Float32Array) => void,
): Promise<void> {
  const unprocessed = { echoCancellation: false, noiseSuppression: false }; // The model is to hear the noise.
  const media = await navigator.mediaDevices.getUserMedia({ audio: unprocessed });
  let context: AudioContext | undefined;
  try {
    context = new AudioContext({ sampleRate: rate });
    await context.audioWorklet.addModule(new URL("./capture_worklet.js", import.meta.url));
    signal.throwIfAborted();
    const mono = { channelCount: 1, channelCountMode: "explicit" } as const;
    const capture = new AudioWorkletNode(context, "capture", { ...mono, processorOptions: { hop } });
    context.createMediaStreamSource(media).connect(capture).connect(context.destination);
    await new Promise((resolve, reject) => {
      capture.port.onmessage = ({ data }) =>
        Promise.resolve(data)
          .then((samples) => signal.aborted || take(samples))
          .catch(reject);
      signal.addEventListener("abort", resolve);
      media.getAudioTracks()[0].onended = resolve;
    });
  } finally {
    for (const track of media.getTracks()) track.stop();
    void context?.close();
  }
}

/** Dials for ever. A key is two tones for 100 ms, in uniform noise of twice their power. */
export async function playTones(
  { rate, hop }: Listener,
  signal: AbortSignal,
  take: (samples: Float32Array, key: string | undefined) => void,
): Promise<void> {
  const [ROWS, COLUMNS, HOPS_A_KEY] = [[697, 770, 852, 941], [1209, 1336, 1477], 10];
  const NUMBER = "*31415926535#0278";
  for (let index = 0; ; index++) {
    const key = NUMBER[Math.floor(index / HOPS_A_KEY) % NUMBER.length];
    const place = KEYS.indexOf(key) - 1;
    const samples = Float32Array.from({ length: hop }, (_, i) => {
      const seconds = ((index % HOPS_A_KEY) * hop + i) / rate;
      const tone = (hertz: number) => (seconds >= 0.04 && seconds < 0.14 ? Math.sin(2 * Math.PI * hertz * seconds) : 0);
      return 2.45 * (2 * Math.random() - 1) + tone(ROWS[Math.floor(place / 3)]) + tone(COLUMNS[place % 3]);
    });
    signal.throwIfAborted();
    take(samples, index % HOPS_A_KEY === 0 ? key : undefined);
    await pause((1000 * hop) / rate);
  }
}
