import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";
import {
  ApprovalNeededError,
  CallFailedError,
  currentRequest,
  HeldError,
  NotSentError,
  OutcomeUnknownError,
  RefusedError,
} from "onceguard";
import { z } from "zod";
import { Bank, failure, fastClock, ORDER, open, policies, register, states, until } from "./support/world.js";

test("a first result is the tool's own object, and a plain error its own error", async (t) => {
  const guard = await open(t);
  const [result, error] = [new Map(), new RangeError("no such customer")];
  assert.equal(await guard.tool("create", () => result)({}), result);
  assert.equal(await failure(guard.tool("update", () => Promise.reject(error))({})), error);
  assert.deepEqual(guard.warnings, []);
});

test("a read leaves no trace, and has no key even inside a write", async (t) => {
  const guard = await open(t);
  const read = guard.tool("get_key", () => currentRequest().key);
  assert.equal(await read(), undefined);
  assert.deepEqual(await guard.list(), []);
  const [outer, inner] = await guard.tool("send", async () => [currentRequest().key, await read()])({});
  assert.deepEqual([outer, inner], [(await guard.list())[0].key, undefined]);
});

test("a retry of an unknown write is held until a person settles it", async (t) => {
  const [guard, bank] = [await open(t, policies.declared), new Bank("lose-request")];
  const charge = register(guard, bank);
  const first = await failure(charge(ORDER), OutcomeUnknownError);
  assert.equal(first.message, `the request timed out\n\n${first.notice}`);
  assert.equal(first.cause.message, "the request timed out");
  assert.equal((await failure(charge(ORDER), OutcomeUnknownError)).code, "needs-person");
  assert.equal(bank.requests, 1);
  assert.match((await guard.certify()).notice, new RegExp(first.details.write));

  await guard.resolve(first.details.write, "not-applied", { by: "ana" });
  assert.deepEqual(await charge(ORDER), { id: "ch_1" });
  assert.equal((await guard.certify()).notice, null);
});

test("a returned failure is still returned, and its retry is held", async (t) => {
  for (const policy of [undefined, policies.declared]) {
    const [guard, returned, charges] = [await open(t, policy), { ok: false, error: "timed out" }, []];
    const charge = guard.tool("charge", (args) => charges.push(args) && returned);
    assert.equal(await charge(ORDER), returned);
    await failure(charge(ORDER), OutcomeUnknownError);
    assert.deepEqual([guard.warnings.length, charges.length], [1, 1]);
  }
});

test("repeat auto holds only the repeat of a write that adds", async (t) => {
  const [guard, sent] = [await open(t, undefined, { repeat: "auto" }), []];
  const [charge, click] = ["charge", "click"].map((name) => guard.tool(name, () => sent.push(name)));
  await charge(ORDER);
  await failure(charge(ORDER), HeldError);
  await click({});
  await click({});
  assert.deepEqual(sent, ["charge", "click", "click"]);
});

test("a lost answer is read back", async (t) => {
  const [guard, bank] = [await open(t, policies.readBack), new Bank("lose-answer")];
  const codes = [];
  const result = await register(guard, bank)(ORDER, { onNotice: (_, { code }) => codes.push(code) });
  assert.deepEqual([result, codes, bank.requests], [{ id: "ch_1", amount: 500 }, ["recovered"], 1]);
});

test("a retry that hears the outcome closes the write", async (t) => {
  const [guard, bank] = [await open(t, policies.readBack), new Bank("lose-answer")];
  await failure(guard.tool("charge", (args) => bank.charge(args))(ORDER), OutcomeUnknownError);
  await register(guard, bank)(ORDER);
  assert.deepEqual([await guard.list({ open: true }), bank.requests], [[], 1]);
});

test("a lost request is sent again once its absence is proven, on the given clock", async (t) => {
  const clock = fastClock();
  const [guard, bank, began] = [await open(t, policies.provable, { clock }), new Bank("lose-request"), clock.now()];
  assert.deepEqual(await register(guard, bank)(ORDER), { id: "ch_1" });
  assert.deepEqual([bank.requests, bank.charges.length], [2, 1]);
  assert.ok(clock.now() - began >= 2000);
  assert.match(guard.warnings.join(), /was applied/, "a notice that nobody asked for is not dropped");
});

