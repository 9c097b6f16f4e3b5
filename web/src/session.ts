import { OutOfMemory } from "./library.js";
import { isRecord } from "./options.js";
import type { LoadedModel } from "./ports.js";
import { type Inputs, Runner, type Streaming } from "./runner.js";
import {
  checkTensor,
  clone,
  copy,
  type ElementType,
  FLOAT32,
  haveSameDims,
  scalar,
  type Tensor,
  TYPES,
} from "./tensor.js";

type Scalar = number | bigint | boolean;

/** The inputs, by name. A plain value stands for a tensor with no axes. */
export type Feeds = Readonly<Record<string, Tensor | Scalar>>;
export type Outputs = Record<string, Tensor>;

/** The names of the outputs to return, or tensors to overwrite with them. */
export type Fetches = readonly string[] | Outputs;

const MAX_RUNNERS = 8;

/** Runs a model, with the runners that it has made for recent shapes. A stream's state is in the first of them. */
export class Session {
  readonly #model: LoadedModel;
  readonly #streaming: Streaming;
  readonly #usualOutputs: readonly string[];
  readonly #runners: Runner[] = []; // The latest first.
  #hasState = false;

  // These last from run to run, so that a run need not allocate.
  readonly #given: Inputs;
  readonly #types: ElementType[];
  readonly #scalars: ({ value: Scalar; tensor: Tensor } | undefined)[];

  constructor(model: LoadedModel, streaming: Streaming) {
    const carried = new Set(streaming.states.values());
    this.#model = model;
    this.#streaming = streaming;
    this.#usualOutputs = model.outputs.all.filter((_, index) => !carried.has(index)).map((port) => port.name);
    this.#given = model.inputs.all.map(() => undefined);
    this.#types = model.inputs.types.map((type) => type ?? FLOAT32);
    this.#scalars = model.inputs.all.map(() => undefined);
  }

