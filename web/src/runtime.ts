import { Library } from "./library.js";

/** Both give the same bits. "wasmfma" uses the processor's fused multiply-add, and "wasm" emulates it. */
export type Target = "wasmfma" | "wasm";

export interface RuntimeOptions {
  /** Without this, it is "wasmfma" if the engine can run that. */
  target?: Target;
}

interface NodeProcess {
  getBuiltinModule?(name: "node:fs/promises"): { readFile(path: string | URL): Promise<Uint8Array> };
}

/** In Node, a string is a path unless it starts as a web address does. */
export async function readBytes(source: string | URL): Promise<Uint8Array> {
  const files = (globalThis as { process?: NodeProcess }).process?.getBuiltinModule?.("node:fs/promises");
  if (files && !/^(https?|blob|data):/.test(String(source)))
    return files.readFile(String(source).startsWith("file:") ? new URL(source) : source);
  const response = await fetch(source);
  if (!response.ok) throw new Error(`cannot read "${source}": ${response.status} ${response.statusText}`);
  return new Uint8Array(await response.arrayBuffer());
}

async function compile(target: Target): Promise<WebAssembly.Module> {
  // Bundlers find a file only if it is named in just this way.
  const url =
    target === "wasmfma"
      ? new URL("./isobit-wasmfma.wasm", import.meta.url)
      : new URL("./isobit-wasm.wasm", import.meta.url);
  const runtime = await WebAssembly.compile((await readBytes(url)) as BufferSource);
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
export async function compileRuntime({ target }: RuntimeOptions = {}): Promise<WebAssembly.Module> {
  if (target !== undefined && target !== "wasmfma" && target !== "wasm")
    throw new RangeError(`target is "${target}"; expected "wasmfma" or "wasm"`);
  const runtime = compiled.get(target) ?? (target ? compile(target) : compileBest());
  compiled.set(target, runtime);
  runtime.catch(() => compiled.delete(target)); // A download that failed may be tried again.
  return runtime;
}
