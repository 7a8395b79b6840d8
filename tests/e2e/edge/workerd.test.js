// The installed package in a Durable Object. Effects are counted at a bank outside workerd.

import assert from "node:assert/strict";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { build } from "esbuild";
import { Bank, cli, ORDER, policies, REPOSITORY, until } from "../../../host/js/test/support/world.js";
import { inProject, PROJECT, run, serveBank, transpile } from "./support/project.js";
import { bundle, serve } from "./support/workerd.js";

const at = (name) => join(PROJECT, name);
writeFileSync(at("denies.toml"), policies.denies);
for (const name of ["acme", "other"]) cli("policy", "keygen", at(name));
cli("policy", "seal", at("denies.toml"), "-o", at("acme.wasm"), "--key", at("acme.key"));
await transpile("acme.wasm", "--trust", "acme.pub", "--out", "sealed");

inProject("worker/route.js");
const folder = await bundle(inProject("worker/shop.js"), {
  "scripted-agent": join(REPOSITORY, "host/js/test/support/agent.js"),
});
const service = await serveBank({});
let worker = await serve(folder, "Shop", service.address);
after(() => worker.kill());

async function restart(flags) {
  await worker.kill();
  worker = await serve(folder, "Shop", service.address, flags);
}

/** A new object in front of a new bank. Gives a function that calls the object's methods. */
async function shop({ text = policies.declared, ...options } = {}, ...faults) {
  service.bank = new Bank(...faults);
  const name = crypto.randomUUID();
  await worker.ask(name, "configure", { policy: { name: "test.toml", text }, ...options });
  return (method, ...args) => worker.ask(name, method, ...args);
}

test("the manual's example recovers a charge whose answer is lost", async (t) => {
  const [, example] = readFileSync(join(REPOSITORY, "docs/reference/edge.md"), "utf8").match(/```js\n(.*?)```/s);
  writeFileSync(at("example.js"), `${example}export { default } from "./route.js";`);
  writeFileSync(at("onceguard.toml"), policies.readBack);
  const itsOwn = await serve(await bundle(at("example.js")), "Conversation", service.address);
  t.after(itsOwn.kill);
  service.bank = new Bank("lose-answer");
  assert.deepEqual(
    [await itsOwn.ask("chat", "charge", ORDER), service.bank.requests],
    [{ id: "ch_1", amount: 500 }, 1],
  );
});

test("a charge whose answer is lost is not sent again, even after workerd is killed", async () => {
  const ask = await shop({}, "lose-answer");
  assert.match(await ask("call", "charge", ORDER), /^OutcomeUnknownError/);
  await restart();
  assert.match(await ask("call", "charge", ORDER), /^OutcomeUnknownError/);
  assert.deepEqual([service.bank.requests, await ask("standing")], [1, { states: ["unknown"], hasAlarm: false }]);
});

test("the alarm settles a write whose object died while it was out, and then stops", async () => {
  const text = policies.readBack.replace("[tool.read_back]", 'timeout = "2s"\n$&');
  const ask = await shop({ text, alarm: true }, "slow");
  const { bank } = service;
  const dying = ask("call", "charge", ORDER).catch(() => "died");
  await Promise.race([bank.arrived, dying]);
  await restart();
  bank.land();
  // Listing makes no read-back, so only the alarm can settle it.
  await until(async () => JSON.stringify(await ask("standing")) === '{"states":["applied"],"hasAlarm":false}');
  assert.deepEqual([await ask("call", "charge", ORDER), bank.requests], [{ id: "ch_1", amount: 500 }, 1]);
});

test("arguments and results that are larger than a row come back whole", async () => {
  const ask = await shop({ maxResultBytes: 4 << 20 });
  const args = { text: `a${"é😀".repeat(450_000)}` };
  await assert.rejects(ask("sql", "SELECT length(zeroblob(9000000))"), /too big/);
  for (const _ of ["first", "replay"]) assert.ok((await ask("call", "echo", args, { id: "a" })).text === args.text);
  const [{ most, parts }] = await ask("sql", "SELECT max(octet_length(value)) most, max(part) parts FROM onceguard_kv");
  assert.ok(most < 2e6 && parts > 0);
  assert.deepEqual((await ask("standing")).states, ["applied"]);
});

