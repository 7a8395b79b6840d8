// The ledger in a real PostgreSQL.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, describe, test } from "node:test";
import { inspect, promisify } from "node:util";
import { Client, InMemoryTransport } from "@modelcontextprotocol/client";
import { McpServer } from "@modelcontextprotocol/server";
import { GuardFailedError, LedgerError, OutcomeUnknownError, RefusedError } from "onceguard";
import { Gate } from "onceguard/gate";
import pg from "pg";
import { builtInComponent } from "../dist/node/wasm/component.js";
import { PostgresLedger } from "../dist/postgres/ledger.js";
import { transcripts } from "./support/contract.js";
import { startPostgres } from "./support/database.js";
import { linkTo } from "./support/link.js";
import { tell } from "./support/transcript.js";
import { Bank, cli, failure, folder, ORDER, open, policies, register, states, until } from "./support/world.js";

for (const name of Object.keys(process.env)) if (name.startsWith("PG")) delete process.env[name];
const server = await startPostgres();
// A home folder may hold a password file or a root certificate.
process.env.HOME = server.folder;
const newPool = (options) => new pg.Pool({ connectionString: server.url, ...options }).on("error", () => {});
const admin = newPool();
after(async () => {
  await admin.end();
  await server.stop();
});

const rows = async (text) => (await admin.query({ text, rowMode: "array" })).rows;
const dropLedger = () => admin.query("DROP SCHEMA IF EXISTS onceguard CASCADE");
/** A busy machine does not reach this timeout. */
const PATIENT = `${server.url}?connect_timeout=60`;
const through = (link, seconds = 60) =>
  `${server.url.replace(server.port, link.port)}?sslmode=disable&connect_timeout=${seconds}`;

async function fresh(t, ledger = PATIENT, bank = new Bank(), policy = policies.declared) {
  await dropLedger();
  const guard = await open(t, policy, { ledger, clock: undefined });
  return { guard, bank, charge: register(guard, bank) };
}

const refusal = async (call) => (await failure(call, GuardFailedError)).cause.message;

test("two instances with their own disks charge twice, and on PostgreSQL once", async (t) => {
  async function charges(...ledgers) {
    const bank = new Bank("lose-answer");
    for (const ledger of ledgers) {
      await register(await open(t, policies.readBack, { ledger }), bank)(ORDER, { scope: "run-1" }).catch(() => {});
    }
    return bank.charges.length;
  }
  assert.equal(await charges(join(folder(t), "ledger.db"), join(folder(t), "ledger.db")), 2);
  assert.equal(await charges(PATIENT, new URL(PATIENT)), 1);
});

describe("the transcripts", () => {
  for (const [name, text] of transcripts) {
    test(name, async () => {
      const ledger = await PostgresLedger.open({ pool: admin, patienceMs: 60_000 });
      await admin.query("DELETE FROM onceguard.kv");
      await tell(text, await builtInComponent(), ledger);
    });
  }
});

test("processes that race on a new ledger, named by the environment, make each write once", async (t) => {
  await dropLedger();
  const effects = join(folder(t), "effects");
  // None of them closes its guard, and each must end all the same.
  const program = `
    import { appendFileSync } from "node:fs";
    import { Guard } from "onceguard";
    const guard = await Guard.open({ onWarning(problem) { throw problem; } });
    const send = guard.tool("send", ({ index }) => appendFileSync(process.argv[1], index + " "));
    await Promise.allSettled(Array.from({ length: 30 }, (_, index) => send({ index }, { id: "call-" + index, onNotice() {} })));`;
  const options = { cwd: import.meta.dirname, env: { ...process.env, ONCEGUARD_LEDGER: PATIENT } };
  const run = () => promisify(execFile)(process.execPath, ["--input-type=module", "-e", program, effects], options);
  await Promise.all([run(), run()]);
  const made = readFileSync(effects, "utf8").trim().split(" ").map(Number);
  assert.deepEqual(
    made.sort((a, b) => a - b),
    [...Array(30).keys()],
  );
});

