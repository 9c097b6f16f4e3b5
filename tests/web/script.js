// Runs a model as a test scripts it, wherever this is imported.
import { Model } from "../dist/index.js";

/** Each call is feeds, or "reset". Without `stream`, they go to the model itself. */
export function play(runtime, { file, options, stream, calls }) {
  const model = new Model(runtime, file, options);
  const runs = stream ? model.stream(stream) : model;
  return { target: model.target, results: calls.map((call) => (call === "reset" ? runs.reset() : runs.run(call))) };
}
