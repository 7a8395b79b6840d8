// Learned and published contracts. Effects are counted at the service.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { test } from "node:test";
import { createMCPClient } from "@ai-sdk/mcp";
import { Client } from "@modelcontextprotocol/client";
import { InMemoryTransport, Server } from "@modelcontextprotocol/server";
import { tool } from "ai";
import { guardTools } from "onceguard/ai";
import { guardClient } from "onceguard/mcp";
import { z } from "zod";
import { run } from "./support/agent.js";
import { open, states, until } from "./support/world.js";

const [MILK, BOB] = [{ text: "Buy milk" }, { text: "Call Bob" }];
const NOTE = z.object({ text: z.string() });

/** It loses the answer to a note about Bob. */
class Notebook {
  notes = [];
  reads = 0;

  add_note = ({ text }) => {
    this.notes.push({ id: this.notes.length, text });
    if (text.includes("Bob")) throw new Error("the request timed out");
    return { added: true };
  };

  list_notes = () => ({ read: ++this.reads, notes: this.notes });
}

/** Gives the client's end of a connection to the notebook as an MCP server. */
async function serve(t, book, contract) {
  const server = new Server({ name: "notes", version: "1" }, { capabilities: { tools: {} } });
  const add = { name: "add_note", inputSchema: z.toJSONSchema(NOTE), _meta: { "onceguard/contract": contract } };
  server.setRequestHandler("tools/list", () => ({
    tools: [add, { name: "list_notes", inputSchema: { type: "object" } }],
  }));
  server.setRequestHandler("tools/call", ({ params }) => {
    try {
      return { content: [{ type: "text", text: JSON.stringify(book[params.name](params.arguments)) }] };
    } catch (error) {
      return { content: [{ type: "text", text: error.message }], isError: true };
    }
  });
  const [near, far] = InMemoryTransport.createLinkedPair();
  await server.connect(far);
  t.after(() => server.close());
  return near;
}

/** Each gives a function that adds a note. */
const overMcp = {
  async "an MCP client"(t, guard, book, contract) {
    const client = new Client({ name: "test", version: "1" });
    await client.connect(await serve(t, book, contract));
    const guarded = guardClient(guard, client, { server: "notes" });
    return (note) => guarded.callTool({ name: "add_note", arguments: note });
  },
  async "the tools of `@ai-sdk/mcp`"(t, guard, book, contract) {
    const client = await createMCPClient({ transport: await serve(t, book, contract) });
    const list_secrets = tool({ inputSchema: z.object({}), execute: () => ({ notes: [BOB] }) });
    const tools = guardTools(guard, { ...(await client.tools()), list_secrets });
    return (note) => run(tools, [["add_note", note]]);
  },
};

const ways = {
  ...overMcp,
  functions(_, guard, book) {
    guard.tool("list_notes", book.list_notes);
    return guard.tool("add_note", book.add_note, { inputSchema: NOTE });
  },
  "the AI SDK's tools"(_, guard, book) {
    const tools = guardTools(guard, {
      add_note: tool({ inputSchema: NOTE, execute: book.add_note }),
      list_notes: tool({ inputSchema: z.object({}), execute: book.list_notes }),
    });
    return (note) => run(tools, [["add_note", note]]);
  },
};

for (const [way, connect] of Object.entries(ways)) {
  test(`with ${way}, one success teaches the guard to find a lost answer`, async (t) => {
    const [guard, book] = [await open(t, undefined, { learn: true }), new Notebook()];
    const add = await connect(t, guard, book);
    await add(MILK);
    await until(async () => (await guard.review({ command: "learned" })).lessons.length > 0);
    await add(BOB);
    assert.deepEqual([book.notes.length, await states(guard)], [2, ["applied", "applied"]]);
  });

  test(`with ${way}, nothing is read without the option`, async (t) => {
    const [guard, book] = [await open(t), new Notebook()];
    const add = await connect(t, guard, book);
    await add(MILK);
    await add(BOB).catch(() => {});
    assert.deepEqual([book.reads, (await states(guard)).sort()], [0, ["applied", "unknown"]]);
  });
}

const readingWith = (tool) => ({
  version: 1,
  read_back: { tool, matches: "result.json.notes.filter(n, n.text == args.text)" },
});

for (const [way, connect] of Object.entries(overMcp)) {
  test(`with ${way}, a published contract is taken, and a flawed one is one warning`, async (t) => {
    const cases = [
      [readingWith("list_notes"), "applied", 0],
      [readingWith("list_secrets"), "unknown", 1],
      ["no object", "unknown", 1],
    ];
    for (const [contract, state, warnings] of cases) {
      const [guard, book] = [await open(t), new Notebook()];
      const add = await connect(t, guard, book, contract);
      await add(MILK);
      await add(BOB);
      assert.deepEqual([book.notes.length, (await states(guard)).sort()], [2, ["applied", state]]);
      assert.equal(guard.warnings.filter((it) => it.includes("`add_note` publishes")).length, warnings);
    }
  });
}

test("arguments are taken as they were at the call, though a survey comes first", async (t) => {
  const [guard, book, note] = [await open(t, undefined, { learn: true }), new Notebook(), { ...MILK }];
  const adding = ways.functions(t, guard, book)(note);
  note.text = "Changed";
  await adding;
  assert.deepEqual(book.notes, [{ id: 0, ...MILK }]);
});

test("a read that hangs holds up neither the reply nor closing", async (t) => {
  const [guard, reading] = [await open(t, undefined, { learn: true }), Promise.withResolvers()];
  guard.tool("list_notes", () => new Promise(() => reading.resolve()));
  assert.equal(await guard.tool("add_note", () => "added")(MILK), "added");
  await reading.promise;
  await guard.close();
  assert.deepEqual(guard.warnings, []);
});

test("a program ends while the guard waits to read again", () => {
  const program = `
    import { Guard } from "onceguard";
    const guard = await Guard.open({ ledger: ":memory:", learn: true });
    const alive = setInterval(() => {}, 1000);
    guard.tool("list_notes", () => clearInterval(alive) ?? console.log("read") ?? []);
    await guard.tool("add_note", () => "added")({ text: "Buy milk" });`;
  const options = { cwd: import.meta.dirname, encoding: "utf8", stdio: "pipe" };
  // A whole round would make five reads.
  assert.match(execFileSync(process.execPath, ["--input-type=module", "--eval", program], options), /^(read\n){1,3}$/);
});
