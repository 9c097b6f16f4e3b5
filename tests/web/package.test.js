// The package as a user of Node meets it. test_package.py runs this in a project that has it installed.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { getHeapStatistics } from "node:v8";
import { Model } from "isobit";

const keypad = await Model.load("keypad.onnx");
const lookup = await Model.load("lookup.onnx");
const STATES = { states: { state: "next_state" } };
const ones = (...dims) => ({ data: new Float32Array(dims.reduce((a, b) => a * b)).fill(1), dims });
const audio = ones(1, 1, 160);

test("a model loads from a path, a URL, and any view of its bytes", async () => {
  const file = readFileSync("keypad.onnx");
  const shifted = Buffer.concat([Buffer.alloc(3), file]).subarray(3);
  const sources = [
    pathToFileURL("keypad.onnx"),
    pathToFileURL("keypad.onnx").href,
    shifted,
    new Uint8Array(file).buffer,
  ];
  for (const source of sources)
    assert.deepEqual((await Model.load(source)).stream(STATES).run({ audio }), keypad.stream(STATES).run({ audio }));
});

test("ports are as the file declares them", () => {
  assert.deepEqual(lookup.getInputs(), [
    { name: "s", type: "float32", dims: ["größe"] },
    { name: "i", type: "int64", dims: [] },
    { name: "n", type: "int64", dims: [] },
  ]);
});

test("results are new unless they are given back", () => {
  const stream = keypad.stream(STATES);
  const first = stream.run({ audio });
  const kept = structuredClone(first);
  const second = stream.run({ audio });
  assert.deepEqual(first, kept);
  assert.notDeepEqual(second, kept);
  stream.reset();
  assert.equal(stream.run({ audio }, second), second);
  assert.deepEqual(second, kept);
  assert.deepEqual(Object.keys(stream.run({ audio }, ["next_state"])), ["next_state"]);
});

test("a stream goes on when the memory grows under it", () => {
  const [stream, twin] = [keypad.stream(STATES), keypad.stream(STATES)];
  const outputs = stream.run({ audio });
  twin.run({ audio });
  const expected = twin.run({ audio });
  keypad.stream({ ...STATES, count: 20000 }).run({ audio: ones(20000, 1, 1, 160) });
  assert.deepEqual(stream.run({ audio }, outputs), expected);
});

test("one of several streams is reset alone", () => {
  const stream = keypad.stream({ ...STATES, count: 2 });
  const first = stream.run({ audio }).scores.data;
  stream.reset(1);
  const second = stream.run({ audio }).scores.data;
  assert.deepEqual(second.subarray(13), first.subarray(13));
  assert.notDeepEqual(second.subarray(0, 13), first.subarray(0, 13));
  assert.deepEqual(stream.delay, { scores: 0, next_state: 0 });
});

test("released streams give their memory back", () => {
  const long = ones(8e6); // The plans of all of them would not fit in 2 GiB.
  for (let round = 0; round < 100; round++) {
    const stream = lookup.stream({ states: { s: "t" } });
    assert.equal(stream.run({ s: long, i: 0, n: 1 }).y.data[0], 1);
    stream.release();
  }
});

test("old plans make room for a new one", () => {
  const stream = lookup.stream({ states: { s: "t" } });
  const y = { data: new Float32Array(2), dims: [2] };
  stream.run({ s: ones(2), i: 0, n: 1 });
  for (let n = 7e7; n < 7e7 + 9; n++) stream.run({ i: 0, n }, []); // Each plan takes 280 MB.
  assert.deepEqual([...stream.run({ i: 0, n: 2 }, { y }).y.data], [1024, 1024]);
  stream.release();
});

test("a failed run leaves the state as it was", () => {
  const stream = lookup.stream({ states: { s: "t" } });
  assert.equal(stream.run({ s: ones(2), i: 0, n: 1 }).y.data[0], 1);
  assert.throws(() => stream.run({ i: 2, n: 1 }), /an index is 2/);
  assert.throws(() => stream.run({ s: ones(2), i: 2n, n: 1 }), /an index is 2/);
  assert.throws(() => stream.run({ s: ones(5), i: 7, n: 1 }), /an index is 7/);
  assert.throws(() => stream.run({ i: 0, n: 1 }, ["z"]), /no output "z"/);
  assert.deepEqual([...stream.run({ i: 0, n: 3 }).y.data], [2, 2, 2]);
});

