// A shop's database, in PostgreSQL or SQLite, behind the few calls that its tool makes.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { DatabaseSync } from "node:sqlite";
import pg from "pg";
import { ORDER_TOOL, resultOf } from "./shop.js";
import { REPOSITORY } from "./world.js";

/** `tell` takes a command of tests/support/postgres-server, and gives the lines that it printed. */
export async function startPostgres() {
  const server = spawn(join(REPOSITORY, "tests/support/postgres-server"), { stdio: ["pipe", "pipe", "inherit"] });
  const ended = once(server, "exit");
  const lines = createInterface(server.stdout)[Symbol.asyncIterator]();
  const [port, folder] = (await lines.next()).value?.split(" ") ?? assert.fail("PostgreSQL did not start");
  async function tell(command) {
    server.stdin.write(`${command}\n`);
    const printed = [];
    for (let line = await lines.next(); line.value !== "ok"; line = await lines.next()) {
      assert.ok(!line.done && line.value !== "failed", command);
      printed.push(line.value);
    }
    return printed;
  }
  const stop = () => server.stdin.end() && ended;
  return { url: `postgres://ledger:hunter2@127.0.0.1:${port}/postgres`, port: Number(port), folder, tell, stop };
}

/** `place` is a URL or a file. `handle` is what a table of keys is opened on. */
export function openDatabase(place) {
  if (!place.startsWith("postgres:")) {
    const handle = new DatabaseSync(place, { timeout: 60_000 });
    const query = async (sql) =>
      handle
        .prepare(sql)
        .all()
        .map((row) => ({ ...row }));
    const borrow = () => ({ connection: handle, query, release() {} });
    return { handle, query, borrow, close: () => handle.close() };
  }
  const handle = new pg.Pool({ connectionString: place });
  const queryOn = (client) => async (sql) => (await client.query(sql)).rows;
  async function borrow() {
    const connection = await handle.connect();
    return { connection, query: queryOn(connection), release: () => connection.release() };
  }
  return { handle, query: queryOn(handle), borrow, close: () => handle.end() };
}

/** `at` hears of each step, and may wait or fail there. */
export function registerOrders(server, database, record, at) {
  server.registerTool("create_order", ORDER_TOOL, async ({ item }) => {
    await at("before the transaction", item);
    const { connection, query, release } = await database.borrow();
    try {
      await query("BEGIN");
      const [result] = await query("INSERT INTO orders SELECT count(*) + 1 FROM orders RETURNING id");
      await record(connection, result);
      await at("before the commit", item);
      await query("COMMIT");
      await at("after the commit", item);
      return resultOf(result);
    } catch (error) {
      await query("ROLLBACK").catch(() => {});
      throw error;
    } finally {
      release();
    }
  });
  return server;
}
