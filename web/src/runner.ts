import type { Library, Pointer } from "./library.js";
import type { LoadedModel } from "./ports.js";
import { copy, countOf, type ElementType, haveSameDims, type Tensor, type TensorData, typeOf } from "./tensor.js";

/** A tensor for each of a model's inputs, but for states that are left out. */
export type Inputs = (Tensor | undefined)[];

/** What makes a runner a stream. Inputs and outputs are known by their indices. */
export interface Streaming {
  readonly states: ReadonlyMap<number, number>;
  readonly timeAxes: ReadonlyMap<number, number>;
  readonly count: number;
}

/** A tensor in a runner's memory. */
export class View implements Tensor {
  readonly type: ElementType;
  readonly dims: number[];
  readonly #memory: WebAssembly.Memory;
  readonly #address: Pointer;
  #data: TensorData;

  constructor({ c }: Library, tensor: Pointer) {
    this.type = typeOf(c.tensor_type(tensor)) as ElementType;
    this.dims = Array.from({ length: c.tensor_rank(tensor) }, (_, axis) => c.tensor_size(tensor, axis));
    this.#memory = c.memory;
    this.#address = c.tensor_data(tensor);
    this.#data = new this.type.array(0);
  }

  /** When the memory grows, each array over it loses its length. */
  get data(): TensorData {
    if (this.#data.length === 0 && countOf(this.dims) > 0)
      this.#data = new this.type.array(this.#memory.buffer, this.#address, countOf(this.dims));
    return this.#data;
  }
}

/** The value of an input that decided the plan. It is compared as bytes, since reading an int64 allocates. */
class FixedValue {
  readonly #bytes: Uint8Array;
  readonly #offered: TensorData;
  readonly #offeredBytes: Uint8Array;

  constructor(data: TensorData) {
    this.#offered = data.slice();
    this.#offeredBytes = new Uint8Array(this.#offered.buffer);
    this.#bytes = this.#offeredBytes.slice();
  }

  equals(data: TensorData): boolean {
    copy(this.#offered, data);
    for (let i = 0; i < this.#bytes.length; i++) if (this.#offeredBytes[i] !== this.#bytes[i]) return false;
    return true;
  }
}

/** As in model.h. */
const MAX_FIXED_ELEMENTS = 64;

function plan(model: LoadedModel, given: Inputs, types: readonly ElementType[], streaming: Streaming): Pointer {
  const { library, inputs, outputs } = model;
  const { c } = library;
  return library.withCopies((copyIn) => {
    const request = copyIn(new Uint8Array(c.request_size(given.length)));
    c.request_start(request, given.length, streaming.count);
    given.forEach((x, index) => {
      if (!x) return;
      const shape = copyIn(BigInt64Array.from(x.dims, BigInt));
      const data = x.data.length <= MAX_FIXED_ELEMENTS ? copyIn(x.data) : 0;
      c.request_feed(request, inputs.cNames[index], data, types[index].code, x.dims.length, shape);
    });
    for (const [input, output] of streaming.states)
      c.request_state(request, inputs.cNames[input], outputs.cNames[output]);
    for (const [input, axis] of streaming.timeAxes) c.request_time_axis(request, inputs.cNames[input], axis);
    library.check(c.request_plan(request, model.handle));
    return c.request_runner(request);
  });
}

/** A model that is planned for some shapes. */
export class Runner {
  readonly handle: Pointer;
  readonly inputs: readonly View[];
  readonly outputs: readonly View[];
  readonly #wasGiven: readonly boolean[];
  readonly #fixed: readonly (FixedValue | undefined)[];

  constructor(model: LoadedModel, given: Inputs, types: readonly ElementType[], streaming: Streaming) {
    const { library } = model;
    const { c } = library;
    this.handle = plan(model, given, types, streaming);
    this.#wasGiven = given.map(Boolean);
    this.inputs = model.inputs.cNames.map((name) => new View(library, c.isobit_runner_input(this.handle, name)));
    this.outputs = model.outputs.cNames.map((name) => new View(library, c.isobit_runner_output(this.handle, name)));
    this.#fixed = model.inputs.cNames.map((name, index) =>
      c.isobit_runner_is_fixed(this.handle, name) ? new FixedValue(this.inputs[index].data) : undefined,
    );
  }

  /** A stream that starts without a state needs the shape that planning chooses for it, and not one that was given. */
  suits(given: Inputs, types: readonly ElementType[], starts: boolean): boolean {
    for (let index = 0; index < given.length; index++) {
      const x = given[index];
      if (!x && starts && this.#wasGiven[index]) return false;
      if (!x) continue;
      if (types[index] !== this.inputs[index].type || !haveSameDims(x, this.inputs[index])) return false;
      if (this.#fixed[index]?.equals(x.data) === false) return false;
    }
    return true;
  }

  feed(given: Inputs): void {
    for (let index = 0; index < given.length; index++) {
      const x = given[index];
      if (x) copy(this.inputs[index].data, x.data);
    }
  }
}