test("bad input is refused with its cause", async () => {
  const stream = keypad.stream(STATES);
  const mask = await Model.load("mask.onnx");
  const refusals = [
    [() => stream.run({}), /the input "audio" is missing/],
    [() => stream.run({ audio, sound: audio }), /no input "sound"; it has \["audio","state"\]/],
    [() => stream.run({ audio: audio.data }), /not a tensor/],
    [() => stream.run({ audio: null }), /not a tensor/],
    [() => stream.run({ audio: { ...audio, data: new Float64Array(160) } }), /Float64Array; expected a Float32Array/],
    [() => stream.run({ audio: { ...audio, dims: [1, 1, 161] } }), /160 elements; expected 161/],
    [() => stream.run({ audio: { ...audio, dims: [-1, -1, 160] } }), /expected up to 8 sizes/],
    [() => stream.run({ audio: ones(160) }), /"audio" has shape/],
    [() => stream.run({ audio }, { scores: ones(13) }), /"scores" has dims \[13\]; expected \[1,1,13\]/],
    [() => stream.run({ audio }, "scores"), /not an array of names/],
    [() => stream.run({ audio }, new Set(["scores"])), /not an array of names/],
    [() => stream.run(null, { audio }), /first argument is not the feeds/],
    [() => keypad.stream({ timeAxes: new Map() }), /timeAxes is .*expected a plain object/],
    [() => keypad.stream({ timeAxes: 2 }), /timeAxes is 2/],
    [() => mask.run({ x: { data: Uint8Array.of(0, 255), dims: [2] } }), /holds 255; expected a bool/],
    [() => stream.reset(1), /no stream 1 of 1/],
    [() => keypad.stream({ count: 2 }), /would carry nothing/],
    [() => keypad.stream(STATES).delay, /not known until/],
    [() => keypad.stream({ state: {} }), /no option "state"/],
    [() => keypad.stream({ ...STATES, count: 0 }), /count is 0/],
    [() => lookup.run({ s: ones(1), i: 0.5, n: 1 }), /"i" is 0.5/],
    [() => lookup.run({ s: ones(1), i: 2n ** 63n, n: 1 }), /does not fit in int64/],
    [() => lookup.run({ s: ones(1), i: 0, n: 2 ** 30 }), /limit of 2147483647 bytes/],
    [() => new Model("keypad.onnx"), /Model.load/],
  ];
  for (const [call, message] of refusals) assert.throws(call, message);
  await assert.rejects(Model.load("keypad.onnx", "int8"), /int8; expected a plain object/);
  await assert.rejects(Model.load("keypad.onnx", { precison: "int8" }), /no option "precison"/);
  await assert.rejects(Model.load("external.onnx"), /expected a model that holds its own weights/);
  await assert.rejects(Model.load("missing.onnx"), /missing.onnx/);
  await assert.rejects(Model.load(Buffer.from("<!DOCTYPE html>")), /HTML/);
  await assert.rejects(Model.load(readFileSync("keypad.onnx").subarray(0, 999)), /cut short/);
  await assert.rejects(Model.load("unsupported.onnx"), /operator Größe/);
  await assert.rejects(Model.load("keypad.onnx", { precision: "f64" }), /precision is "f64"/);
  await assert.rejects(Model.load("keypad.onnx", { target: "avx2" }), /target is "avx2"/);
  assert.deepEqual(stream.run({ audio }), keypad.stream(STATES).run({ audio }));
});

// The young generation is made large enough that nothing is collected meanwhile.
test("a frame allocates nothing", () => {
  const FRAMES = 2000;
  const bytesEach = (frame) => {
    globalThis.gc();
    const before = getHeapStatistics().used_heap_size;
    for (let count = 0; count < FRAMES; count++) frame();
    return (getHeapStatistics().used_heap_size - before) / FRAMES;
  };
  const leastBytes = (frame) => Math.min(...Array.from({ length: 5 }, () => bytesEach(frame)));
  const fixed = lookup.stream({ states: { s: "t" } });
  fixed.run({ s: ones(2), i: 0, n: 2 });
  for (const [stream, feeds] of [
    [keypad.stream(STATES), { audio }],
    [fixed, { i: 1, n: 2 }],
  ]) {
    const outputs = stream.run(feeds);
    assert.ok(leastBytes(() => stream.run(feeds)) > 100, "the count misses new results");
    const bytes = leastBytes(() => stream.run(feeds, outputs));
    assert.ok(bytes < 1, `${bytes} bytes for each frame`);
  }
});