test("hooks are serializable: no count is lost, and a scan sees every row that came before it", async () => {
  await dropLedger();
  const ledger = await PostgresLedger.open({ pool: admin, patienceMs: 60_000 });
  const add = () => {
    ledger.begin();
    const seen = ledger.scan("row/", undefined, 100).length;
    ledger.put(`row/${crypto.randomUUID()}`, String(seen));
    ledger.put("count", String(Number(ledger.get("count") ?? 0) + 1));
    return { flush: false };
  };
  await Promise.all(Array.from({ length: 24 }, () => ledger.transact(add, () => true)));
  assert.deepEqual((await rows("SELECT value::int FROM onceguard.kv ORDER BY 1")).flat(), [...Array(25).keys()]);
});

test("a hook whose reads never end is given up", async () => {
  const ledger = await PostgresLedger.open({ pool: admin, patienceMs: 60_000 });
  const restless = () => {
    ledger.begin();
    ledger.get(crypto.randomUUID());
    return { flush: false };
  };
  await assert.rejects(
    ledger.transact(restless, () => true),
    /more than 1000 rounds/,
  );
});

test("the command shares the ledger: it shows, releases and halts what JavaScript writes", async (t) => {
  const { bank, charge } = await fresh(t, PATIENT, new Bank("lose-request"));
  const order = { ...ORDER, note: `'"\\ {NULL}, $1 é😀` };
  const { details, notice } = await failure(charge(order), OutcomeUnknownError);
  assert.ok(notice.includes(`ledger@127.0.0.1:${server.port}/postgres`) && !notice.includes("hunter2"), notice);
  const { state, args } = JSON.parse(cli("show", details.write, "--ledger", PATIENT, "--json"));
  assert.deepEqual([state, args], ["unknown", order]);
  cli("resolve", details.write, "not-applied", "--ledger", PATIENT);
  assert.deepEqual(await charge(order), { id: "ch_1" });
  cli("halt", "--ledger", PATIENT);
  await failure(charge({ amount: 2 }), RefusedError);
  assert.equal(bank.charges.length, 1);
});

test("the program's own pool is left open and as it was, whatever its defaults", async (t) => {
  const options = "-c default_transaction_isolation=serializable -c synchronous_commit=off";
  const types = { getTypeParser: () => (text) => `parsed ${text}` };
  const pool = newPool({ max: 1, options, types, query_timeout: 60_000 });
  t.after(() => pool.end());
  const session = `SELECT pg_backend_pid(), (SELECT count(*) FROM pg_settings WHERE source = 'session') AS settings,
    (SELECT count(*) FROM pg_prepared_statements) AS prepared, (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory')`;
  const before = (await pool.query(session)).rows;
  const { guard, bank, charge } = await fresh(t, pool);
  await Promise.all([1, 2, 3].map((amount) => charge({ amount })));
  await guard.close();
  assert.deepEqual([(await pool.query(session)).rows, bank.requests], [before, 3]);
});

test("behind PgBouncer in transaction mode, racing guards write once and leave nothing on its connections", async (t) => {
  await dropLedger();
  const [port] = await server.tell("pooler 2");
  const ledger = PATIENT.replace(server.port, port);
  const bank = new Bank();
  const charges = [];
  for (const _ of [1, 2]) charges.push(register(await open(t, policies.declared, { ledger, clock: undefined }), bank));
  const amounts = [...Array(10).keys()];
  await Promise.all(charges.flatMap((charge) => amounts.map((amount) => charge({ amount }, { id: `call-${amount}` }))));
  assert.deepEqual(bank.charges.map(({ amount }) => amount).sort(), amounts);

  const others = [1, 2].map(() => new pg.Client(ledger.split("?")[0]));
  t.after(() => Promise.all(others.map((other) => other.end())));
  for (const other of others) {
    await other.connect();
    // Its transaction keeps one of the server's two connections from the next.
    await other.query("BEGIN");
    const { rows: left } = await other.query(`
      SELECT name FROM pg_settings WHERE source = 'session' AND name <> 'application_name'
      UNION ALL SELECT name FROM pg_prepared_statements UNION ALL SELECT mode FROM pg_locks WHERE locktype = 'advisory'`);
    assert.deepEqual(left, []);
  }
});

