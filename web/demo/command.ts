import type { Invocation, Outcome } from "./command_worker.js";

/** Runs `isobit` off the page's thread, and returns what it prints. */
export function runCommand(invocation: Invocation, signal?: AbortSignal): Promise<string> {
  const worker = new Worker(new URL("./command_worker.js", import.meta.url), { type: "module" });
  return new Promise<string>((resolve, reject) => {
    worker.onmessage = ({ data }: MessageEvent<Outcome>) =>
      data.status === 0 ? resolve(data.output) : reject(new Error(data.errors));
    worker.onerror = () => reject(new Error("the worker for the isobit command did not start"));
    signal?.addEventListener("abort", () => reject(signal.reason));
    worker.postMessage(invocation);
  }).finally(() => worker.terminate());
}
