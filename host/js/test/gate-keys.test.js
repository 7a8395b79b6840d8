import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, describe, test } from "node:test";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { KeyTable, RecordError } from "onceguard/gate";
import { guardClient } from "onceguard/mcp";
import { openDatabase, registerOrders, startPostgres } from "./support/database.js";
import { INFO, lookUp, openGate, order, resultOf, sdks, textOf } from "./support/shop.js";
import { clockAhead, failure, folder, hurriedClock, open, REPOSITORY } from "./support/world.js";

const recorded = ["create_order"];
const postgres = await startPostgres();
after(postgres.stop);

/** Holds up the first call that comes to this step. */
function pauseAt(wanted) {
  const [arrival, resumption] = [Promise.withResolvers(), Promise.withResolvers()];
  function at(step) {
    if (step !== wanted) return;
    arrival.resolve();
    return resumption.promise;
  }
  return { at, arrived: arrival.promise, resume: resumption.resolve };
}

for (const [kind, version, placeIn] of [
  ["PostgreSQL", "version 2", () => postgres.url],
  ["SQLite", "version 1", (files) => join(files, "shop.db")],
]) {
  const { McpServer, connect } = sdks[version];

  /** An empty database and ledger, which any number of workers can serve. */
  async function world(t) {
    const files = folder(t);
    const [place, ledger] = [placeIn(files), join(files, "gate.db")];
    function connectDatabase() {
      const database = openDatabase(place);
      t.after(database.close);
      return database;
    }
    const database = connectDatabase();
    for (const table of ["orders", "onceguard_keys"]) await database.query(`DROP TABLE IF EXISTS ${table}`);
    await database.query("CREATE TABLE orders (id INTEGER)");

    async function worker({
      at = () => {},
      record = (keys, ...args) => keys.record(...args),
      on = connectDatabase(),
      ...options
    } = {}) {
      const keys = await KeyTable.open(on.handle);
      const gate = await openGate(t, { ledger, keys, recorded, ...options });
      const server = registerOrders(gate.install(new McpServer(INFO)), on, (...args) => record(keys, ...args), at);
      return { gate, client: await connect(t, server) };
    }

    // A gate leaves a request that may be running alone for some seconds, so each life begins later.
    let minutes = 0;
    async function life(options) {
      minutes += 10;
      const given = JSON.stringify({ version, place, ledger, recorded, minutes, ...options });
      const args = ["--no-warnings", join(import.meta.dirname, "support/killed-shop.js"), given];
      const client = new Client(INFO);
      await client.connect(new StdioClientTransport({ command: process.execPath, args }));
      t.after(() => client.close());
      return client;
    }

    const orders = async () => (await database.query("SELECT id FROM orders")).length;
    const rows = () => database.query("SELECT version, state, result FROM onceguard_keys ORDER BY state, result");
    return { database, worker, life, orders, rows };
  }

  describe(kind, () => {
    test("after a kill that follows the commit, a retry orders twice with no gate", async (t) => {
      const { life, orders } = await world(t);
      const call = { name: "create_order", arguments: { item: "after the commit" } };
      await failure((await life({ ledger: null, dies: "after the commit" })).callTool(call));
      await (await life({ ledger: null })).callTool(call);
      assert.equal(await orders(), 2);
    });

    test("a server that is killed before or after its commit orders once, with no person", async (t) => {
      const { life, orders, rows } = await world(t);
      const early = order("k1", "before the commit");
      await failure((await life({ dies: "before the commit" })).callTool(early));
      assert.equal(await orders(), 0);
      const second = await life({ dies: "after the commit" });
      assert.deepEqual(await second.callTool(early), resultOf({ id: 1 }));

      const guard = await open(t, undefined, { clock: hurriedClock() });
      const late = { name: "create_order", arguments: { item: "after the commit" } };
      assert.equal((await guardClient(guard, second).callTool(late)).isError, true);
      assert.equal(await orders(), 2);
      assert.deepEqual((await guardClient(guard, await life()).callTool(late)).structuredContent, { id: 2 });
      assert.deepEqual([await orders(), (await guard.certify()).verdict], [2, "complete"]);
      assert.deepEqual(await rows(), [
        { version: 1, state: "applied", result: '{"id":1}' },
        { version: 1, state: "applied", result: '{"id":2}' },
        { version: 1, state: "fenced", result: null },
      ]);
    });

    test("an error before the commit frees the key, and one after it is a success", async (t) => {
      const { worker, orders } = await world(t);
      const failures = ["before the commit", "after the commit"];
      const at = (step) => {
        if (step === failures[0]) throw new Error(`it broke ${failures.shift()}`);
      };
      const { client, gate } = await worker({ at });
      assert.deepEqual([textOf(await client.callTool(order("k1"))), await orders()], ["it broke before the commit", 0]);
      for (const _ of [1, 2]) assert.deepEqual(await client.callTool(order("k1")), resultOf({ id: 1 }));
      assert.deepEqual([await orders(), failures, gate.warnings], [1, [], []]);
    });

    test("a slow worker that was fenced commits nothing, even if its tool swallows the error", async (t) => {
      const { worker, orders } = await world(t);
      const { at, arrived, resume } = pauseAt("before the transaction");
      let swallowed;
      async function record(keys, ...args) {
        try {
          await keys.record(...args);
        } catch (error) {
          swallowed = error;
        }
      }
      const first = (await worker({ at, record })).client.callTool(order("k1"));
      await arrived;
      const { client } = await worker({ clock: clockAhead(1) });
      assert.deepEqual(await client.callTool(order("k1")), resultOf({ id: 1 }));
      resume();
      await first;
      assert.ok(swallowed instanceof RecordError);
      assert.equal(await orders(), 1);
    });

    test("a fence waits only so long for a transaction that has recorded, and does not cut it off", async (t) => {
      const { worker, orders, database } = await world(t);
      const { at, arrived, resume } = pauseAt("before the commit");
      const later = { clock: clockAhead(1) };
      // In SQLite, the second of these shares the connection on which the transaction is open.
      const others = [await worker(later), await worker({ ...later, on: database })];
      const first = (await worker({ at, on: database })).client.callTool(order("k1"));
      await arrived;
      const found = await Promise.all(others.map(({ client }) => lookUp(client, "k1", true)));
      resume();
      assert.deepEqual(
        found.map(({ state }) => state),
        ["running", "running"],
      );
      assert.deepEqual([await first, await orders()], [resultOf({ id: 1 }), 1]);
      assert.deepEqual(
        others.flatMap(({ gate }) => gate.warnings),
        [],
      );
    });

    test("a gate does not fence a key that it is running itself", async (t) => {
      const { worker, orders } = await world(t);
      const { at, arrived, resume } = pauseAt("before the transaction");
      let minutes = 0;
      const { client } = await worker({ at, clock: { ...clockAhead(0), now: () => clockAhead(minutes).now() } });
      const first = client.callTool(order("k1"));
      await arrived;
      minutes = 1;
      const { state } = await lookUp(client, "k1", true);
      resume();
      assert.deepEqual([state, await first, await orders()], ["running", resultOf({ id: 1 }), 1]);
    });

    test("`record` does nothing with no key, and a tool and `recorded` that disagree are warned of", async (t) => {
      const { worker, orders, rows } = await world(t);
      const [plain, forgetful, unnamed] = [
        await worker(),
        await worker({ record() {} }),
        await worker({ recorded: [] }),
      ];
      await plain.client.callTool({ name: "create_order", arguments: { item: "tea" } });
      await forgetful.client.callTool(order("k1"));
      for (const key of ["k2", "k3"]) await unnamed.client.callTool(order(key));
      assert.deepEqual([await orders(), await rows(), plain.gate.warnings], [4, [], []]);
      assert.match(forgetful.gate.warnings.join("\n"), /^the tool `create_order` succeeded without recording.*$/);
      assert.match(unnamed.gate.warnings.join("\n"), /^the tool `create_order` calls `record`.*$/);
    });

    test("`record` refuses a connection with no transaction, and a result that has no JSON form", async (t) => {
      const { worker, orders, database } = await world(t);
      const outside = await worker({ record: (keys) => keys.record(database.handle) });
      assert.match(textOf(await outside.client.callTool(order("k1"))), /needs the connection on which/);
      const formless = await worker({ record: (keys, connection) => keys.record(connection, { ids: new Set() }) });
      assert.match(textOf(await formless.client.callTool(order("k2"))), /`ids` is an instance of Set/);
      assert.equal(await orders(), 0);
    });

    test("a row of a later version leaves its write unknown, and pruning spares it", async (t) => {
      const { worker, orders, rows, database } = await world(t);
      async function at(step, item) {
        if (step !== item) return;
        await database.query(`UPDATE onceguard_keys SET version = 2 WHERE result = '{"id":2}'`);
        throw new Error("it broke");
      }
      const { client, gate } = await worker({ at });
      await client.callTool(order("k1"));
      await client.callTool(order("k2", "after the commit"));
      assert.match(textOf(await client.callTool(order("k2", "after the commit"))), /^onceguard gate \(unknown\)/);
      assert.match(gate.warnings[0], /version 2/);

      await database.query("UPDATE onceguard_keys SET created_at = '2020-01-01 00:00:00'");
      await client.callTool(order("k3"));
      assert.deepEqual([await gate.pruneKeys(36500), await gate.pruneKeys(0.5), await orders()], [0, 1, 3]);
      assert.deepEqual(
        (await rows()).map(({ result }) => result),
        ['{"id":2}', '{"id":3}'],
      );
      await assert.rejects(gate.pruneKeys("30d"), /number of days/);
    });
  });
}

