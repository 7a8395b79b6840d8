// Reading back with no agent asking, and awaiting a settlement. Effects and reads are counted at the service.

import assert from "node:assert/strict";
import { AsyncLocalStorage } from "node:async_hooks";
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { test } from "node:test";
import { CommandError, LedgerError, NotSettledError, OutcomeUnknownError } from "onceguard";
import { guardTools } from "onceguard/ai";
import { guardClient } from "onceguard/mcp";
import { bankTools, run } from "./support/agent.js";
import { clients } from "./support/mcp.js";
import {
  failure,
  folder,
  open,
  openWithStory,
  REPOSITORY,
  register,
  states,
  steppedClock,
  until,
  whileDown,
} from "./support/world.js";

const policy = (more = "") => `version = 1
[[tool]]
name = "charge"
effect = "write"
max_wait = "0s"
marker = { arg = "note" }
${more}
[tool.read_back]
tool = "list_charges"
args = "{'customer': args.customer}"
matches = "result.json.data.filter(c, c.id.contains(marker))"
complete = "true"
returns = "match"`;
const READS = policy();
const order = (customer = "c1") => ({ customer, amount: 500, note: "" });
const account = new AsyncLocalStorage();

/** The first charge of each customer is held up on its way, until `land`. */
class SlowBank {
  charges = [];
  held = [];
  reads = [];
  #known = new Set();

