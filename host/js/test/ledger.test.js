import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import fs from "node:fs";
import { join } from "node:path";
import { backup, DatabaseSync } from "node:sqlite";
import { test } from "node:test";
import { promisify } from "node:util";
import { GuardFailedError, LedgerError, OutcomeUnknownError } from "onceguard";
import { SqliteLedger } from "../dist/node/sqlite/ledger.js";
import { Bank, failure, folder, ORDER, open, policies, register, states } from "./support/world.js";

async function onDisk(t, bank = new Bank(), policy = policies.declared) {
  const ledger = join(folder(t), "new/ledger.db");
  const guard = await open(t, policy, { ledger });
  return { ledger, guard, bank, charge: register(guard, bank) };
}

function sql(path, statements) {
  const database = new DatabaseSync(path);
  database.exec(statements);
  database.close();
}

test("a new ledger is its owner's alone, and outlives its guard", async (t) => {
  const { ledger, guard, bank, charge } = await onDisk(t, new Bank("lose-answer"));
  assert.deepEqual(
    [ledger, join(ledger, "..")].map((path) => fs.statSync(path).mode & 0o777),
    [0o600, 0o700],
  );
  assert.ok((await failure(charge(ORDER))).notice.includes(`--ledger ${ledger}`));
  await guard.close();
  await failure(charge(ORDER), GuardFailedError);
  await failure(register(await open(t, policies.declared, { ledger }), bank)(ORDER), OutcomeUnknownError);
  assert.equal(bank.requests, 1);
});

test("G1: a write is committed and flushed once before it is sent, and a read flushes nothing", async (t) => {
  const { ledger, guard } = await onDisk(t);
  const events = [];
  const { fdatasync } = fs;
  t.mock.method(fs, "fdatasync", (file, done) => fdatasync(file, (error) => done(error, events.push("flushed"))));
  const other = await open(t, undefined, { ledger });
  await guard.tool("get", () => events.push("read"))();
  await guard.tool("charge", async () => events.push("sent", ...(await states(other))))(ORDER);
  assert.deepEqual(events, ["read", "flushed", "sent", "in-flight"]);

  const send = guard.tool("send", () => {});
  await Promise.all(Array.from({ length: 20 }, (_, index) => send({ index })));
  assert.ok(fs.fdatasync.mock.callCount() <= 3, "parallel writes share flushes");
});

test("a failed flush is followed by a checkpoint, and if that fails nothing is sent", async (t) => {
  const { ledger, guard, bank, charge } = await onDisk(t);
  t.mock.method(fs, "fdatasync", (_, done) => done(new Error("EIO")));
  await charge(ORDER);
  assert.equal(fs.fdatasync.mock.callCount(), 1);

  const reader = new DatabaseSync(ledger);
  reader.exec("BEGIN; SELECT * FROM kv");
  assert.match((await failure(charge({ amount: 2 }), GuardFailedError)).cause.message, /could not be flushed/);
  reader.close();
  assert.deepEqual([bank.requests, (await states(guard)).sort()], [1, ["applied", "not-applied"]]);
});

test("a lock is waited for without stopping the event loop, but not for ever", async (t) => {
  const { ledger, guard, bank, charge } = await onDisk(t);
  const holder = new DatabaseSync(ledger);
  holder.exec("BEGIN IMMEDIATE");
  assert.deepEqual(await guard.call("list_charges", ORDER), { data: [] });
  assert.match((await failure(charge(ORDER), GuardFailedError)).cause.message, /stayed locked for 4 seconds/);
  assert.equal(bank.requests, 0);
  setTimeout(() => holder.close(), 50);
  assert.deepEqual(await charge(ORDER), { id: "ch_1" });
});

