// Between JavaScript values and JSON text, without the silent losses of `JSON.stringify` and `JSON.parse`.

const { rawJSON, isRawJSON } = JSON as unknown as { rawJSON(text: string): unknown; isRawJSON(it: unknown): boolean };

export interface Encoded {
  text: string;
  /** The first thing that the text does not hold faithfully, if there is one. */
  loss?: string;
}

export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** By depth, not by `Object.prototype`, which differs between realms, such as those of a test runner. */
function isPlain(value: unknown): boolean {
  return isObject(value) && Object.getPrototypeOf(Object.getPrototypeOf(value) ?? value) === null;
}

/** What a value is, if JSON has no form for it. An instance of a class may keep state that its members do not show. */
function formless(value: unknown): string | undefined {
  if (typeof value === "number") return Number.isFinite(value) ? undefined : String(value);
  if (typeof value === "function" || typeof value === "symbol") return `a ${typeof value}`;
  if (!isObject(value) || isPlain(value) || isRawJSON(value)) return undefined;
  return `an instance of ${value.constructor?.name || "a class"}`;
}

/** A BigInt keeps every digit, and `toJSON` is honoured. Never throws. */
export function encode(value: unknown): Encoded {
  let loss: string | undefined;
  const replace = (name: string, member: unknown) => {
    if (typeof member === "bigint") return rawJSON(member.toString());
    const what = formless(member);
    if (what) loss ??= `${name ? `\`${name}\`` : "the value"} is ${what}, which has no JSON form`;
    return ArrayBuffer.isView(member) ? null : member;
  };
  try {
    const text = JSON.stringify(value, replace) ?? "null";
    return { text, loss };
  } catch (error) {
    return { text: "null", loss: `the value has no JSON form (${String(error).split("\n", 1)[0]})` };
  }
}

/** An integer that a number would round becomes what `big` makes of its digits: by default a BigInt. */
export function decode(text: string, big: (digits: string) => unknown = BigInt): unknown {
  if (!/\d{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_name: string, value: unknown, context?: { source?: string }) => {
    const digits = typeof value === "number" && !Number.isSafeInteger(value) && context?.source;
    return digits && /^-?\d+$/.test(digits) && String(value) !== digits ? big(digits) : value;
  });
}

/** For a value that someone else will pass to `JSON.stringify`, which throws on a BigInt. */
export function decodeForWire(text: string): unknown {
  return decode(text, rawJSON);
}

/** Puts the caller's own BigInts, Dates and the like back into decoded arguments, wherever they are unchanged. */
export function restore(decoded: unknown, original: unknown): unknown {
  if (Array.isArray(decoded) && Array.isArray(original)) {
    return decoded.map((element, index) => restore(element, original[index]));
  }
  if (isObject(decoded) && isObject(original) && isPlain(original) && !original.toJSON) {
    const own = (name: string) => (Object.hasOwn(original, name) ? original[name] : undefined);
    return Object.fromEntries(Object.entries(decoded).map(([name, member]) => [name, restore(member, own(name))]));
  }
  const isSpecial = typeof original === "bigint" || isObject(original);
  return isSpecial && encode(original).text === encode(decoded).text ? original : decoded;
}
