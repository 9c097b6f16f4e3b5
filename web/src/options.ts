// An argument of the wrong kind must not pass for an empty one: a stream without its options forgets its state.

/** Whether it is a plain object, as a Map, a Set and an array are not. */
export function isRecord(value: unknown): boolean {
  return typeof value === "object" && value !== null && !(Symbol.iterator in value);
}

export function entriesOf<Value>(name: string, record: Readonly<Record<string, Value>>): [string, Value][] {
  if (!isRecord(record)) throw new TypeError(`${name} is ${String(record)}; expected a plain object`);
  return Object.entries(record);
}

export function checkOptions(options: object, ...known: string[]): void {
  for (const [name] of entriesOf("the last argument", options as Record<string, unknown>))
    if (!known.includes(name)) throw new TypeError(`there is no option "${name}"; expected ${known.join(" or ")}`);
}

export function checkInteger(name: string, value: number, least: number): number {
  if (value !== (value | 0) || value < least)
    throw new RangeError(`${name} is ${value}; expected an integer from ${least}`);
  return value;
}