test("a newer, foreign or damaged file is refused and left as it was", async (t) => {
  const overwrite = (at) => (path) => fs.writeFileSync(path, fs.readFileSync(path).fill(0xab, at));
  for (const [spoil, reason] of [
    [(path) => sql(path, "PRAGMA user_version = 2"), /has format 2, newer/],
    [(path) => sql(path, "PRAGMA application_id = 7"), /another program's database/],
    [(path) => sql(path, "DROP TABLE log"), /is damaged/],
    [(path) => fs.writeFileSync(path, "x"), /one byte/],
    [overwrite(0), /is damaged/],
    [overwrite(4096), /is damaged/],
  ]) {
    const { ledger, guard, charge } = await onDisk(t);
    await charge(ORDER);
    await guard.close();
    spoil(ledger);
    const before = fs.readFileSync(ledger);
    assert.match((await failure(open(t, undefined, { ledger }), LedgerError)).message, reason);
    assert.ok(fs.readFileSync(ledger).equals(before));
    assert.deepEqual(fs.readdirSync(join(ledger, "..")), ["ledger.db"]);
  }
});

test("a ledger upgraded while open gets no more writes, and its log is not folded in", async (t) => {
  const { ledger, guard, bank, charge } = await onDisk(t);
  sql(ledger, "PRAGMA user_version = 2");
  const files = () => [ledger, `${ledger}-wal`].map((path) => fs.readFileSync(path, "hex"));
  const before = files();
  for (const _ of [1, 2]) assert.match((await failure(charge(ORDER), GuardFailedError)).cause.message, /newer/);
  assert.deepEqual([await guard.call("list_charges", ORDER), bank.requests], [{ data: [] }, 0]);
  await guard.close();
  await failure(open(t, undefined, { ledger }), LedgerError);
  assert.deepEqual(files(), before);
});

for (const [what, disturb, reason] of [
  ["deleted", (path) => fs.rmSync(path), /since it was deleted or replaced/],
  ["deleted with its folder", (path) => fs.rmSync(join(path, ".."), { recursive: true }), /deleted or replaced/],
  ["replaced by a backup", (path, saved) => fs.renameSync(saved, path), /since it was deleted or replaced/],
  ["overwritten by a backup", (path, saved) => fs.copyFileSync(saved, path), /since it was overwritten/],
  ["restored by SQLite", (path, saved) => backup(new DatabaseSync(saved), path), /an older copy was put in its place/],
  ["emptied", (path) => fs.truncateSync(path), /since it was emptied/],
  ["left with an empty -wal", (path) => fs.truncateSync(`${path}-wal`), /disk I\/O error|is damaged|older copy/],
  ["robbed of its -wal", (path) => fs.rmSync(`${path}-wal`), /`-wal` file was deleted/],
  ["robbed of its -shm", (path) => fs.rmSync(`${path}-shm`), /`-shm` file was deleted/],
]) {
  test(`a ledger that is ${what} while it is open takes no more writes`, async (t) => {
    const { ledger, guard, bank, charge } = await onDisk(t);
    const saved = join(folder(t), "saved.db");
    sql(ledger, `VACUUM INTO '${saved}'`);
    const copy = fs.readFileSync(saved);
    await charge(ORDER);
    await disturb(ledger, saved);
    assert.match((await failure(charge({ amount: 2 }), GuardFailedError)).cause.message, reason);
    assert.deepEqual([await guard.call("list_charges", { customer: "c2" }), bank.requests], [{ data: [] }, 1]);
    await guard.close();
    if (what.endsWith("a backup")) assert.ok(fs.readFileSync(ledger).equals(copy));
    if (what.startsWith("robbed")) assert.deepEqual(await states(await open(t, undefined, { ledger })), ["applied"]);
  });
}

test("another connection's checkpoints and vacuum disturb nothing", async (t) => {
  const { ledger, bank, charge } = await onDisk(t);
  const modes = ["PASSIVE", "TRUNCATE", "TRUNCATE", "FULL", "RESTART"].map((mode) => `PRAGMA wal_checkpoint(${mode})`);
  const chores = [...modes, `VACUUM; ${modes[1]}`, `INSERT INTO log (event) VALUES ('{}'); ${modes[1]}`];
  for (const [amount, chore] of [...chores, ...chores].entries()) {
    sql(ledger, chore);
    await charge({ amount });
  }
  assert.equal(bank.requests, 2 * chores.length);
});

test("G6: whichever ledger operation fails, a sent write's result is handed over and a retry makes no second", async (t) => {
  let countdown = -1;
  for (const name of ["get", "scan", "put", "log", "end"]) {
    const real = SqliteLedger.prototype[name];
    t.mock.method(SqliteLedger.prototype, name, function (...args) {
      if (args[0] !== "ROLLBACK" && countdown-- === 0) throw new Error("disk full");
      return real.apply(this, args);
    });
  }
  const endings = new Set();
  for (let nth = 0; countdown < 0; nth++) {
    const [guard, bank] = [await open(t, policies.declared), new Bank()];
    const charge = register(guard, bank);
    countdown = nth;
    const first = await charge(ORDER, { id: "a" }).catch((error) => error.code);
    if (countdown >= 0) break;
    assert.deepEqual(first, bank.requests ? { id: "ch_1" } : "ledger-error");
    assert.match(guard.warnings.join(), /disk full/);
    assert.deepEqual([await charge(ORDER, { id: "a" }), bank.requests], [{ id: "ch_1" }, 1]);
    endings.add(typeof first);
  }
  countdown = -1;
  assert.equal(endings.size, 2);
});

test("processes that race on a new ledger make each write once", async (t) => {
  const [ledger, effects] = ["ledger.db", "effects"].map((name) => join(folder(t), name));
  const program = `
    import { appendFileSync } from "node:fs";
    import { Guard } from "onceguard";
    const [ledger, effects] = process.argv.slice(1);
    const guard = await Guard.open({ ledger, onWarning() {} });
    const send = guard.tool("send", ({ index }) => appendFileSync(effects, index + " "));
    await Promise.allSettled(Array.from({ length: 20 }, (_, index) => send({ index }, { id: "call-" + index })));`;
  const run = () =>
    promisify(execFile)(process.execPath, ["--input-type=module", "-e", program, ledger, effects], {
      cwd: import.meta.dirname,
    });
  await Promise.all([run(), run(), run()]);
  const made = fs.readFileSync(effects, "utf8").trim().split(" ").map(Number);
  assert.deepEqual(
    made.sort((a, b) => a - b),
    [...Array(20).keys()],
  );
});

test("a credential among a call's headers reaches the tool, and never the ledger", async (t) => {
  const place = folder(t);
  const rule = `version = 1\n[[rule]]\nname = "r"\nwhen = "context.headers['X-Trace'] == 'other'"\nthen = "deny"`;
  const guard = await open(t, rule, { ledger: join(place, "ledger.db") });
  const headers = { Authorization: "Bearer made-up-1", "X-Api-Key": "made-up-2", "X-Trace": "trace-3" };
  const charge = guard.tool("charge", (_, request) => {
    const stored = fs.readdirSync(place).map((file) => fs.readFileSync(join(place, file), "latin1"));
    return [request.headers, ...["trace-3", "made-up"].map((text) => stored.join().includes(text))];
  });
  assert.deepEqual(await charge(ORDER, { headers }), [headers, true, false]);
});

test("`~/` is the home folder, as it is for the command", async (t) => {
  const { HOME } = process.env;
  t.after(() => Object.assign(process.env, { HOME }));
  process.env.HOME = folder(t);
  await open(t, undefined, { ledger: "~/ledger.db" });
  assert.ok(fs.existsSync(join(process.env.HOME, "ledger.db")));
});
