/** WASI's functions return these error numbers. */
export const SUCCESS = 0;
export const BAD_FILE = 8;

export type SystemCalls = Record<string, (...values: never[]) => number>;

/** A system with a clock, an empty environment and no files. `more` adds to it. */
export function system(memory: () => DataView, more: SystemCalls = {}): WebAssembly.Imports {
  const clock = globalThis.performance ?? Date; // An AudioWorklet has only the second.
  const calls: SystemCalls = {
    clock_time_get(_clock: number, _precision: bigint, time: number): number {
      memory().setBigUint64(time, BigInt(Math.round(clock.now() * 1e6)), true);
      return SUCCESS;
    },
    environ_sizes_get(count: number, bytes: number): number {
      memory().setUint32(count, 0, true);
      memory().setUint32(bytes, 0, true);
      return SUCCESS;
    },
    ...more,
  };
  return { wasi_snapshot_preview1: new Proxy(calls, { get: (_, name: string) => calls[name] ?? (() => BAD_FILE) }) };
}
