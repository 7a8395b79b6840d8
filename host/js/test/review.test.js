import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import {
  ApprovalNeededError,
  CallFailedError,
  CommandError,
  Guard,
  HeldError,
  PolicyError,
  RefusedError,
} from "onceguard";
import { Bank, failure, folder, ORDER, open, policies, register } from "./support/world.js";

test("a wrong policy is refused with its place", async (t) => {
  const error = await failure(open(t, 'version = 1\n[[tool]]\nname = "a"\nefect = "write"'), PolicyError);
  assert.match(error.message, /^test\.toml:4:1: .*`efect`.*`effect`/);
  assert.equal(error.diagnostics[0].place.line, 4);
});

test("a policy file is UTF-8 or UTF-16, and anything else is named", async (t) => {
  const policy = join(folder(t), "policy.toml");
  assert.match(
    (await failure(open(t, undefined, { policy }), PolicyError)).message,
    /cannot read `.*policy\.toml`: ENOENT/,
  );
  for (const [bytes, reason] of [
    [Buffer.from([0xc3, 0x28]), /not text/],
    [Buffer.alloc(3 << 20, " "), /limit of 1048576/],
  ]) {
    writeFileSync(policy, bytes);
    assert.match((await failure(open(t, undefined, { policy }), PolicyError)).message, reason);
  }
  for (const encoding of ["utf8", "utf16le"]) {
    writeFileSync(policy, `\ufeff${policies.denies}`, encoding);
    await failure(register(await open(t, undefined, { policy }), new Bank())({ customer: "eve" }), RefusedError);
  }
});

test("misuse is named", async (t) => {
  await assert.rejects(open(t, undefined, { polcy: "a.toml" }), /there is no option `polcy`/);
  assert.throws(() => new Guard({}), /Guard\.open/);
  const guard = await open(t);
  assert.throws(() => guard.scope("", () => {}), TypeError);
  assert.throws(() => guard.tool("onceguard", () => {}), /the guard's own tool/);
  await assert.rejects(guard.call("nothing", {}), /there is no tool `nothing`/);
  assert.equal((await failure(guard.show("0123"), CommandError)).code, "not-found");
  assert.match((await failure(guard.halt({ scop: "a" }), CommandError)).message, /scop/);
});

test("approve, reject, confirm and halt", async (t) => {
  const [guard, bank] = [await open(t, policies.asks), new Bank()];
  const charge = register(guard, bank);
  const waiting = async (amount) => (await failure(charge({ amount }), ApprovalNeededError)).details.write;
  await guard.approve(await waiting(2000), { by: "ana" });
  await charge({ amount: 2000 });
  assert.equal((await guard.reject(await waiting(3000))).state, "rejected");

  await charge(ORDER);
  await guard.confirm((await failure(charge(ORDER), HeldError)).details.hold);
  await guard.halt();
  assert.equal((await failure(charge(ORDER), RefusedError)).code, "halted");
  await guard.halt({ lift: true });
  await charge(ORDER);
  assert.deepEqual(
    bank.charges.map(({ amount }) => amount),
    [2000, 500, 500],
  );
});

test("list gives every page", async (t) => {
  const guard = await open(t);
  const send = guard.tool("send", () => {});
  for (let index = 0; index < 210; index++) await send({ index });
  assert.equal(new Set((await guard.list()).map(({ id }) => id)).size, 210);
  assert.deepEqual(await guard.list({ open: true }), []);
});

test("reconcile reads back once the read is there", async (t) => {
  const [guard, bank] = [await open(t, policies.readBack), new Bank("lose-answer")];
  const { write } = (await failure(guard.tool("charge", (args) => bank.charge(args))(ORDER))).details;
  assert.equal((await guard.reconcile(write)).state, "unknown");
  guard.tool("list_charges", bank.list);
  assert.deepEqual([(await guard.reconcile(write)).state, bank.requests], ["applied", 1]);
});

test("an undo is sent once, and a replay says so", async (t) => {
  const [guard, bank] = [await open(t, policies.undoable), new Bank()];
  const charge = register(guard, bank);
  await charge(ORDER, { id: "a" });
  const [{ id }] = await guard.list();
  assert.deepEqual(await guard.undo(id), { refunds: 1 });
  await guard.undo(id).catch(() => {});
  assert.deepEqual(bank.refunds, ["ch_1"]);
  assert.equal((await failure(charge(ORDER, { id: "a" }), CallFailedError)).code, "undone");
});

test("a task is certified once its obligations are met", async (t) => {
  const text = 'version = 1\n[[obligation]]\nname = "pay"\ntool = "charge"';
  for (const task of [
    { name: "task.toml", text },
    { spec: { version: 1, obligation: [{ name: "pay", tool: "charge" }] } },
  ]) {
    const guard = await open(t, policies.declared);
    await guard.scope("job", async () => {
      await guard.begin(task);
      assert.deepEqual((await guard.certify()).owed, ["pay"]);
      await register(guard, new Bank())(ORDER);
      assert.equal((await guard.certify()).verdict, "complete");
    });
  }
});

test("a write that did not happen is owed until it is dropped", async (t) => {
  const guard = await open(t, policies.declared);
  const { write } = (await failure(register(guard, new Bank("lose-request"))(ORDER))).details;
  assert.equal((await guard.resolve(write, "not-applied")).owed, true);
  const { verdict, reasons } = await guard.certify();
  assert.ok(verdict !== "complete" && reasons.length > 0);
  assert.equal((await guard.drop(write, { by: "ana", note: "not wanted" })).owed, false);
  assert.equal((await guard.certify()).verdict, "complete");
});