  charge = ({ customer, note }) => {
    const made = { id: note, customer, account: account.getStore() };
    (this.#known.has(customer) ? this.charges : this.held).push(made);
    if (this.#known.has(customer)) return { id: made.id };
    this.#known.add(customer);
    throw new Error("the request timed out");
  };

  list = ({ customer }) => {
    this.reads.push([account.getStore(), customer]);
    return { data: this.charges.filter((it) => it.customer === customer && it.account === account.getStore()) };
  };

  refund = () => assert.fail("nothing is undone");
  land = () => this.charges.push(...this.held.splice(0));
}

/** Its guards share a clock and a ledger. */
function world(t, { text = READS, ledger = join(folder(t), "ledger.db") } = {}) {
  const [clock, bank] = [steppedClock(), new SlowBank()];
  const guard = () => open(t, text, { clock, ledger });
  const passUntil = (isTrue) => until(async () => (await isTrue()) || void (await clock.pass(1000)));
  const allApplied = (of) => passUntil(async () => (await states(of)).every((state) => state === "applied"));
  return { clock, bank, ledger, guard, passUntil, allApplied };
}

async function lose(charge, customer) {
  return (await failure(charge(order(customer)), OutcomeUnknownError)).details.write;
}

/** Each gives a function that charges, and what to read through. */
const ways = {
  functions: (_, guard, bank) => ({ charge: register(guard, bank) }),
  "the AI SDK's tools"(_, guard, bank) {
    const through = guardTools(guard, bankTools(bank));
    return { through, charge: (args) => run(through, [["charge", args]]) };
  },
  ...Object.fromEntries(
    Object.entries(clients).map(([version, { connect }]) => [
      `an MCP client of ${version}`,
      async (t, guard, bank) => {
        const through = guardClient(guard, await connect(t, bank));
        return { through, charge: (args) => through.callTool({ name: "charge", arguments: args }) };
      },
    ]),
  ),
};

for (const [way, connect] of Object.entries(ways)) {
  test(`with ${way}, a late landing is settled with no agent`, async (t) => {
    const { bank, clock, ...it } = world(t, { ledger: ":memory:" });
    const guard = await it.guard();
    const { charge } = await connect(t, guard, bank);
    guard.readInBackground();
    await guard.scope("chat", () => charge(order()).catch(() => {}), { tenant: "acme" });
    await clock.pass(3000);
    assert.deepEqual([bank.reads.length, await states(guard)], [2, ["unknown"]]);
    bank.land();
    await clock.pass(3000);
    assert.deepEqual(await states(guard), ["applied"]);
    await clock.pass(600_000);
    assert.deepEqual([bank.reads.length, bank.charges.length, bank.held, guard.warnings], [3, 1, [], []]);
    // Only the look for other processes' writes is left.
    assert.deepEqual(
      [...clock.sleeps].map((each) => each.background),
      [true],
    );
  });

  test(`with ${way}, what an earlier process left is read, but only when asked`, async (t) => {
    const { bank, clock, ...it } = world(t);
    const earlier = await it.guard();
    await (await connect(t, earlier, bank)).charge(order()).catch(() => {});
    bank.land();
    await clock.pass(60_000);
    assert.equal(bank.reads.length, 1);
    await earlier.close();
    const guard = await it.guard();
    guard.readInBackground({ through: (await connect(t, guard, bank)).through });
    await it.allApplied(guard);
    assert.deepEqual([bank.reads.length, bank.charges.length], [2, 1]);
  });
}

test("a write that is proven lost is not sent, and a late duplicate of its presumed resend is found", async (t) => {
  for (const [contract, concern] of [
    ['in_flight = "10s"', "owed"],
    ['presume_lost_after = "1m"', "duplicated"],
  ]) {
    const { bank, clock, ...it } = world(t, { text: `${policy(contract)}\nlag = "0s"` });
    const guard = await it.guard();
    const charge = register(guard, bank);
    guard.readInBackground();
    const write = await lose(charge);
    await clock.pass(300_000);
    assert.deepEqual([bank.held.length, bank.charges], [1, []]);
    if (concern === "duplicated") {
      await charge(order());
      await clock.pass(20_000);
      bank.land();
    }
    await it.passUntil(async () => (await guard.show(write)).concern === concern);
    assert.equal(bank.charges.length, concern === "owed" ? 0 : 2);
  }
});

test("two guards on one ledger make no more reads than one", async (t) => {
  const counts = [];
  for (const hosts of [1, 2]) {
    const { bank, clock, ...it } = world(t);
    const guards = await Promise.all(Array.from({ length: hosts }, it.guard));
    const charges = guards.map((guard) => register(guard, bank));
    for (const guard of guards) guard.readInBackground();
    for (const [at, customer] of ["c1", "c2", "c3"].entries()) await lose(charges[at % hosts], customer);
    await clock.pass(300_000);
    counts.push(bank.reads.length);
  }
  // For each write: its call's read, and those after 2, 4, 8 and so on to 256 seconds.
  assert.deepEqual(counts, [27, 27]);
});

test("each tenant's writes are read with its own credentials", async (t) => {
  const { bank, clock, ...it } = world(t);
  const [earlier, guard] = [await it.guard(), await it.guard()];
  const as = (tenant, on, work) => account.run(tenant, () => on.scope("chat", work, { tenant }));
  const loseAs = (tenant, on) => as(tenant, on, () => lose(register(on, bank), `${tenant}'s`));
  for (const tenant of ["absent", "named"]) await loseAs(tenant, earlier);
  guard.readInBackground();
  for (const tenant of ["acme", "globex"]) await loseAs(tenant, guard);
  as("named", guard, () => guard.readInBackground());
  bank.land();
  bank.reads = [];
  await clock.pass(120_000);
  assert.deepEqual(
    bank.reads.sort(),
    ["acme", "globex", "named"].map((tenant) => [tenant, `${tenant}'s`]),
  );
  assert.deepEqual(
    (await guard.list({ states: ["unknown"] })).map(({ tenant }) => tenant),
    ["absent"],
  );
});

test("a cancelled call is read back", async (t) => {
  const { bank, clock, ...it } = world(t, { ledger: ":memory:" });
  const [guard, cancel] = [await it.guard(), new AbortController()];
  guard.tool("list_charges", bank.list);
  const charge = guard.tool("charge", ({ customer, note }) => {
    bank.charges.push({ id: note, customer });
    return new Promise(() => cancel.abort());
  });
  guard.readInBackground();
  await failure(charge(order(), { signal: cancel.signal, context: { tenant: "acme" } }));
  await clock.pass(5000);
  assert.deepEqual([await states(guard), bank.charges.length, clock.sleeps.size], [["applied"], 1, 1]);
});

test("a read that hangs holds up no closing, and another guard takes over", async (t) => {
  const { bank, clock, ...it } = world(t);
  const [first, second] = [await it.guard(), await it.guard()];
  await lose(register(first, bank));
  bank.land();
  first.tool("list_charges", () => new Promise(() => bank.reads.push("hung")));
  first.readInBackground();
  await it.passUntil(() => bank.reads.includes("hung"));
  await first.close();
  assert.deepEqual([clock.sleeps.size, first.warnings], [0, []]);
  register(second, bank);
  second.readInBackground();
  await clock.pass(61_000);
  assert.deepEqual(await states(second), ["applied"]);
});

test("a component that asks for a write in the background does not get it", async (t) => {
  const story = `hook run => send 0 agent charge {"customer":"c1"}
hook after-result 0 not-sent => reply invalid not-applied notice=Unsent.`;
  const [clock, bank] = [steppedClock(), new SlowBank()];
  const guard = await openWithStory(t, story, { clock });
  register(guard, bank);
  guard.readInBackground();
  await clock.pass(1000);
  assert.deepEqual([bank.held, guard.warnings], [[], ["nothing is read back in the background: Unsent."]]);
});

test("a signal stops the reads", async (t) => {
  const { bank, clock, ...it } = world(t, { ledger: ":memory:" });
  const [guard, stop] = [await it.guard(), new AbortController()];
  await lose(register(guard, bank));
  guard.readInBackground({ signal: stop.signal });
  await clock.pass(3000);
  stop.abort();
  await clock.pass(60_000);
  assert.deepEqual([bank.reads.length, clock.sleeps.size], [2, 0]);
});

test("a program ends while the guard waits to read", () => {
  const program = `
    import { Guard } from "onceguard";
    const guard = await Guard.open({ ledger: ":memory:", policy: { name: "test", text: ${JSON.stringify(READS)} } });
    guard.tool("list_charges", () => ({ data: [] }));
    guard.readInBackground();
    const charge = guard.tool("charge", () => Promise.reject(new Error("timed out")));
    await charge({ customer: "c1" }).catch((error) => console.log(error.details.sweep_at > 0));`;
  const options = { cwd: import.meta.dirname, encoding: "utf8", stdio: "pipe", timeout: 120_000 };
  assert.equal(execFileSync(process.execPath, ["--input-type=module", "--eval", program], options), "true\n");
});

test("reading and waiting outlast an outage, with one warning each", async (t) => {
  const { bank, clock, ledger, ...it } = world(t);
  const guard = await it.guard();
  const charge = register(guard, bank);
  guard.readInBackground();
  const write = await lose(charge);
  bank.land();
  const waiting = guard.settlement(write);
  await whileDown(ledger, () => clock.pass(60_000));
  assert.deepEqual(guard.warnings.map((each) => each.slice(0, 13)).sort(), ["reading back ", "still waiting"]);
  await clock.pass(40_000);
  assert.deepEqual([(await waiting).state, bank.reads.length], ["applied", 2]);
  assert.deepEqual([(await charge(order())).customer, bank.charges.length], ["c1", 1]);
});

test("a wait ends by timeout, cancellation or closing", async (t) => {
  const { bank, clock, ...it } = world(t, { ledger: ":memory:" });
  const [guard, cancel] = [await it.guard(), new AbortController()];
  const write = await lose(register(guard, bank));
  const timed = failure(guard.settlement(write, { timeoutMs: 5000 }), NotSettledError);
  const cancelled = failure(guard.settlement(write, { signal: cancel.signal }), RangeError);
  const closed = failure(guard.settlement(write), LedgerError);
  await clock.pass(4999);
  assert.equal(clock.sleeps.size, 3);
  await clock.pass(1);
  assert.match((await timed).message, /not settled within 5000 ms/);
  cancel.abort(new RangeError("enough"));
  await cancelled;
  await failure(guard.settlement("0".repeat(20)), CommandError);
  await failure(guard.settlement(write, { timeoutMs: Number.NaN }), TypeError);
  await guard.close();
  await closed;
  assert.deepEqual([clock.sleeps.size, bank.reads.length], [0, 1]);
});

test("the list is filtered, and a secret is shown only when asked for", async (t) => {
  const { bank, clock, ...it } = world(t, { ledger: ":memory:" });
  const guard = await it.guard();
  await lose(register(guard, bank));
  await clock.pass(7_200_000);
  await guard.tool("create_user", () => "made", { server: "people" })({ password: "hunter2" });
  const listed = async (filter) => (await guard.list(filter)).map(({ tool }) => tool);
  const filters = [{ states: ["unknown"] }, { olderThan: "1h" }, { newerThan: "1h" }, { server: "people" }];
  assert.deepEqual(await Promise.all(filters.map(listed)), [["charge"], ["charge"], ["create_user"], ["create_user"]]);
  const [{ id }] = await guard.list({ tool: "create_user" });
  assert.doesNotMatch(JSON.stringify(await guard.show(id)), /hunter2/);
  assert.deepEqual((await guard.show(id, { reveal: true, by: "ann" })).args, { password: "hunter2" });
});

test("a sealed 0.1.0 guard says that it is too old", async (t) => {
  const [sealed, clock] = [join(REPOSITORY, "tests/contract/fixtures/0.1.0/sealed.wasm"), steppedClock()];
  const guard = await open(t, undefined, { guard: sealed, clock, cache: join(REPOSITORY, "target/js-bindings") });
  const add = guard.tool("add_note", () => "added");
  guard.readInBackground();
  await clock.pass(100_000);
  assert.match(guard.warnings.join("\n"), /^nothing is read back in the background: this component is too old.*$/);
  const id = "0".repeat(20);
  const newer = [
    guard.hear({ key: "k" }),
    guard.settlement(id),
    guard.list({ tool: "a" }),
    guard.show(id, { reveal: true }),
  ];
  for (const { message } of await Promise.all(newer.map((it) => failure(it, CommandError))))
    assert.match(message, /too old/);
  assert.deepEqual([await add({}), (await guard.show((await guard.list())[0].id)).state], ["added", "applied"]);
});

test("`sweep` makes the reads that are due for its tenant, and says when to come back until nothing needs it", async (t) => {
  const { bank, clock, ...it } = world(t);
  const [first, scheduled] = [await it.guard(), await it.guard()];
  register(scheduled, bank);
  const sweep = () => scheduled.scope("cron", () => scheduled.sweep(), { tenant: "acme" });
  assert.equal(await sweep(), undefined);
  await first.scope("chat", () => lose(register(first, bank)), { tenant: "acme" });
  assert.equal(await scheduled.sweep(), undefined, "it is another tenant's");

  const reads = bank.reads.length;
  await clock.pass((await sweep()) - clock.now());
  assert.equal(bank.reads.length, reads);
  const nextAt = await sweep();
  assert.deepEqual([bank.reads.length, await states(first)], [reads + 1, ["unknown"]]);
  bank.land();
  await clock.pass(nextAt - clock.now());
  assert.deepEqual([await sweep(), await states(first), bank.charges.length], [undefined, ["applied"], 1]);
});
