import { readBytes } from "./files.js";
import { Library } from "./library.js";
import { checkOptions } from "./options.js";

/** Both give the same bits. "wasmfma" uses the processor's fused multiply-add, and "wasm" emulates it. */
export type Target = "wasmfma" | "wasm";

export interface RuntimeOptions {
  /** Without this, it is "wasmfma" if the engine can run that. */
  target?: Target;
}

async function compile(target: Target): Promise<WebAssembly.Module> {
  // Bundlers find a file only if it is named in just this way.
  const url =
    target === "wasmfma"
      ? new URL("./isobit-wasmfma.wasm", import.meta.url)
      : new URL("./isobit-wasm.wasm", import.meta.url);
  const bytes = await readBytes(url);
  if (bytes[0] !== 0)
    throw new Error(`${url} is not WebAssembly; expected the server to send that file, and not a page`);
  const runtime = await WebAssembly.compile(bytes as BufferSource);
  if (!new Library(runtime).target) throw new WebAssembly.CompileError("this engine does not fuse multiply-adds");
  return runtime;
}

async function compileBest(): Promise<WebAssembly.Module> {
  try {
    return await compileRuntime({ target: "wasmfma" });
  } catch (error) {
    if (!(error instanceof WebAssembly.CompileError)) throw error;
    return compileRuntime({ target: "wasm" });
  }
}

const compiled = new Map<Target | undefined, Promise<WebAssembly.Module>>();

/** Fetches and compiles Isobit, once. The result can be posted to a worker or an AudioWorklet. */
export async function compileRuntime(options: RuntimeOptions = {}): Promise<WebAssembly.Module> {
  checkOptions(options, "target");
  const { target } = options;
  if (target !== undefined && target !== "wasmfma" && target !== "wasm")
    throw new RangeError(`target is "${target}"; expected "wasmfma" or "wasm"`);
  const runtime = compiled.get(target) ?? (target ? compile(target) : compileBest());
  compiled.set(target, runtime);
  runtime.catch(() => compiled.delete(target)); // A download that failed may be tried again.
  return runtime;
}
