interface NodeProcess {
  getBuiltinModule?(name: "node:fs/promises"): { readFile(path: string | URL): Promise<Uint8Array> };
}

/** In Node, a string is a path unless it starts as a web address does. */
export async function readBytes(source: string | URL): Promise<Uint8Array> {
  const files = (globalThis as { process?: NodeProcess }).process?.getBuiltinModule?.("node:fs/promises");
  if (files && !/^(https?|blob|data):/.test(String(source)))
    return files.readFile(String(source).startsWith("file:") ? new URL(source) : source);
  const response = await fetch(source);
  if (!response.ok) throw new Error(`cannot read "${source}": ${response.status} ${response.statusText}`);
  return new Uint8Array(await response.arrayBuffer());
}