  run(feeds: Feeds, fetches: Fetches = this.#usualOutputs): Outputs {
    const latest = this.#hasState ? this.#runners[0] : undefined;
    const feedsState = this.#readFeeds(feeds);
    const runner = latest?.suits(this.#given, this.#types, false) ? latest : this.#switchFrom(latest);
    this.#checkFetches(runner, fetches);

    const before = feedsState && runner === latest ? this.#statesOf(runner) : undefined;
    runner.feed(this.#given);
    if (this.#model.library.c.isobit_runner_run(runner.handle) !== 0) {
      if (before) runner.feed(before);
      throw this.#model.library.lastError();
    }
    this.#runners.copyWithin(1, 0, this.#runners.indexOf(runner))[0] = runner;
    this.#hasState = this.#streaming.states.size + this.#streaming.timeAxes.size > 0;
    return Array.isArray(fetches) ? this.#copyOutputs(runner, fetches) : this.#writeOutputs(runner, fetches as Outputs);
  }

  reset(index?: number): void {
    const { library } = this.#model;
    const count = Math.max(this.#streaming.count, 1);
    if (index === undefined) this.#hasState = false;
    else if (!Number.isInteger(index) || index < 0 || index >= count)
      throw new RangeError(`there is no stream ${index} of ${count}`);
    else if (this.#hasState) library.check(library.c.isobit_runner_reset_stream(this.#runners[0].handle, index));
  }

  delays(): Record<string, number> {
    const { library, outputs } = this.#model;
    if (this.#runners.length === 0) throw new Error("the delay is not known until the stream has run once");
    const delayOf = (index: number) => library.c.isobit_runner_delay(this.#runners[0].handle, outputs.cNames[index]);
    return Object.fromEntries(outputs.all.map((port, index) => [port.name, Number(delayOf(index))]));
  }

  /** Frees the runners, and with them the state. */
  release(): void {
    this.#hasState = false;
    this.#keepRunners(0);
  }

  /** Returns whether a state is among them. */
  #readFeeds(feeds: Feeds): boolean {
    const { inputs } = this.#model;
    if (!isRecord(feeds)) throw new TypeError("the first argument is not the feeds; expected run({ name: tensor })");
    this.#given.fill(undefined);
    for (const name in feeds) {
      const index = inputs.find(name);
      this.#given[index] = this.#toTensor(index, name, feeds[name]);
    }
    let feedsState = false;
    for (let index = 0; index < inputs.all.length; index++) {
      if (this.#streaming.states.has(index)) feedsState ||= this.#given[index] !== undefined;
      else if (!this.#given[index]) throw new RangeError(`the input "${inputs.all[index].name}" is missing`);
    }
    return feedsState;
  }

  #toTensor(index: number, name: string, value: Tensor | Scalar): Tensor {
    const declared = this.#model.inputs.types[index];
    if (typeof value === "number" || typeof value === "bigint" || typeof value === "boolean") {
      this.#types[index] = declared ?? FLOAT32;
      let kept = this.#scalars[index];
      if (!kept || !Object.is(kept.value, value)) kept = { value, tensor: scalar(name, value, this.#types[index]) };
      this.#scalars[index] = kept;
      return kept.tensor;
    }
    this.#types[index] = declared ?? typeLike(value);
    checkTensor("input", name, value, this.#types[index]);
    return value;
  }

  #statesOf(runner: Runner): Inputs {
    return runner.inputs.map((view, index) => (this.#streaming.states.has(index) ? clone(view) : undefined));
  }

  /** Finds or plans a runner for the feeds. It goes on from `latest`, or else starts from a state of zero. */
  #switchFrom(latest: Runner | undefined): Runner {
    const { library } = this.#model;
    const states = latest && this.#statesOf(latest);
    for (let index = 0; states && index < states.length; index++) this.#given[index] ??= states[index];
    const runner = this.#findRunner() ?? this.#addRunner();
    if (!latest) library.c.isobit_runner_reset(runner.handle);
    else if (this.#streaming.timeAxes.size > 0)
      library.check(library.c.isobit_runner_take_state(runner.handle, latest.handle));
    return runner;
  }

  #findRunner(): Runner | undefined {
    for (let index = 0; index < this.#runners.length; index++)
      if (this.#runners[index].suits(this.#given, this.#types, !this.#hasState)) return this.#runners[index];
    return undefined;
  }

  #addRunner(): Runner {
    const needed = this.#hasState ? 1 : 0;
    let runner: Runner;
    try {
      runner = new Runner(this.#model, this.#given, this.#types, this.#streaming);
    } catch (error) {
      if (!(error instanceof OutOfMemory) || this.#runners.length === needed) throw error;
      this.#keepRunners(needed);
      return this.#addRunner();
    }
    this.#keepRunners(MAX_RUNNERS - 1); // Only now, so that the new one has shared their weights.
    this.#runners.push(runner);
    return runner;
  }

  #keepRunners(count: number): void {
    for (const old of this.#runners.splice(count)) this.#model.library.c.isobit_runner_destroy(old.handle);
  }

  #checkFetches(runner: Runner, fetches: Fetches): void {
    const { outputs } = this.#model;
    if (Array.isArray(fetches)) {
      for (const name of fetches) outputs.find(name);
      return;
    }
    if (!isRecord(fetches)) throw new TypeError("the second argument is not an array of names, or tensors by name");
    for (const name in fetches) {
      const tensor = (fetches as Outputs)[name];
      const view = runner.outputs[outputs.find(name)];
      checkTensor("output", name, tensor, view.type);
      if (!haveSameDims(tensor, view))
        throw new RangeError(`the output "${name}" has dims [${tensor.dims}]; expected [${view.dims}]`);
    }
  }

  #copyOutputs(runner: Runner, names: readonly string[]): Outputs {
    return Object.fromEntries(names.map((name) => [name, clone(runner.outputs[this.#model.outputs.find(name)])]));
  }

  #writeOutputs(runner: Runner, outputs: Outputs): Outputs {
    for (const name in outputs) copy(outputs[name].data, runner.outputs[this.#model.outputs.find(name)].data);
    return outputs;
  }
}

/** For an input whose type the file leaves open. */
function typeLike(tensor: Tensor): ElementType {
  const name = tensor?.data?.[Symbol.toStringTag];
  return TYPES.find((type) => type.array.name === name && type.name !== "bfloat16") ?? FLOAT32;
}