test("storage that is deleted, or of a newer format, takes no writes, and reads go on", async () => {
  for (const [spoil, reason] of [
    [["deleteAll"], /no such table/],
    [["sql", "UPDATE onceguard_format SET version = 2"], /has format 2/],
    [["sql", "UPDATE onceguard_format SET id = 'other'"], /was replaced/],
  ]) {
    const ask = await shop();
    await ask("call", "charge", ORDER);
    await ask(...spoil);
    assert.match(await ask("call", "charge", { amount: 2 }), new RegExp(`^GuardFailedError.*${reason.source}`));
    assert.deepEqual([(await ask("call", "list_charges", ORDER)).data.length, service.bank.requests], [1, 1]);
  }
});

test("what a Worker cannot do is refused with the way forward", async () => {
  for (const [options, reason] of [
    [{ policy: "onceguard.toml" }, /^PolicyError: a Worker has no files/],
    [{ ledger: "ledger.db" }, /^LedgerError: .*`ctx.storage`/],
    [{ isSealed: true, trust: "acme.pub" }, /^ComponentError: .*`--trust`/],
  ]) {
    assert.match(await (await shop(options))("call", "charge", ORDER), reason);
  }
});

test("a sealed rule binds, in a Worker and in a project that has no transpiler", async () => {
  const ask = await shop({ isSealed: true, policy: [] });
  assert.match(await ask("call", "charge", { customer: "eve" }), /^RefusedError.*`no-eve`/);
  assert.deepEqual([await ask("call", "charge", ORDER), service.bank.requests], [{ id: "ch_1" }, 1]);

  const program = `
    import { Guard } from "onceguard";
    import sealed from "./sealed/node.js";
    const guard = await Guard.open({ guard: sealed, ledger: ":memory:" });
    await guard.tool("charge", () => {})({ customer: "eve" }).catch((error) => console.log(error.notice));`;
  assert.match(await run(process.execPath, ["--input-type=module", "-e", program]), /`no-eve`/);
});

test("a component that is not trusted is not transpiled, and the installed command says what it needs", async () => {
  const changed = readFileSync(at("acme.wasm"));
  changed[1000] ^= 1;
  writeFileSync(at("changed.wasm"), changed);
  await assert.rejects(transpile("acme.wasm", "--trust", "other.pub", "--out", "no"), /not a trusted key/);
  await assert.rejects(transpile("changed.wasm", "--trust", "acme.pub", "--out", "no"), /so it was changed/);
  await assert.rejects(transpile("acme.wasm"), /usage: onceguard-transpile/);
  const installed = run(at("node_modules/.bin/onceguard-transpile"), ["acme.wasm", "--out", "no"]);
  await assert.rejects(installed, /run `npm install @bytecodealliance\/jco-transpile@/);
  assert.ok(!existsSync(at("no")));
});

test("the AI SDK's agent charges twice, and with the adapter once", async () => {
  for (const isGuarded of [false, true]) {
    const shown = await (await shop({}, "lose-answer"))("chargeTwice", ORDER, isGuarded);
    assert.deepEqual([service.bank.charges.length, /unknown/.test(shown[0])], [isGuarded ? 1 : 2, isGuarded]);
  }
});

test("the frameworks' adapters import nothing of Node themselves", async () => {
  const entryPoints = ["adapter", "langchain", "mastra", "mcp", "openai-agents"].map((name) =>
    at(`node_modules/onceguard/dist/${name}/index.js`),
  );
  const { peerDependencies } = JSON.parse(readFileSync(at("node_modules/onceguard/package.json"), "utf8"));
  const external = [...Object.keys(peerDependencies), "*.wasm"];
  await build({
    entryPoints,
    external,
    bundle: true,
    format: "esm",
    conditions: ["workerd"],
    outdir: "x",
    write: false,
  });
});

test("a gate makes a key's write once", async () => {
  const ask = await shop();
  assert.deepEqual([await ask("throughGate", ORDER), service.bank.requests], [["ch_1", "ch_1"], 1]);
});

test("a call after an `await` never lands in another's scope, and `nodejs_compat` lets scopes overlap", async () => {
  let ask = await shop();
  assert.deepEqual([await ask("converse", ["a"]), await ask("converse", ["b"])], [["a of a's"], ["b of b's"]]);
  assert.deepEqual(await ask("converse", ["c", "d"], true), ["c of c's", "d of d's"]);
  for (const refusal of await ask("converse", ["e", "f"])) assert.match(refusal, /^TypeError: .* 2 are open/);
  assert.match(await ask("call", "charge", ORDER), /^TypeError: .* none are open/);
  assert.deepEqual([(await ask("standing")).states.length, service.bank.requests], [4, 0]);

  // At this compatibility date, it is on unless it is turned off.
  await restart([]);
  ask = await shop();
  assert.deepEqual(await ask("converse", ["e", "f"]), ["e of e's", "f of f's"]);
});