test("G1: the commit before a send waits for the disk, the others do not, and a read needs no server", async (t) => {
  const link = await linkTo(t, server.port);
  const { guard, charge } = await fresh(t, through(link));
  await admin.query(`
    CREATE TABLE onceguard.commits (at serial, setting text);
    CREATE FUNCTION onceguard.note() RETURNS trigger LANGUAGE plpgsql AS
      $$ BEGIN INSERT INTO onceguard.commits (setting) VALUES (current_setting('synchronous_commit')); RETURN NULL; END $$;
    CREATE CONSTRAINT TRIGGER note AFTER INSERT ON onceguard.log INITIALLY DEFERRED
      FOR EACH ROW EXECUTE FUNCTION onceguard.note()`);
  const settings = async () => (await rows("SELECT setting FROM onceguard.commits ORDER BY at")).flat();
  assert.deepEqual(await guard.tool("send", settings)({}), ["on"]);
  assert.deepEqual([...new Set((await settings()).slice(1))], ["off"]);
  let trips = 0;
  link.fate = () => void trips++;
  await guard.call("list_charges", ORDER);
  assert.equal(trips, 0);
  await charge(ORDER);
  t.diagnostic(`round trips for one write: ${trips}`);
});

test("rows are fetched together, so a long list takes few round trips", async (t) => {
  const link = await linkTo(t, server.port);
  const { guard } = await fresh(t, through(link));
  const send = guard.tool("send", () => Promise.reject(new Error("the request timed out")));
  for (let index = 0; index < 60; index++) await failure(send({ to: `customer-${index}` }), OutcomeUnknownError);
  for (const look of [
    () => guard.list({ open: true }),
    () => guard.list(),
    async () => (await guard.certify()).unknown,
  ]) {
    let trips = 0;
    link.fate = (text) => void (text.includes("unnest") && trips++);
    assert.equal((await look()).length, 60);
    assert.ok(trips < 20, `${trips} for ${look}`);
  }
});

test("time is the database's, whatever this machine's clock says", async (t) => {
  const { now } = Date;
  t.mock.method(Date, "now", () => now() + 3_600_000);
  const { guard, bank, charge } = await fresh(t);
  await charge(ORDER);
  const [{ created_at: createdAt }] = await guard.list();
  assert.ok(Math.abs(createdAt - now()) < 600_000);
  assert.equal(bank.requests, 1);
});

test("whichever round trip is cut, before or after the server acts on it, a write is made once and succeeds", async (t) => {
  const link = await linkTo(t, server.port);
  const { guard, bank, charge } = await fresh(t, through(link));
  let writes = 0;
  for (const [fate, marks] of [
    ["lose-request", /unnest|commit_hook/],
    ["lose-answer", /commit_hook/],
  ]) {
    let countdown = -1;
    link.fate = (text) => marks.test(text) && countdown-- === 0 && fate;
    for (let nth = 0; countdown < 0; nth++) {
      countdown = nth;
      assert.deepEqual(await charge({ amount: writes++ }), { id: `ch_${writes}` });
    }
  }
  assert.ok(writes > 8);
  assert.deepEqual([bank.requests, guard.warnings, await guard.list({ open: true })], [writes, [], []]);
});

test("a commit that is never confirmed sends nothing, and leaves nothing in the way of the retry", async (t) => {
  const link = await linkTo(t, server.port);
  const { guard, bank, charge } = await fresh(t, through(link));
  let left = 3;
  link.fate = (text) => text.includes("commit_hook") && left-- > 0 && "lose-answer";
  assert.match(await refusal(charge(ORDER)), /did not confirm a commit, and is out of reach/);
  assert.deepEqual([bank.requests, await states(guard)], [0, ["not-applied"]]);
  assert.deepEqual([await charge(ORDER), bank.requests], [{ id: "ch_1" }, 1]);
});

