// Bindings on disk. The cache is only ever a short cut: whatever goes wrong with it, we say so and transpile.
//
// An entry is code that we run, so it is read only if nobody else could have written it, and the bytes that were
// checked are the bytes that run. It is a SHA-256 of its name and body, a newline, and the bindings as JSON.

import { createHash, randomUUID } from "node:crypto";
import type { Stats } from "node:fs";
import { mkdir, open, readdir, rename, rm, stat, writeFile } from "node:fs/promises";
import { basename, join } from "node:path";
import { type Bindings, RECIPE, transpile } from "./transpile.js";

const PREFIX = "bindings-v1-";
const MAX_ENTRIES = 32;

export async function cachedBindings(
  component: Buffer,
  folder: string | false,
  warn: (problem: Error) => void,
): Promise<Bindings> {
  const complain = ({ message }: Error) => {
    const remedy = "mend that, or give `cache` a folder that only this user can write to";
    warn(
      new Error(
        `each start transpiles the guard again, since the cache \`${folder}\` cannot be used: ${message}; ${remedy}`,
      ),
    );
  };
  if (folder === false || !(await checkFolder(folder).then(() => true, complain))) return transpile(component);
  const path = join(folder, PREFIX + sha256(RECIPE, component));
  const cached = await load(path).catch(() => undefined);
  if (cached) return cached;
  const bindings = await transpile(component);
  // Pruning fails harmlessly if another process prunes too.
  await store(path, bindings).then(() => prune(folder).catch(() => {}), complain);
  return bindings;
}

export function sha256(...parts: (string | Buffer)[]): string {
  return parts.reduce((hash, part) => hash.update(part), createHash("sha256")).digest("hex");
}

function isOurs({ uid, mode }: Stats): boolean {
  return !process.geteuid || (uid === process.geteuid() && (mode & 0o022) === 0);
}

async function checkFolder(folder: string): Promise<void> {
  await mkdir(folder, { recursive: true, mode: 0o700 });
  if (!isOurs(await stat(folder))) throw new Error("another user owns it, or may write to it");
}

async function load(path: string): Promise<Bindings | undefined> {
  const file = await open(path);
  try {
    if (!isOurs(await file.stat())) return undefined;
    const [checksum, body = ""] = (await file.readFile("utf8")).split("\n");
    return checksum === sha256(basename(path), body) ? JSON.parse(body) : undefined;
  } finally {
    await file.close();
  }
}

async function store(path: string, bindings: Bindings): Promise<void> {
  const body = JSON.stringify(bindings);
  const draft = `${path}.${randomUUID()}`;
  await writeFile(draft, `${sha256(basename(path), body)}\n${body}`, { mode: 0o600, flag: "wx" });
  await rename(draft, path);
}

async function prune(folder: string): Promise<void> {
  const paths = (await readdir(folder)).filter((name) => name.startsWith(PREFIX)).map((name) => join(folder, name));
  const entries = await Promise.all(paths.map(async (path) => ({ path, at: (await stat(path)).mtimeMs })));
  for (const { path } of entries.sort((a, b) => b.at - a.at).slice(MAX_ENTRIES)) await rm(path);
}
