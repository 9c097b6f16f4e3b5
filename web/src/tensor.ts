export type TensorData = Float32Array | Uint16Array | Int8Array | Uint8Array | Int32Array | BigInt64Array;
export type TensorType = "float32" | "bfloat16" | "float16" | "int8" | "uint8" | "bool" | "int32" | "int64";

/** Elements in row-major order. The 16-bit types are their bits. ONNX Runtime's tensors have this form too. */
export interface Tensor {
  readonly data: TensorData;
  readonly dims: readonly number[];
}

interface ArrayClass {
  new (length: number): TensorData;
  new (buffer: ArrayBuffer, offset: number, length: number): TensorData;
  readonly name: string;
}

/** A value of C's isobit_type. */
export interface ElementType {
  readonly code: number;
  readonly name: TensorType;
  readonly array: ArrayClass;
}

export const TYPES: readonly ElementType[] = [
  { code: 1, name: "float32", array: Float32Array },
  { code: 2, name: "bfloat16", array: Uint16Array },
  { code: 3, name: "float16", array: Uint16Array },
  { code: 4, name: "int8", array: Int8Array },
  { code: 5, name: "uint8", array: Uint8Array },
  { code: 6, name: "bool", array: Uint8Array },
  { code: 7, name: "int32", array: Int32Array },
  { code: 8, name: "int64", array: BigInt64Array },
];

export const FLOAT32 = TYPES[0];
const MAX_RANK = 8;

export function typeOf(code: number): ElementType | undefined {
  return TYPES.find((type) => type.code === code);
}

// Nothing below allocates unless it throws or returns something new. So loops are indexed, and there are no closures.

export function countOf(dims: readonly number[]): number {
  let count = 1;
  for (let axis = 0; axis < dims.length; axis++) count *= dims[axis];
  return count;
}

export function haveSameDims(a: Tensor, b: Tensor): boolean {
  if (a.dims.length !== b.dims.length) return false;
  for (let axis = 0; axis < a.dims.length; axis++) if (a.dims[axis] !== b.dims[axis]) return false;
  return true;
}

/** Both must be of one type. */
export function copy(to: TensorData, from: TensorData): void {
  (to as Float32Array).set(from as Float32Array);
}

export function clone(tensor: Tensor): Tensor {
  return { data: tensor.data.slice(), dims: [...tensor.dims] };
}

/** `kind` is "input" or "output". An array from another frame or context is no `instanceof` ours, but has its tag. */
export function checkTensor(kind: string, name: string, tensor: Tensor, type: ElementType): void {
  if (!ArrayBuffer.isView(tensor?.data) || !Array.isArray(tensor.dims))
    throw new TypeError(
      `the ${kind} "${name}" is not a tensor; expected { data, dims }, with a ${type.array.name} as data`,
    );
  const { data, dims } = tensor;
  if (data[Symbol.toStringTag] !== type.array.name)
    throw new TypeError(`the ${kind} "${name}" has a ${data[Symbol.toStringTag]}; expected a ${type.array.name}`);
  let isShape = dims.length <= MAX_RANK;
  for (let axis = 0; axis < dims.length; axis++) isShape &&= Number.isSafeInteger(dims[axis]) && dims[axis] >= 0;
  if (!isShape)
    throw new RangeError(`the ${kind} "${name}" has dims [${dims.map(String)}]; expected up to ${MAX_RANK} sizes`);
  if (data.length !== countOf(dims))
    throw new RangeError(`the ${kind} "${name}" has ${data.length} elements; expected ${countOf(dims)} for [${dims}]`);
  for (let i = 0; type.name === "bool" && i < data.length; i++)
    if (data[i] > 1) throw new RangeError(`the ${kind} "${name}" holds ${data[i]}; expected a bool, which is 0 or 1`);
}

export function scalar(name: string, value: number | bigint | boolean, type: ElementType): Tensor {
  const data = new type.array(1);
  if (type === FLOAT32) {
    data[0] = Number(value);
    return { data, dims: [] };
  }
  if (data instanceof Uint16Array || !Number.isInteger(Number(value)))
    throw new TypeError(`the input "${name}" is ${value}; expected ${type.name} in a ${type.array.name}`);
  data[0] = data instanceof BigInt64Array ? BigInt(value) : Number(value);
  if (BigInt(data[0]) !== BigInt(value) || (type.name === "bool" && data[0] > 1))
    throw new RangeError(`the input "${name}" is ${value}, which does not fit in ${type.name}`);
  return { data, dims: [] };
}