test("while the server is down or silent a guard starts, reads go on and writes are refused, until it is back", async (t) => {
  const link = await linkTo(t, server.port);
  const { bank, charge } = await fresh(t, through(link, 1));
  const isSent = (order) => charge(order).catch(() => false);
  await until(() => isSent(ORDER));
  await server.tell("stop immediate");
  const late = await open(t, policies.declared, { ledger: PATIENT });
  const chargeLate = register(late, bank);
  try {
    assert.match(await refusal(chargeLate({ amount: 2 })), /is out of reach/);
    assert.equal((await late.call("list_charges", ORDER)).data.length, 1);
  } finally {
    await server.tell("start");
  }
  assert.deepEqual(await chargeLate({ amount: 2 }), { id: "ch_2" });

  link.fate = () => "silence";
  assert.match(await refusal(charge({ amount: 3 })), /does not answer/);
  link.fate = () => {};
  await until(() => isSent({ amount: 3 }));
  assert.equal(bank.requests, 3);
});

test("with no synchronous standby nothing is sent, and no commit is left waiting on the server", async (t) => {
  const { bank, charge } = await fresh(t, `${server.url}?connect_timeout=1`);
  await until(() => charge(ORDER).catch(() => false));
  async function wantStandbys(names) {
    await admin.query(`ALTER SYSTEM SET synchronous_standby_names = '${names}'`);
    await server.tell("stop fast");
    await server.tell("start");
  }
  await wantStandbys("absent");
  try {
    await until(async () => /did not confirm a commit, and cannot flush/.test(await refusal(charge({ amount: 2 }))));
    const before = await rows("SELECT count(*) FROM onceguard.kv");
    await refusal(charge({ amount: 3 }));
    assert.deepEqual(await rows("SELECT count(*) FROM onceguard.kv"), before);
    await until(async () => (await rows("SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep'")).length === 0);
  } finally {
    await wantStandbys("");
  }
  await until(() => charge({ amount: 3 }).catch(() => false));
  assert.equal(bank.requests, 2);
});

test("a ledger that is newer, foreign, dropped or replaced takes no writes", async (t) => {
  const { bank, charge } = await fresh(t);
  const opening = async () => (await failure(open(t, undefined, { ledger: PATIENT }), LedgerError)).message;
  await admin.query("UPDATE onceguard.format SET version = 2");
  for (const message of [await opening(), await refusal(charge(ORDER))]) assert.match(message, /has format 2, newer/);
  await dropLedger();
  assert.match(await refusal(charge(ORDER)), /is damaged/);
  await admin.query("CREATE SCHEMA onceguard; CREATE TABLE onceguard.orders (id int)");
  assert.match(await opening(), /a schema `onceguard` that is not a ledger/);
  await admin.query("DROP TABLE onceguard.orders");
  await open(t, undefined, { ledger: PATIENT });
  assert.match(await refusal(charge(ORDER)), /was replaced by another/);
  assert.equal(bank.requests, 0);
});

test("`sslmode` means what it does to the command", async (t) => {
  const at = (host, query) => `${PATIENT.replace("127.0.0.1", host)}&application_name=tls&${query}`;
  const root = (name) => `sslrootcert=${server.folder}/${name}.crt`;
  for (const [ledger, isEncrypted] of [
    [at("127.0.0.1", ""), true],
    [at("127.0.0.1", "sslmode=disable"), false],
    [at("127.0.0.1", `sslmode=verify-ca&${root("ca")}`), true],
    [at("localhost", `sslmode=verify-full&${root("ca")}`), true],
    [at("", `host=${server.folder}`), false],
    [at("127.0.0.1", `user=certified&sslcert=${server.folder}/client.crt&sslkey=${server.folder}/client.key`), true],
  ]) {
    if (ledger.includes("certified")) await admin.query("CREATE ROLE certified LOGIN SUPERUSER");
    const guard = await open(t, undefined, { ledger });
    const seen = () =>
      rows("SELECT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'tls'");
    assert.deepEqual(await seen(), [[isEncrypted]], ledger);
    await guard.close();
    await until(async () => (await seen()).length === 0);
  }
  for (const query of [
    `sslmode=verify-full&${root("ca")}`,
    `sslmode=require&${root("other")}`,
    "sslmode=verify-full",
  ]) {
    assert.match((await failure(open(t, undefined, { ledger: at("127.0.0.1", query) }), LedgerError)).message, /cert/);
  }

  await server.tell("stop fast");
  await server.tell("start -c ssl=off");
  await until(() => rows("SELECT 1").catch(() => false));
  const strict = open(t, undefined, { ledger: at("127.0.0.1", "sslmode=require") });
  assert.match((await failure(strict, LedgerError)).message, /does not support SSL/);
  assert.deepEqual(await (await open(t, undefined, { ledger: PATIENT })).list(), []);
});

