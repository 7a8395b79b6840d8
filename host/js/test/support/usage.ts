// Checked by the compiler, and never run.

import type { DatabaseSync } from "node:sqlite";
import type { Client as Client2 } from "@modelcontextprotocol/client";
import type { Client as Client1 } from "@modelcontextprotocol/sdk/client/index.js";
import type { McpServer as McpServer1 } from "@modelcontextprotocol/sdk/server/mcp.js";
import type { McpServer as McpServer2 } from "@modelcontextprotocol/server";
import { generateText, tool, type wrapLanguageModel } from "ai";
import { Guard } from "onceguard";
import { guardModel, guardTools } from "onceguard/ai";
import { Gate, KeyTable } from "onceguard/gate";
import { guardClient } from "onceguard/mcp";
import type { Pool } from "pg";
import { z } from "zod";

type Model = ReturnType<typeof wrapLanguageModel>;

export async function use(model: Model, first: Client1, second: Client2): Promise<[string, Client1, Client2]> {
  await using guard = await Guard.open({ policy: ["organisation.toml", { name: "team", text: "version = 1" }] });
  const inputSchema = z.object({ amount: z.number() });
  const charge = guard.tool("charge", async (args: { amount: number }, { key }) => ({ id: `${key}${args.amount}` }), {
    inputSchema,
  });
  // @ts-expect-error: a guarded function keeps the type of its arguments.
  await charge({ amount: "500" });
  const tools = guardTools(
    guard,
    { charge: tool({ inputSchema, execute: (args) => charge(args) }) },
    { scope: "chat" },
  );
  const { staticToolResults } = await generateText({ model: guardModel(guard, model), tools, prompt: "Charge." });
  return [staticToolResults[0].output.id, guardClient(guard, first), guardClient(guard, second)];
}

export async function serve(
  first: McpServer1,
  second: McpServer2,
  pool: Pool,
  database: DatabaseSync,
): Promise<[McpServer1, McpServer2["server"]]> {
  const keys = await KeyTable.open(pool);
  await keys.record(await pool.connect(), { id: 1 }).catch(() => {});
  (await KeyTable.open(database)).record(database);
  // @ts-expect-error: a fence needs a connection of its own.
  await KeyTable.open(await pool.connect());
  await using gate = await Gate.open({ keys, recorded: ["order"], caller: ({ authInfo }) => authInfo?.clientId });
  return [gate.install(first), gate.install(second.server)];
}
