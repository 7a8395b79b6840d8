import assert from "node:assert/strict";
import { chmodSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { gunzipSync } from "node:zlib";
import { parse } from "@bytecodealliance/jco-transpile/wasm-tools";
import { ComponentError, GuardFailedError } from "onceguard";
import builtIn from "../dist/built-in/node.js";
import { sections } from "../dist/node/wasm/binary.js";
import { sha256 } from "../dist/node/wasm/cache.js";
import { failure, folder, open, REPOSITORY } from "./support/world.js";

// The first letter of the tool's name chooses how this guest misbehaves.
const SCRIPTED = readFileSync(join(REPOSITORY, "host/rust/tests/host/support/scripted_guest.wat"), "utf8");

const load = async (t, wat, options) => open(t, undefined, { guard: await parse(wat), cache: false, ...options });

test("the package holds the Rust host's component", () => {
  const component = readFileSync(join(REPOSITORY, "host/rust/guard.wasm"));
  const forNode = gunzipSync(Buffer.from(Object.values(builtIn.modules)[0], "base64"));
  assert.ok(forNode.equals(readFileSync(join(REPOSITORY, "host/js/dist/built-in/core0.wasm"))));
  // Its memory section differs, which has been given a maximum.
  const parts = [...sections(forNode)].filter(({ id }) => id !== 5);
  assert.ok(forNode.length > 0.9 * component.length && parts.every(({ body }) => component.includes(body)));
});

test("G6: a broken guest sends nothing, and the next call gets a fresh instance", async (t) => {
  // The guest answers `wait` with the number of calls that its instance has seen.
  const ages = [];
  const clock = { now: () => 0, sleep: async (ms) => ages.push(ms) };
  const guard = await load(t, SCRIPTED, { clock, hookTimeoutMs: 1500 });
  const call = (cue) => failure(guard.tool(cue, () => assert.fail("sent"))({}), GuardFailedError);
  for (const [cue, cause] of [
    ["trap", /unreachable/],
    ["loop", /ran for more than 1500 ms/],
    ["hammer", /ran for more than 1500 ms/],
    ["overflow", /stack/],
    ["nul", /holds NUL/],
    ["grow", /only `before-call`/],
  ]) {
    const error = await call(cue);
    assert.deepEqual([error.code, error.notice], ["guard-error", "the guard is broken"]);
    assert.match(error.cause.message, cause);
    ages.length = 0;
    await call("count");
    await call("count");
    assert.deepEqual(ages, [1, 2], cue);
  }
});

test("a guest's memory stops at a gibibyte", async (t) => {
  const eatsAll = SCRIPTED.replace(
    "(loop (drop (memory.grow (i32.const 256))) (br 0))",
    "(if (i32.lt_s (memory.grow (i32.const 16384)) (i32.const 0)) (then unreachable))",
  );
  const error = await failure((await load(t, eatsAll)).tool("eat", () => assert.fail("sent"))({}), GuardFailedError);
  assert.match(error.cause.message, /unreachable/);
  assert.match(
    (await failure(load(t, SCRIPTED.replace('"memory") 2', '"memory") 20000')), ComponentError)).message,
    /more than 1073741824 bytes/,
  );
});

test("a guest that loops as it starts is stopped", async (t) => {
  const wat = SCRIPTED.replace("(func $recurse", "(func $spin (loop (br 0))) (start $spin) (func $recurse");
  assert.match((await failure(load(t, wat, { hookTimeoutMs: 200 }), ComponentError)).message, /ran for more than/);
});

test("what is not a guard is refused with the reason", async (t) => {
  const wasi = '(import "wasi:random/random@0.2.0" (instance (export "get-random-u64" (func (result u64)))))';
  const whole = await parse(SCRIPTED);
  for (const [guard, reason] of [
    [
      await parse(SCRIPTED.replace(";; MORE IMPORTS", wasi)),
      /imports `wasi:random\/random@0.2.0`, and a guard may import nothing but the ledger/,
    ],
    [await parse(SCRIPTED.replace(";; MORE IMPORTS", '(import "now" (func))')), /imports `now`/],
    [await parse(SCRIPTED.replaceAll("@0.1.0", "@0.2.0")), /not a guard of this version/],
    [await parse("(component)"), /not a guard of this version/],
    [await parse("(module)"), /core WebAssembly module/],
    [Buffer.from("version = 1"), /not WebAssembly/],
    [whole.subarray(0, 300), /not valid/],
    [join(folder(t), "missing.wasm"), /`.*missing\.wasm`: ENOENT/],
  ]) {
    assert.match((await failure(open(t, undefined, { guard, cache: false }), ComponentError)).message, reason);
  }
});

test("cached bindings are used only if they are intact and nobody else could have written them", async (t) => {
  const cache = join(folder(t), "cache");
  await load(t, SCRIPTED, { cache });
  const [name] = readdirSync(cache);
  const entry = join(cache, name);
  assert.deepEqual(
    [cache, entry].map((path) => statSync(path).mode & 0o777),
    [0o700, 0o600],
  );

  const body = JSON.stringify({ source: 'throw new Error("from the cache")', modules: {} });
  const plant = (checksum = sha256(name, body)) => writeFileSync(entry, `${checksum}\n${body}`);
  plant();
  await assert.rejects(load(t, SCRIPTED, { cache }), /from the cache/);
  for (const spoil of [() => plant("0"), () => chmodSync(entry, 0o666), () => chmodSync(cache, 0o777)]) {
    plant();
    spoil();
    await load(t, SCRIPTED, { cache });
  }
  for (const [unusable, reason] of [
    [cache, /may write to it/],
    [entry, /EEXIST/],
  ]) {
    assert.match((await load(t, SCRIPTED, { cache: unusable })).warnings.join(), reason);
  }
});