test("a URL or a login that will not do is refused with the reason, and never with its password", async (t) => {
  const here = `127.0.0.1:${server.port}`;
  for (const [ledger, reason] of [
    [`postgres://ledger:secret@${here}/postgres?connect_timeout=60`, /password authentication failed/],
    [`postgres://ledger@${here}/postgres?connect_timeout=60&password=secret`, /password authentication failed/],
    [PATIENT.replace("/postgres?", "/absent?"), /a database that does not exist/],
    [`postgres://ledger:se/secret@${here}/postgres`, /percent-encode/],
    [`postgres://ledger:se?secret@${here}/postgres`, /unknown parameter/],
    [`postgres://ledger@${here}/postgres&password=secret`, /percent-encode/],
    [`postgres://ledger@${here}/postgres?password=se&secret=1`, /unknown parameter/],
    [`postgres://ledger:secret@${here},${here}/postgres`, /several hosts/],
    [`postgres://ledger:secret@${here}/postgres?sslmode=strict`, /needs one of .* for `sslmode`/],
    [`postgres://ledger:secret@${here}/postgres?channel_binding=require`, /for `channel_binding`/],
    [`postgres://ledger:secret@${here}/postgres?pool_size=0`, /from 1 to 1000 for `pool_size`/],
    [`postgres://ledger:secret@${here}/postgres?sslrootcert=absent.pem`, /absent\.pem/],
    ["postgres://ledger:secret@/postgres", /names no host/],
    ...[`postgresql+pg://me:secret@${here}`, "host=db password=secret", "Server=db;Pwd=secret", "me:secret@db/x"].map(
      (text) => [text, /must be like `postgres:/],
    ),
  ]) {
    const error = await failure(open(t, undefined, { ledger }), LedgerError);
    assert.match(error.message, reason);
    assert.doesNotMatch(inspect(error), /secret|hunter2/);
  }
  await assert.rejects(open(t, undefined, { ledger: new pg.Client(server.url) }), /a `Pool` of `pg`/);
});

test("the password may come from the password file", async (t) => {
  writeFileSync(join(server.folder, ".pgpass"), "*:*:*:ledger:hunter2\n", { mode: 0o600 });
  assert.deepEqual(await (await open(t, undefined, { ledger: PATIENT.replace(":hunter2", "") })).list(), []);
});

test("two gates on one ledger make a key's write once", async (t) => {
  await dropLedger();
  let orders = 0;
  async function order(ledger) {
    const gate = await Gate.open({ ledger });
    const shop = gate.install(new McpServer({ name: "shop", version: "1" }));
    shop.registerTool("create_order", {}, () => ({ content: [{ type: "text", text: `order ${++orders}` }] }));
    const [near, far] = InMemoryTransport.createLinkedPair();
    const client = new Client({ name: "test", version: "1" });
    await Promise.all([shop.connect(far), client.connect(near)]);
    t.after(() => Promise.all([client.close(), gate.close()]));
    const result = await client.callTool({
      name: "create_order",
      arguments: {},
      _meta: { "onceguard/idempotency-key": "k1" },
    });
    return result.content[0].text;
  }
  assert.deepEqual([await order(PATIENT), await order(admin), orders], ["order 1", "order 1", 1]);
});