test("workers that start together make one table, and a single client is refused", async (t) => {
  const databases = Array.from({ length: 4 }, () => openDatabase(postgres.url));
  for (const { close } of databases) t.after(close);
  await databases[0].query("DROP TABLE IF EXISTS onceguard_keys");
  await Promise.all(databases.map(({ handle }) => KeyTable.open(handle)));
  const columns = await databases[0].query(`SELECT column_name || ' ' || data_type AS it FROM information_schema.columns
    WHERE table_name = 'onceguard_keys' ORDER BY ordinal_position`);
  assert.equal(
    columns.map(({ it }) => it).join(", "),
    "write_key text, version integer, state text, result text, created_at timestamp with time zone",
  );
  const { connection, release } = await databases[0].borrow();
  await assert.rejects(KeyTable.open(connection).finally(release), /needs a `Pool`/);
});

describe("the manual's examples", () => {
  const pages = ["docs/guides/take-keys.md", "examples/recipes/javascript.md"];
  const manual = pages.map((page) => readFileSync(join(REPOSITORY, page), "utf8")).join("");
  const blocks = [...manual.matchAll(/```js\n(.*?)```/gs)].map(([, code]) => code);
  const examples = blocks.filter((code) => code.includes("onceguard/gate"));

  /** Saves one in a project of its own. */
  function save(t, mark) {
    const [project, own] = [folder(t), join(REPOSITORY, "host/js")];
    mkdirSync(join(project, "node_modules"));
    symlinkSync(own, join(project, "node_modules/onceguard"));
    for (const name of ["@modelcontextprotocol", "pg", "zod"]) {
      symlinkSync(join(own, "node_modules", name), join(project, "node_modules", name));
    }
    writeFileSync(
      join(project, "server.mjs"),
      examples.find((code) => code.includes(mark)),
    );
    return { command: process.execPath, args: ["--no-warnings", "server.mjs"], cwd: project };
  }

  async function ordersOnce(t, transport) {
    const client = new Client(INFO);
    await client.connect(transport);
    t.after(() => client.close());
    const answers = [];
    for (const key of ["k1", "k1", "k2"]) answers.push(textOf(await client.callTool(order(key))));
    assert.deepEqual(answers, ["order 1", "order 1", "order 2"]);
  }

  test("are these four", () => assert.equal(examples.length, 4));

  test("on standard input", (t) => ordersOnce(t, new StdioClientTransport(save(t, "orders.push"))));

  test("over HTTP", async (t) => {
    const { command, args, cwd } = save(t, "createServer");
    const server = spawn(command, args, { cwd, env: { PORT: "0" }, stdio: ["ignore", "pipe", "inherit"] });
    t.after(() => server.kill());
    const [url] = await Promise.race([once(server.stdout, "data"), once(server, "exit")]);
    await ordersOnce(t, new StreamableHTTPClientTransport(new URL(url)));
  });

  test("with SQLite", async (t) => {
    const example = save(t, "DatabaseSync");
    await ordersOnce(t, new StdioClientTransport(example));
    const database = openDatabase(join(example.cwd, "shop.db"));
    t.after(database.close);
    assert.equal((await database.query("SELECT * FROM onceguard_keys")).length, 2);
  });

  test("with PostgreSQL", async (t) => {
    const database = openDatabase(postgres.url);
    t.after(database.close);
    for (const table of ["orders", "onceguard_keys"]) await database.query(`DROP TABLE IF EXISTS ${table}`);
    await ordersOnce(t, new StdioClientTransport({ ...save(t, "pg.Pool"), env: { DATABASE_URL: postgres.url } }));
    assert.equal((await database.query("SELECT * FROM onceguard_keys")).length, 2);
  });
});