test("a step of the system's clock is no proof of absence, and a read can still find the write", async (t) => {
  const policy = policies.provable.replace('"1s"', '"40s"').replace('"1m"', '"10ms"');
  const [guard, bank] = [await open(t, policy, { clock: undefined }), new Bank("lose-request")];
  const charge = register(guard, bank);
  await failure(charge(ORDER), OutcomeUnknownError);
  const { now } = Date;
  t.mock.method(Date, "now", () => now() + 60_000);
  await failure(charge(ORDER), OutcomeUnknownError);
  await bank.charge(ORDER);
  await charge(ORDER);
  assert.equal(bank.charges.length, 1);
});

test("a key in an argument allows a resend only if the schema lists it", async (t) => {
  const zod = z.object({ customer: z.string(), amount: z.number(), idempotency_key: z.string().optional() });
  for (const [inputSchema, requests] of [
    [zod, 2],
    [z.toJSONSchema(zod), 2],
    [undefined, 1],
  ]) {
    const [guard, bank] = [await open(t, policies.keyed), new Bank("lose-answer")];
    await register(guard, bank, { inputSchema })(ORDER).catch(() => {});
    assert.deepEqual([bank.requests, bank.charges.length], [requests, 1]);
  }
});

test("a broken connection under `fetch` is resent with the same header", async (t) => {
  const keys = [];
  const server = createServer((request, response) => {
    if (keys.push(request.headers["idempotency-key"]) === 1) request.socket.destroy();
    else response.setHeader("connection", "close").end('{"id":"ch_1"}');
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close());
  const guard = await open(t, policies.header);
  const charge = guard.tool("charge", async (_, { headers }) => {
    return (await fetch(`http://127.0.0.1:${server.address().port}`, { method: "POST", headers })).json();
  });
  assert.deepEqual(await charge(ORDER), { id: "ch_1" });
  await charge({ ...ORDER, amount: 1 }, { headers: { "idempotency-key": "mine" } });
  const { key } = (await guard.list()).find((write) => write.attempts === 2);
  assert.deepEqual(keys, [key, key, "mine"]);
});

test("a timed-out tool that finishes late settles its write", async (t) => {
  const [guard, bank] = [await open(t, policies.timed), new Bank("slow")];
  const charge = register(guard, bank);
  await failure(charge(ORDER), OutcomeUnknownError);
  bank.land();
  await until(async () => (await states(guard))[0] === "applied");
  assert.deepEqual([(await guard.show((await guard.list())[0].id)).result, bank.requests], [{ id: "ch_1" }, 1]);
});

test("a cancelled call is finished at once, and its late result is kept for the retry", async (t) => {
  const [guard, bank, stop] = [await open(t), new Bank("slow"), new AbortController()];
  const charge = register(guard, bank);
  const call = charge(ORDER, { signal: stop.signal });
  await bank.arrived;
  stop.abort();
  assert.equal(await failure(call), stop.signal.reason);
  await failure(charge({ ...ORDER, note: "other words" }), HeldError);
  bank.land();
  await until(async () => (await states(guard))[0] === "applied");
  assert.deepEqual([await charge(ORDER), bank.requests], [{ id: "ch_1" }, 1]);
});

test("a call that is cancelled before it is sent is not sent, and its retry is", async (t) => {
  const [guard, bank, stop] = [await open(t, policies.declared), new Bank(), new AbortController()];
  const charge = register(guard, bank);
  await failure(charge(ORDER, { signal: AbortSignal.abort() }));
  assert.deepEqual(await states(guard), []);
  const call = charge(ORDER, { signal: stop.signal });
  stop.abort();
  await failure(call);
  assert.deepEqual([await states(guard), bank.requests], [["not-applied"], 0]);
  assert.deepEqual(await charge(ORDER), { id: "ch_1" });
});

test("nothing is resent for a caller that leaves during a wait", async (t) => {
  const stop = new AbortController();
  const clock = { now: Date.now, sleep: () => new Promise(() => stop.abort()) };
  const [guard, bank] = [await open(t, policies.provable, { clock }), new Bank("lose-request")];
  assert.equal(await failure(register(guard, bank)(ORDER, { signal: stop.signal })), stop.signal.reason);
  assert.equal(bank.requests, 1);
});

test("a request is not sent past its send-by", async (t) => {
  let now = Date.now();
  const clock = { ...fastClock(), now: () => (now += 6000) };
  const [guard, bank] = [await open(t, policies.declared, { clock }), new Bank()];
  assert.equal((await failure(register(guard, bank)(ORDER), CallFailedError)).effect, "not-applied");
  assert.equal(bank.requests, 0);
});

test("a tool may say that its request never left", async (t) => {
  const guard = await open(t, policies.declared);
  let tries = 0;
  const charge = guard.tool("charge", () => (tries++ ? "sent" : Promise.reject(new NotSentError("no connection"))));
  await failure(charge(ORDER));
  assert.deepEqual([await states(guard), await charge(ORDER)], [["not-applied"], "sent"]);
});

test("an id makes a replay, and a repeat waits for the agent's confirmation", async (t) => {
  const [guard, bank] = [await open(t, policies.declared), new Bank()];
  const charge = register(guard, bank);
  assert.deepEqual(await charge(ORDER, { id: "a" }), await charge(ORDER, { id: "a" }));
  const { details } = await failure(charge(ORDER, { id: "b" }), HeldError);
  assert.equal(bank.requests, 1);
  await guard.call(guard.definitions[0].name, { action: "confirm", id: details.hold });
  assert.deepEqual(await guard.call("charge", ORDER), { id: "ch_2" });
});

test("two equal calls at once make one write, and the second is told", async (t) => {
  const [guard, bank] = [await open(t), new Bank()];
  const charge = register(guard, bank);
  assert.deepEqual(await Promise.all([charge(ORDER), charge(ORDER)]), [{ id: "ch_1" }, { id: "ch_1" }]);
  assert.match(guard.warnings.join(), /not itself sent/);
  assert.equal(bank.requests, 1);
});

test("a tool that retries by calling its guarded self is not sent again", async (t) => {
  const [guard, bank] = [await open(t), new Bank("lose-answer")];
  const charge = guard.tool("charge", (args) => bank.charge(args).catch(() => charge(args)));
  await failure(charge(ORDER), OutcomeUnknownError);
  assert.equal(bank.requests, 1);
});

test("scopes follow their own async work, and keep writes apart", async (t) => {
  const [guard, bank] = [await open(t, policies.declared), new Bank()];
  const charge = register(guard, bank);
  const later = () => new Promise(setImmediate).then(() => charge(ORDER));
  await Promise.all([guard.scope("a", later), guard.scope("b", later), later()]);
  assert.deepEqual((await guard.list()).map((write) => write.scope).sort(), ["a", "b", "default"]);
  assert.equal(bank.charges.length, 3);
  const expired = await failure(guard.scope("c", later, { deadline: 1 }), RefusedError);
  assert.equal(expired.code, "expired");
});

test("a rule denies, or asks whoever can answer", async (t) => {
  const bank = new Bank();
  await failure(register(await open(t, policies.denies), bank)({ ...ORDER, customer: "eve" }), RefusedError);
  const large = { ...ORDER, amount: 5000 };
  for (const [answer, kind] of [
    [undefined, ApprovalNeededError],
    [false, RefusedError],
  ]) {
    await failure(register(await open(t, policies.asks, { ask: () => answer }), bank)(large), kind);
  }
  assert.equal(bank.requests, 0);
  const guard = await open(t, policies.asks, { ask: async (question) => question.includes("5000") });
  assert.deepEqual(await register(guard, bank)(large), { id: "ch_1" });
});

test("in shadow every call goes as it came", async (t) => {
  const [guard, bank] = [await open(t, policies.timed, { shadow: true }), new Bank("lose-answer")];
  const charge = register(guard, bank);
  assert.equal((await failure(charge(ORDER))).message, "the request timed out");
  await charge(ORDER);
  await charge({ ...ORDER, extra: new Map() });
  assert.equal(bank.charges.length, 3);
});

test("an error that shows a retry inside the tool is reported once", async (t) => {
  const guard = await open(t);
  const send = guard.tool("send", () => Promise.reject(Object.assign(new Error("no"), { $metadata: { attempts: 3 } })));
  await Promise.allSettled([1, 2].map((to) => send({ to }, { onNotice: () => {} })));
  assert.equal(guard.warnings.length, 1);
  assert.match(guard.warnings[0], /the tool `send` retries below the guard/);
});
