export { type LoadOptions, Model, type ModelOptions, type Precision, Stream, type StreamOptions } from "./model.js";
export type { Port } from "./ports.js";
export { compileRuntime, type RuntimeOptions, type Target } from "./runtime.js";
export type { Feeds, Fetches, Outputs } from "./session.js";
export type { Tensor, TensorData, TensorType } from "./tensor.js";
