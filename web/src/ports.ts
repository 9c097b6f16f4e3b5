import type { Library, Pointer } from "./library.js";
import { type ElementType, type TensorType, typeOf } from "./tensor.js";

/** An input or output, as the file declares it. */
export interface Port {
  readonly name: string;
  /** Null if the file does not say. */
  readonly type: TensorType | null;
  /** A size that is left open is its name, or null. The whole is null if even the rank is open. */
  readonly dims: readonly (number | string | null)[] | null;
}

/** A model's inputs, or its outputs. */
export class Ports {
  readonly all: Port[] = [];
  readonly cNames: Pointer[] = [];
  readonly types: (ElementType | undefined)[] = [];
  readonly #indices = new Map<string, number>();

  constructor(
    library: Library,
    readonly kind: "input" | "output",
    portAt: (index: number) => Pointer,
  ) {
    const { c } = library;
    for (let index = 0, port = portAt(0); port; port = portAt(++index)) {
      const sizeOf = (axis: number) =>
        c.port_size(port, axis) >= 0 ? c.port_size(port, axis) : library.text(c.port_axis_name(port, axis)) || null;
      const [name, type, rank] = [library.text(c.port_name(port)), typeOf(c.port_type(port)), c.port_rank(port)];
      const dims = rank < 0 ? null : Object.freeze(Array.from({ length: rank }, (_, axis) => sizeOf(axis)));
      this.all.push(Object.freeze({ name, type: type?.name ?? null, dims }));
      this.cNames.push(c.port_name(port));
      this.types.push(type);
      this.#indices.set(name, index);
    }
  }

  find(name: string): number {
    const index = this.#indices.get(name);
    if (index !== undefined) return index;
    const names = JSON.stringify([...this.#indices.keys()]);
    throw new RangeError(`the model has no ${this.kind} "${name}"; it has ${names}`);
  }
}

/** A loaded file. */
export interface LoadedModel {
  readonly library: Library;
  readonly handle: Pointer;
  readonly inputs: Ports;
  readonly outputs: Ports;
}
