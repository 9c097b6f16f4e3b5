// Whatever comes from a file reaches the page only as textContent.
import { Model, type Port } from "../dist/index.js";
import { runCommand } from "./command.js";
import { KEYPAD, KEYS, type Listen, type Listener, listenerFor } from "./listeners.js";
import { Plot } from "./plot.js";
import { playMicrophone, playRecording, playTones } from "./sounds.js";

/** The part of `isobit bench --json` that the page shows. */
interface Report {
  inputs: { planned_shape: number[] }[];
  outputs: { planned_shape: number[] }[];
  mean: number;
  hash: string;
}

const element = <Kind extends HTMLElement>(id: string) => document.getElementById(id) as Kind;
const [recordingFile, microphone] = [
  element<HTMLInputElement>("recording-file"),
  element<HTMLButtonElement>("microphone"),
];

function show(texts: Record<string, string>): void {
  for (const [id, text] of Object.entries(texts)) element(id).textContent = text;
}

/** Runs one task at a time: starting another aborts it. A failure is shown on the page. */
class Slot {
  #current = new AbortController();

  stop(): void {
    this.#current.abort();
  }

  start(task: (signal: AbortSignal) => Promise<void>): void {
    this.stop();
    this.#current = new AbortController();
    const { signal } = this.#current;
    task(signal).catch((error: Error) => signal.aborted || show({ error: error.message }));
  }
}

const [loading, playing, checking] = [new Slot(), new Slot(), new Slot()];
let opened: { model: Model; listener?: Listener } | undefined;

function showPorts(model: Model, report?: Report): void {
  const shapeOf = (dims?: Port["dims"]) => (dims ? `[${dims.map((size) => size ?? "?").join(", ")}]` : "");
  const table = element<HTMLTableSectionElement>("ports");
  table.replaceChildren();
  for (const [kind, ports, timed] of [
    ["input", model.getInputs(), report?.inputs],
    ["output", model.getOutputs(), report?.outputs],
  ] as const) {
    for (const [index, { name, type, dims }] of ports.entries()) {
      const row = table.insertRow();
      const shape = shapeOf(timed?.[index].planned_shape ?? dims);
      for (const text of [kind, name, type ?? "?", shape]) row.insertCell().textContent = text;
      row.title = `The file declares ${shapeOf(dims) || "no shape"}`;
    }
  }
}

/** Starts a new stream with empty plots, and gives `source` the way to feed them. */
function play(source: (listener: Listener, listen: Listen, plots: Plot[], signal: AbortSignal) => Promise<void>): void {
  playing.start(async (signal) => {
    if (!opened?.listener) return;
    const { model, listener } = opened;
    const plots = listener.captions.map((caption) => new Plot(caption));
    element("plots").replaceChildren(...plots.map((plot) => plot.figure));
    show({ error: "", activity: "" });
    await source(listener, listener.start(model), plots, signal);
  });
}

function scroll(plots: Plot[], columns: Float32Array[]): void {
  for (const [index, plot] of plots.entries()) plot.scroll(columns[index]);
}

function dial(): void {
  let [dialled, heard, last, held] = ["", "", " ", 0];
  play((listener, listen, plots, signal) =>
    playTones(listener, signal, (samples, key) => {
      const columns = listen(samples);
      scroll(plots, columns);
      const best = KEYS[1 + columns[1].findIndex((probability) => probability > 0.5)];
      [last, held] = [best, best === last ? held + 1 : 1];
      dialled += key ?? "";
      heard += held === 3 ? best.trim() : ""; // A key counts once it has lasted for three frames.
      if (dialled.length > 12) [dialled, heard] = [dialled.slice(-1), ""];
      show({ activity: `dialled ${dialled.padEnd(12, "·")}  heard ${heard.padEnd(12, "·")}` });
    }),
  );
}

function open(name: string, read: () => Promise<ArrayBuffer>): void {
  loading.start(async (signal) => {
    playing.stop();
    opened = undefined;
    recordingFile.disabled = microphone.disabled = true;
    show({
      "model-name": name,
      about: "",
      error: "",
      activity: "",
      plots: "",
      ports: "",
      time: "",
      hash: "",
      command: "",
    });
    const file = new Uint8Array(await read());
    const model = await Model.load(file);
    signal.throwIfAborted();

    const { target } = model;
    const listener = listenerFor(model);
    const words = ["bench", ...(listener ? ["--shape", listener.shape] : []), "model.onnx"];
    opened = { model, listener };
    recordingFile.disabled = microphone.disabled = !listener;
    showPorts(model);
    show({
      about: listener?.about ?? "The page does not know what this model listens to, so it only times it.",
      target: target === "wasmfma" ? "wasmfma, with fused multiply-adds" : "wasm, which emulates fused multiply-adds",
      unit: listener ? "frame" : "call",
      time: "Timing…",
      command: `isobit ${words.join(" ")}`,
    });
    if (listener === KEYPAD) dial();

    try {
      const report: Report = JSON.parse(await runCommand({ target, words: [...words, "--json"], file }, signal));
      showPorts(model, report);
      show({ time: `${report.mean.toLocaleString("en", { maximumSignificantDigits: 3 })} µs`, hash: report.hash });
    } catch (error) {
      if (!signal.aborted) show({ time: "" });
      throw error;
    }
  });
}

function onFile(id: string, take: (file: File) => void): void {
  const input = element<HTMLInputElement>(id);
  input.onchange = () => {
    if (input.files?.[0]) take(input.files[0]);
    input.value = ""; // So that the same file can be chosen again.
  };
}

onFile("model-file", (file) => open(file.name, () => file.arrayBuffer()));

onFile("recording-file", (file) =>
  play((listener, listen, plots, signal) =>
    playRecording(file, listener, signal, (samples, index, count) => {
      for (const [which, column] of listen(samples).entries()) plots[which].draw(column, index, count);
      if (index === count - 1)
        show({ activity: `${file.name}, ${((count * listener.hop) / listener.rate).toFixed(1)} s` });
    }),
  ),
);

microphone.onclick = () => {
  if (microphone.getAttribute("aria-pressed") === "true") return playing.stop();
  play(async (listener, listen, plots, signal) => {
    const release = () => microphone.setAttribute("aria-pressed", "false");
    microphone.setAttribute("aria-pressed", "true");
    signal.addEventListener("abort", release);
    await playMicrophone(listener, signal, (samples) => scroll(plots, listen(samples))).finally(
      () => signal.aborted || release(),
    );
  });
};

element("check").onclick = () =>
  checking.start(async (signal) => {
    if (!opened) throw new Error("Choose a model that loads first.");
    show({ fingerprint: "Running…" });
    const output = await runCommand({ target: opened.model.target, words: ["check", "--bits"] }, signal).finally(
      () => signal.aborted || show({ fingerprint: "" }),
    );
    show({ fingerprint: output.trim().split(" ").at(-1) ?? "" });
  });

open("keypad.onnx", async () => (await fetch("keypad.onnx")).arrayBuffer());
