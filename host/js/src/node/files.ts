// Bounded reads of the user's files, and where our own go.

import { closeSync, createReadStream, fsyncSync, openSync } from "node:fs";
import { homedir } from "node:os";
import { isAbsolute, join } from "node:path";
import { fileURLToPath } from "node:url";
import { messageOf, PolicyError } from "../core/errors.js";
import type { Document } from "../core/wit.js";
import type { Path } from "../guard/options.js";

export function pathOf(path: Path): string {
  return typeof path === "string" ? path : fileURLToPath(path);
}

export async function readUpTo(path: Path, maxBytes: number, statedBytes = maxBytes): Promise<Buffer> {
  const bytes = Buffer.concat(await createReadStream(path, { end: maxBytes }).toArray());
  if (bytes.length > maxBytes) throw new Error(`it is larger than the limit of ${statedBytes} bytes`);
  return bytes;
}

/** Reads UTF-8, or UTF-16 with a byte order mark, as Windows saves it. */
export async function readDocument(source: Path | Document, maxBytes = 1 << 20): Promise<Document> {
  if (typeof source !== "string" && "text" in source) return source;
  const name = pathOf(source);
  try {
    // The guard holds the text to its limit as UTF-8, which may be half the size of the file.
    const bytes = await readUpTo(name, 2 * maxBytes + 3, maxBytes);
    return { name, text: decodeText(bytes) };
  } catch (error) {
    throw new PolicyError([{ message: `cannot read \`${name}\`: ${messageOf(error)}` }]);
  }
}

function decodeText(bytes: Buffer): string {
  const encoding = { fffe: "utf-16le", feff: "utf-16be" }[bytes.toString("hex", 0, 2)] ?? "utf-8";
  try {
    const text = new TextDecoder(encoding, { fatal: true }).decode(bytes);
    if (!text.includes("\0")) return text;
  } catch {
    // Bytes that do not decode get the same advice.
  }
  throw new Error("it is not text; save the file as UTF-8");
}

/** Makes a new entry of the folder survive a power cut. */
export function flushFolder(path: string): void {
  let folder: number | undefined;
  try {
    folder = openSync(path, "r");
    fsyncSync(folder);
  } catch {
    // Not every system can flush a folder.
  } finally {
    if (folder !== undefined) closeSync(folder);
  }
}

/** The same folders as the Rust host's. */
function userFolder(variable: string, onLinux: string, onMac: string): string {
  if (process.platform === "win32") return process.env.LOCALAPPDATA ?? join(homedir(), "AppData", "Local");
  if (process.platform === "darwin") return join(homedir(), "Library", onMac);
  const chosen = process.env[variable];
  return chosen && isAbsolute(chosen) ? chosen : join(homedir(), onLinux);
}

export function dataFolder(): string {
  return join(userFolder("XDG_DATA_HOME", ".local/share", "Application Support"), "onceguard");
}

export function cacheFolder(): string {
  return process.env.ONCEGUARD_CACHE || join(userFolder("XDG_CACHE_HOME", ".cache", "Caches"), "onceguard");
}
