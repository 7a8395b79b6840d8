// The little of WebAssembly's binary format that is needed before anything is compiled.

const HEADER_BYTES = 8;
const CORE_MEMORY_SECTION = 5;
const COMPONENT_IMPORT_SECTION = 10;
const INSTANCE = 5;
const HAS_MAXIMUM = 1;
const PAGE_BYTES = 1 << 16;

export class Reader {
  readonly #bytes: Buffer;
  at: number;

  constructor(bytes: Buffer, at = 0) {
    this.#bytes = bytes;
    this.at = at;
  }

  take(length: number): Buffer {
    if (this.at + length > this.#bytes.length) throw new Error("it is not valid: it ends too soon");
    this.at += length;
    return this.#bytes.subarray(this.at - length, this.at);
  }

  /** An unsigned LEB128 of 32 bits. */
  number(): number {
    let value = 0;
    for (let shift = 0; shift < 35; shift += 7) {
      const byte = this.take(1).readUint8();
      value += (byte & 0x7f) * 2 ** shift;
      if (byte < 0x80) return value;
    }
    throw new Error("it is not valid: a number is too long");
  }

  name(): string {
    return this.take(this.number()).toString();
  }
}

function leb128(value: number): number[] {
  return value < 0x80 ? [value] : [(value & 0x7f) | 0x80, ...leb128(value >>> 7)];
}

export function* sections(bytes: Buffer): Generator<{ id: number; body: Buffer; start: number; end: number }> {
  for (const reader = new Reader(bytes, HEADER_BYTES); reader.at < bytes.length; ) {
    const start = reader.at;
    const id = reader.take(1).readUint8();
    yield { id, body: reader.take(reader.number()), start, end: reader.at };
  }
}

export function checkIsComponent(bytes: Buffer): void {
  if (bytes.length < HEADER_BYTES || bytes.toString("latin1", 0, 4) !== "\0asm")
    throw new Error("it is not WebAssembly");
  if (bytes.readUint16LE(6) !== 1) throw new Error("it is a core WebAssembly module, not a component");
}

/** jco lists only the imports that are called. The `types` interface has no functions, so it grants nothing. */
export function checkImports(component: Buffer): void {
  for (const { id, body } of sections(component)) {
    if (id !== COMPONENT_IMPORT_SECTION) continue;
    const reader = new Reader(body);
    for (let left = reader.number(); left > 0; left--) {
      reader.take(1);
      const name = reader.name();
      if (!/^onceguard:guard\/(ledger|types)@/.test(name) || reader.number() !== INSTANCE) {
        const shown = JSON.stringify(name).slice(1, -1);
        throw new Error(`it imports \`${shown}\`, and a guard may import nothing but the ledger`);
      }
      if (!/@0\.1\.\d+$/.test(name)) throw new Error("it is not a guard of this version");
      reader.number();
    }
  }
}

/** Gives each memory of a core module a maximum. JavaScript has no other way to bound one that a module defines. */
export function capMemories(module: Buffer, maxBytes: number): Buffer {
  const section = [...sections(module)].find(({ id }) => id === CORE_MEMORY_SECTION);
  if (!section) return module;
  const maxPages = Math.floor(maxBytes / PAGE_BYTES);
  const reader = new Reader(section.body);
  const count = reader.number();
  const body = leb128(count);
  for (let left = count; left > 0; left--) {
    const flags = reader.number();
    if (flags > HAS_MAXIMUM) throw new Error("it has a shared or 64-bit memory");
    const least = reader.number();
    const most = flags === HAS_MAXIMUM ? reader.number() : maxPages;
    if (least > maxPages) throw new Error(`it needs more than ${maxBytes} bytes of memory`);
    body.push(HAS_MAXIMUM, ...leb128(least), ...leb128(Math.min(most, maxPages)));
  }
  const capped = Buffer.from([CORE_MEMORY_SECTION, ...leb128(body.length), ...body]);
  return Buffer.concat([module.subarray(0, section.start), capped, module.subarray(section.end)]);
}
