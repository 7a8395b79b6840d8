// Every name that a program can import or reach, types included. docs/stability.md says what the list promises.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { Guard } from "onceguard";
import { REPOSITORY } from "./support/world.js";

const PACKAGE = join(REPOSITORY, "host/js");
const PINNED = join(REPOSITORY, "tests/contract/public-names/javascript.txt");
const read = (...path) => readFileSync(join(PACKAGE, ...path), "utf8").replace(/\/\*\*.*?\*\//gs, "");

/** The names that a file of declarations exports. */
function exportsOf(file) {
  const text = read(file);
  assert.doesNotMatch(text, /^export (type )?\*/m);
  const listed = [...text.matchAll(/^export (?:type )?\{(.*?)\}/gms)].flatMap(([, list]) => list.split(","));
  const declared = [...text.matchAll(/^export (?:declare )?\w+ (\w+)/gm)].map(([, name]) => name);
  return [...listed.map((each) => each.trim().split(" ").at(-1)), ...declared].filter(Boolean);
}

/** The members of a class or an interface, from the file that an entry point takes it from. */
function membersOf(entry, name) {
  const from = read(entry).match(new RegExp(`\\b${name}\\b[^{}]*\\} from "\\./(.*?)\\.js"`))?.[1];
  const text = from ? read(entry, "..", `${from}.d.ts`) : read(entry);
  const [, heritage, body = ""] = text.match(new RegExp(`(?:class|interface) ${name}\\b(.*?)\\{(.*?)^\\}`, "ms")) ?? [];
  const members = [...body.matchAll(/^ {4}(?:(?:static|readonly|get) )*(\w+\??|\[Symbol\.\w+\])[:(<]/gm)];
  const base = heritage?.match(/extends (\w+)/)?.[1];
  return [base ? `${name} < ${base}` : name, ...members.map(([, member]) => `${name}.${member}`)];
}

test("the names are those that are pinned", async () => {
  const found = [];
  for (const [path, file] of Object.entries(JSON.parse(read("package.json")).exports)) {
    if (path.startsWith("./internal/") || !file.endsWith(".js")) continue;
    const [entry, types] = [join("onceguard", path), file.replace(/js$/, "d.ts")];
    const names = exportsOf(types);
    for (const value of Object.keys(await import(entry))) assert.ok(names.includes(value), `${value} has no type`);
    found.push(...names.flatMap((name) => membersOf(types, name)).map((line) => `${entry} ${line}`));
  }
  const text = `${found.sort().join("\n")}\n`;
  if (process.env.REWRITE === "1") writeFileSync(PINNED, text);
  assert.equal(text, readFileSync(PINNED, "utf8"));
});

test("a guard shows nothing of its insides", async () => {
  const guard = await Guard.open({ ledger: ":memory:" });
  await guard.close();
  assert.deepEqual(Reflect.ownKeys(guard), []);
});
