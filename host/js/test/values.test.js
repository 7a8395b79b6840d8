import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { test } from "node:test";
import { OutcomeUnknownError, RefusedError } from "onceguard";
import { cutToFit, raised, returned } from "../dist/core/outcome.js";
import { sha256 } from "../dist/core/sha256.js";
import { failure, open, policies } from "./support/world.js";

const cycle = {};
cycle.self = cycle;
class Money {
  #cents = 1;
  get cents() {
    return this.#cents;
  }
}
const FORMLESS = [
  Number.NaN,
  Infinity,
  new Map([[1, 2]]),
  new Set(),
  new Money(),
  new Uint8Array(1),
  () => {},
  Symbol(),
  cycle,
];

test("a BigInt keeps every digit, in identity, arguments and replays", async (t) => {
  const guard = await open(t, policies.declared);
  const seen = [];
  const charge = guard.tool("charge", ({ amount }) => ({ amount: seen[seen.push(amount) - 1] }));
  const amounts = [2n ** 64n, 2n ** 64n + 1n, 5n, 1e20];
  for (const amount of amounts) await charge({ amount }, { id: "same" });
  assert.deepEqual(seen, amounts);
  assert.deepEqual(await charge({ amount: amounts[1] }, { id: "same" }), { amount: amounts[1] });
  assert.equal(seen.length, 4);
});

test("a tool gets the caller's Dates back, beside what the guard added", async (t) => {
  const guard = await open(t, policies.keyed);
  const args = JSON.parse('{"__proto__": {"admin": true}}');
  Object.assign(args, { dates: [new Date(0)], url: new URL("https://example.com/") });
  const { idempotency_key, ...rest } = await guard.tool("charge", (given) => given)(args);
  assert.deepEqual(rest, args);
  assert.match(idempotency_key, /^[\da-f-]{36}$/);
});

test("a resend has the first attempt's arguments, whoever changed them since", async (t) => {
  const guard = await open(t, policies.header);
  const sizes = [];
  const charge = guard.tool("charge", ({ rows }, { key }) => {
    if (sizes.push(rows.splice(0).length) === 1) throw new Error(`timed out under ${key}`);
  });
  await charge({ rows: [1, 2] });
  assert.deepEqual(sizes, [2, 2]);
});

test("a write whose arguments have no JSON form is refused with the cause, and a read is not", async (t) => {
  const guard = await open(t);
  const send = guard.tool("send", () => assert.fail("sent"));
  const get = guard.tool("get", ({ odd }) => [odd]);
  for (const odd of FORMLESS) {
    assert.match((await failure(send({ odd }), RefusedError)).message, /has no JSON form/);
    assert.equal((await get({ odd }))[0], odd);
  }
  assert.match((await failure(send({ odd: new Money() }))).message, /^`odd` is an instance of Money/);
  assert.deepEqual(await guard.list(), []);
});

test("a result with no JSON form, or too large, reaches the caller and is never replayed", async (t) => {
  const guard = await open(t, undefined, { maxResultBytes: 1000, maxMessageBytes: 4000 });
  for (const [index, odd] of [...FORMLESS, "é".repeat(5000)].entries()) {
    let runs = 0;
    const send = guard.tool("send", () => ({ odd, runs: ++runs }));
    assert.equal((await send({ index }, { id: "a" })).odd, odd);
    assert.deepEqual([await send({ index }, { id: "a" }), runs], [undefined, 1]);
  }
});

test("a read-back with no faithful JSON form proves no absence", async (t) => {
  const guard = await open(t, policies.provable);
  let sends = 0;
  guard.tool("list_charges", () => ({ data: [], more: new Set([1]) }));
  const charge = guard.tool("charge", () => Promise.reject(new Error(`timed out ${++sends}`)));
  await failure(charge({ customer: "c1", amount: 1 }), OutcomeUnknownError);
  assert.equal(sends, 1);
});

test("arguments past a limit are refused unsent", async (t) => {
  const send = (await open(t, undefined, { maxMessageBytes: 1000 })).tool("send", () => assert.fail("sent"));
  const nested = (depth) => JSON.parse(`${'{"a":'.repeat(depth)}1${"}".repeat(depth)}`);
  for (const args of [{ text: "x".repeat(2000) }, nested(140), nested(100_000), [1]]) {
    assert.equal((await failure(send(args), RefusedError)).code, "invalid");
  }
});

test("an error's type, code and status are found, in its causes too", () => {
  class ApiError extends Error {}
  const reset = Object.assign(new Error("read"), { code: "ECONNRESET" });
  for (const [error, value] of [
    [
      new TypeError("fetch failed", { cause: reset }),
      { type: "TypeError", message: "fetch failed: read", code: "ECONNRESET" },
    ],
    [
      Object.assign(new ApiError("no"), { response: { status: 502 } }),
      { type: "ApiError", message: "no", status: 502 },
    ],
    ["\ud800", { type: "string", message: "\ufffd" }],
    [undefined, { type: "undefined", message: "undefined" }],
  ]) {
    assert.deepEqual(JSON.parse(raised(error).outcome.value), value);
  }
});

test("an oversized outcome keeps what the guard judges by", () => {
  const long = "😀".repeat(1000);
  const cut = ({ outcome }) => JSON.parse(cutToFit(outcome, 80).value);
  assert.deepEqual(cut(returned({ a: long, isError: true })), {
    isError: true,
    content: [{ type: "text", text: '{"a":"😀' }],
  });
  assert.deepEqual(cut(raised(Object.assign(new Error(long), { status: 503 }))), {
    type: "Error",
    status: 503,
    message: "😀😀",
  });
  assert.equal(cutToFit(returned(long).outcome, 80).lossy, true);
});

test("the portable digest is SHA-256, at every length around a block's end", () => {
  const texts = Array.from({ length: 200 }, (_, length) => "abc".repeat(70).slice(0, length));
  for (const text of [...texts, "é😀\ud800".repeat(1000)]) {
    assert.equal(sha256(text), createHash("sha256").update(text).digest("hex"));
  }
});
