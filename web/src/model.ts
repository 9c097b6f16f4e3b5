import { readBytes } from "./files.js";
import { Library } from "./library.js";
import { checkInteger, checkOptions, entriesOf } from "./options.js";
import { type LoadedModel, type Port, Ports } from "./ports.js";
import { compileRuntime, type RuntimeOptions, type Target } from "./runtime.js";
import { type Feeds, type Fetches, type Outputs, Session } from "./session.js";

export type Precision = "f32" | "bf16" | "f16" | "int8";
const PRECISIONS: readonly Precision[] = ["f32", "bf16", "f16", "int8"]; // In the order of C's isobit_type, from 1.

export interface ModelOptions {
  /** How weight matrices are stored. The default is "f32". */
  precision?: Precision;
}

export interface LoadOptions extends ModelOptions, RuntimeOptions {}

export interface StreamOptions {
  /** Maps each input that is a state to the output that feeds it in the next call. */
  states?: Readonly<Record<string, string>>;
  /** For a model that was exported for whole sequences: maps inputs to their axes of time. */
  timeAxes?: Readonly<Record<string, number>>;
  /** Each call serves so many streams. Inputs and outputs get a first axis for them. */
  count?: number;
}

function load(library: Library, file: ArrayBuffer | ArrayBufferView, precision: Precision): LoadedModel {
  if (!PRECISIONS.includes(precision))
    throw new RangeError(`precision is "${precision}"; expected one of ${PRECISIONS.join(", ")}`);
  if (typeof file?.byteLength !== "number")
    throw new TypeError("the model is not bytes; expected an ArrayBuffer, as from .arrayBuffer(), or a view of one");
  const { c } = library;
  const bytes = ArrayBuffer.isView(file) ? file : new Uint8Array(file);
  const handle = library.withCopies((copyIn) =>
    c.model_load(copyIn(bytes), bytes.byteLength, PRECISIONS.indexOf(precision) + 1),
  );
  if (!handle) throw library.lastError();
  const inputs = new Ports(library, "input", (index) => c.isobit_model_input(handle, index));
  const outputs = new Ports(library, "output", (index) => c.isobit_model_output(handle, index));
  return { library, handle, inputs, outputs };
}

/** An ONNX model. It has a memory of its own, which is collected with it. */
export class Model {
  readonly #loaded: LoadedModel;
  readonly #session: Session;
  // Frees the plans of streams that are collected. One registry for all models would keep their memories alive.
  readonly #dropped = new FinalizationRegistry((session: Session) => session.release());

  /** Takes a web address, a path in Node, or the bytes of a file. */
  static async load(source: string | URL | ArrayBuffer | ArrayBufferView, options: LoadOptions = {}): Promise<Model> {
    checkOptions(options, "precision", "target");
    const { target, precision } = options;
    const bytes = typeof source === "string" || source instanceof URL ? readBytes(source) : source;
    return new Model(...(await Promise.all([compileRuntime({ target }), bytes])), { precision });
  }

  /** For an AudioWorklet, which cannot fetch: post it the result of `compileRuntime`, and the file's bytes. */
  constructor(runtime: WebAssembly.Module, bytes: ArrayBuffer | ArrayBufferView, options: ModelOptions = {}) {
    if (!(runtime instanceof WebAssembly.Module))
      throw new TypeError("expected the result of compileRuntime, and then the bytes; or await Model.load(source)");
    checkOptions(options, "precision");
    this.#loaded = load(new Library(runtime), bytes, options.precision ?? "f32");
    this.#session = new Session(this.#loaded, { states: new Map(), timeAxes: new Map(), count: 0 });
  }

  /** Which build of Isobit runs it. */
  get target(): Target {
    return this.#loaded.library.target as Target;
  }

  getInputs(): Port[] {
    return [...this.#loaded.inputs.all];
  }

  getOutputs(): Port[] {
    return [...this.#loaded.outputs.all];
  }

  /**
   * Returns all the outputs, or those that `fetches` names, as new tensors. If `fetches` has tensors, such as an earlier
   * result, they are overwritten and returned, and nothing is allocated.
   *
   * The first call with some shapes plans for them. The plans of the last eight are kept, and share their weights.
   */
  run(feeds: Feeds, fetches?: Fetches): Outputs {
    return this.#session.run(feeds, fetches);
  }

  stream(options: StreamOptions = {}): Stream {
    checkOptions(options, "states", "timeAxes", "count");
    if (!options.states && !options.timeAxes)
      throw new TypeError("the stream would carry nothing; expected states or timeAxes, or states: {} for no state");
    const { states = {}, timeAxes = {}, count } = options;
    const { inputs, outputs } = this.#loaded;
    const session = new Session(this.#loaded, {
      states: new Map(entriesOf("states", states).map(([input, output]) => [inputs.find(input), outputs.find(output)])),
      timeAxes: new Map(
        entriesOf("timeAxes", timeAxes).map(([input, axis]) => [inputs.find(input), checkInteger("an axis", axis, -8)]),
      ),
      count: count === undefined ? 0 : checkInteger("count", count, 1),
    });
    return new Stream(session, this.#dropped);
  }
}

/** A model that carries its state from each call to the next. */
export class Stream {
  readonly #session: Session;

  /** @internal */
  constructor(
    session: Session,
    /** @internal It must last as long as any stream. */ readonly dropped: FinalizationRegistry<Session>,
  ) {
    this.#session = session;
    dropped.register(this, session);
  }

  /** For each output, how many of its frames the model looks ahead. The stream starts with so many zeros. */
  get delay(): Record<string, number> {
    return this.#session.delays();
  }

  /** As a model's `run`, but without the states. Feeding a state sets it, and naming its output returns it. */
  run(feeds: Feeds, fetches?: Fetches): Outputs {
    return this.#session.run(feeds, fetches);
  }

  /** Sets the state to zero, as it is at the start. With an index, it does so for one of several streams. */
  reset(index?: number): void {
    this.#session.reset(index);
  }

  /** Resets the stream, and frees its plans now rather than when it is collected. */
  release(): void {
    this.#session.release();
  }
}
