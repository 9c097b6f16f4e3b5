// Runs the `isobit` command, as it is built for WASI, in a system that has one file.
import type { Target } from "../dist/index.js";
import { BAD_FILE, SUCCESS, system } from "../dist/wasi.js";

export interface Invocation {
  target: Target;
  words: string[];
  file?: Uint8Array; // Every path names it.
}

export interface Outcome {
  status: number;
  output: string;
  errors: string;
}

const [STDOUT, STDERR, FOLDER, FILE] = [1, 2, 3, 4];
const [NO_SUCH_FILE, REGULAR_FILE] = [44, 4];

class Exit {
  constructor(readonly status: number) {}
}

async function run({ target, words, file }: Invocation): Promise<Outcome> {
  const written: Record<number, BlobPart[]> = { [STDOUT]: [], [STDERR]: [] };
  const argv = ["isobit", ...words].map((word) => new TextEncoder().encode(`${word}\0`));
  let memory: WebAssembly.Memory;
  const view = () => new DataView(memory.buffer);
  const bytesAt = (address: number, length: number) => new Uint8Array(memory.buffer, address, length);
  const store = (address: number, value: number) => view().setUint32(address, value, true);

  // Gives `move` each buffer of a list, and stores how many bytes it has moved in all.
  function transfer(list: number, count: number, total: number, move: (buffer: Uint8Array, done: number) => number) {
    let done = 0;
    for (let entry = list; entry < list + 8 * count; entry += 8)
      done += move(bytesAt(view().getUint32(entry, true), view().getUint32(entry + 4, true)), done);
    store(total, done);
    return SUCCESS;
  }

  const imports = system(view, {
    args_sizes_get(count: number, bytes: number) {
      store(count, argv.length);
      store(
        bytes,
        argv.reduce((sum, word) => sum + word.length, 0),
      );
      return SUCCESS;
    },
    args_get(pointers: number, text: number) {
      let at = text;
      for (const [index, word] of argv.entries()) {
        store(pointers + 4 * index, at);
        bytesAt(at, word.length).set(word);
        at += word.length;
      }
      return SUCCESS;
    },
    fd_prestat_get(descriptor: number, facts: number) {
      if (descriptor !== FOLDER) return BAD_FILE;
      bytesAt(facts, 8).fill(0); // A folder, whose name is empty.
      return SUCCESS;
    },
    fd_prestat_dir_name: () => SUCCESS,
    fd_fdstat_get(_descriptor: number, facts: number) {
      bytesAt(facts, 24).fill(0);
      return SUCCESS;
    },
    path_filestat_get(_folder: number, _flags: number, _path: number, _length: number, facts: number) {
      if (!file) return NO_SUCH_FILE;
      bytesAt(facts, 64).fill(0)[16] = REGULAR_FILE;
      store(facts + 32, file.length);
      return SUCCESS;
    },
    path_open(...values: number[]) {
      store(values[8], FILE);
      return file ? SUCCESS : NO_SUCH_FILE;
    },
    fd_pread: (_descriptor: number, list: number, count: number, offset: bigint, total: number) =>
      transfer(list, count, total, (buffer, done) => {
        const part = file?.subarray(Number(offset) + done).subarray(0, buffer.length) ?? [];
        buffer.set(part);
        return part.length;
      }),
    fd_write: (descriptor: number, list: number, count: number, total: number) =>
      transfer(list, count, total, (buffer) => {
        written[descriptor].push(buffer.slice());
        return buffer.length;
      }),
    proc_exit(status: number) {
      throw new Exit(status);
    },
  });

  const { instance } = await WebAssembly.instantiateStreaming(fetch(`command-${target}.wasm`), imports);
  memory = instance.exports.memory as WebAssembly.Memory;
  let status = 0;
  try {
    (instance.exports._start as () => void)();
  } catch (thrown) {
    if (!(thrown instanceof Exit)) throw thrown;
    status = thrown.status;
  }
  return { status, output: await new Blob(written[STDOUT]).text(), errors: await new Blob(written[STDERR]).text() };
}

addEventListener("message", async ({ data }: MessageEvent<Invocation>) =>
  postMessage(await run(data).catch((error) => ({ status: -1, output: "", errors: String(error) }))),
);
