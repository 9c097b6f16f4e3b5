import { system } from "./wasi.js";

export type Pointer = number;
type Status = number;
const OUT_OF_MEMORY: Status = 4;

export class OutOfMemory extends RangeError {}

/** The C functions: those of isobit/model.h and of binding.c. */
interface Exports {
  readonly memory: WebAssembly.Memory;
  _initialize(): void;
  malloc(bytes: number): Pointer;
  free(memory: Pointer): void;
  isobit_last_error(): Pointer;
  isobit_target_name(index: number): Pointer;

  model_load(bytes: Pointer, size: number, precision: number): Pointer;
  isobit_model_input(model: Pointer, index: number): Pointer;
  isobit_model_output(model: Pointer, index: number): Pointer;
  port_name(port: Pointer): Pointer;
  port_type(port: Pointer): number;
  port_rank(port: Pointer): number;
  port_size(port: Pointer, axis: number): number;
  port_axis_name(port: Pointer, axis: number): Pointer;

  request_size(inputs: number): number;
  request_start(request: Pointer, inputs: number, streams: number): void;
  request_feed(request: Pointer, name: Pointer, data: Pointer, type: number, rank: number, shape: Pointer): void;
  request_state(request: Pointer, input: Pointer, output: Pointer): void;
  request_time_axis(request: Pointer, input: Pointer, axis: number): void;
  request_plan(request: Pointer, model: Pointer): Status;
  request_runner(request: Pointer): Pointer;

  isobit_runner_destroy(runner: Pointer): void;
  isobit_runner_input(runner: Pointer, name: Pointer): Pointer;
  isobit_runner_output(runner: Pointer, name: Pointer): Pointer;
  isobit_runner_is_fixed(runner: Pointer, name: Pointer): number;
  isobit_runner_run(runner: Pointer): Status;
  isobit_runner_reset(runner: Pointer): void;
  isobit_runner_reset_stream(runner: Pointer, stream: number): Status;
  isobit_runner_take_state(runner: Pointer, other: Pointer): Status;
  isobit_runner_delay(runner: Pointer, output: Pointer): bigint;
  tensor_data(tensor: Pointer): Pointer;
  tensor_type(tensor: Pointer): number;
  tensor_rank(tensor: Pointer): number;
  tensor_size(tensor: Pointer, axis: number): number;
}

// An AudioWorklet has no TextDecoder. Bytes that are not UTF-8 stay escaped, so that distinct names stay distinct.
function decode(bytes: Uint8Array): string {
  const letters = Array.from(bytes, (byte) => String.fromCharCode(byte)).join("");
  return letters.replace(/[\x80-\xff]+/g, (run) => {
    const escaped = Array.from(run, (letter) => `%${letter.charCodeAt(0).toString(16)}`).join("");
    try {
      return decodeURIComponent(escaped);
    } catch {
      return escaped;
    }
  });
}

/** One instance of the C library, with a memory of its own. */
export class Library {
  readonly c: Exports;

  constructor(runtime: WebAssembly.Module) {
    const imports = system(() => new DataView(this.c.memory.buffer));
    this.c = new WebAssembly.Instance(runtime, imports).exports as unknown as Exports;
    this.c._initialize();
  }

  /** The name of its target, or "" if this engine cannot give the right bits with it. */
  get target(): string {
    return this.text(this.c.isobit_target_name(0));
  }

  /** NULL gives "". */
  text(start: Pointer): string {
    const memory = new Uint8Array(this.c.memory.buffer);
    return start ? decode(memory.subarray(start, memory.indexOf(0, start))) : "";
  }

  lastError(): Error {
    return new Error(this.text(this.c.isobit_last_error()));
  }

  check(status: Status): void {
    if (status === OUT_OF_MEMORY) throw new OutOfMemory(this.lastError().message);
    if (status !== 0) throw this.lastError();
  }

  /** Lends `work` a way to copy arrays into the library's memory, and frees the copies afterwards. */
  withCopies<Result>(work: (copyIn: (array: ArrayBufferView) => Pointer) => Result): Result {
    const copies: Pointer[] = [];
    try {
      return work(({ buffer, byteOffset, byteLength }) => {
        const copy = byteLength < 2 ** 31 ? this.c.malloc(byteLength + 1) : 0;
        if (!copy) throw new OutOfMemory(`out of memory for ${byteLength} bytes; a model has 2 GiB in all`);
        copies.push(copy);
        new Uint8Array(this.c.memory.buffer).set(new Uint8Array(buffer, byteOffset, byteLength), copy);
        return copy;
      });
    } finally {
      for (const copy of copies) this.c.free(copy);
    }
  }
}
