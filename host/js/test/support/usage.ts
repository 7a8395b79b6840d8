// Checked by the compiler, and never run.

import type { DatabaseSync } from "node:sqlite";
import { tool as claudeTool, query } from "@anthropic-ai/claude-agent-sdk";
import { tool as langchainTool } from "@langchain/core/tools";
import { ToolNode } from "@langchain/langgraph/prebuilt";
import { Agent as MastraAgent } from "@mastra/core/agent";
import { createTool } from "@mastra/core/tools";
import type { Client as Client2 } from "@modelcontextprotocol/client";
import type { Client as Client1 } from "@modelcontextprotocol/sdk/client/index.js";
import type { McpServer as McpServer1 } from "@modelcontextprotocol/sdk/server/mcp.js";
import type { McpServer as McpServer2 } from "@modelcontextprotocol/server";
import { Agent, run } from "@openai/agents";
import { generateText, tool, type wrapLanguageModel } from "ai";
import { createAgent } from "langchain";
import { Guard } from "onceguard";
import { Adapter } from "onceguard/adapter";
import { guardModel, guardTools } from "onceguard/ai";
import { guardOptions, guardServer } from "onceguard/claude-agent-sdk";
import { Gate, KeyTable } from "onceguard/gate";
import * as langchain from "onceguard/langchain";
import * as mastra from "onceguard/mastra";
import { guardClient } from "onceguard/mcp";
import { guardAgent } from "onceguard/openai-agents";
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
  guard.readInBackground({ through: tools });
  for (const { id } of await guard.list({ states: ["unknown"], olderThan: "1h" })) {
    const [decision] = (await guard.show(id, { reveal: true, by: "ann" })).guide?.decisions ?? [];
    if (!decision) await guard.settlement(id, { timeoutMs: 1000 });
  }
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

export async function adapt(guard: Guard): Promise<[unknown, number | undefined, string]> {
  const [name, description, schema] = ["charge", "Charges.", z.object({ amount: z.number() })];
  const chained = langchain.guardTools(guard, [langchainTool(({ amount }) => amount, { name, description, schema })]);
  createAgent({ model: "any", tools: chained, middleware: [langchain.closingNotice(guard)] });
  const tools = mastra.guardTools(guard, { charge: createTool({ id: name, description, inputSchema: schema }) });
  const outputProcessors = [mastra.closingNotice(guard)];
  new MastraAgent({ id: name, name, instructions: "", model: "any/model", tools, outputProcessors });
  const charge = claudeTool(name, description, schema.shape, async () => ({ content: [] }));
  const mcpServers = { bank: guardServer(guard, { name: "bank", tools: [charge] }) };
  query({ prompt: "Charge.", options: guardOptions(guard, { mcpServers }, { command: ["onceguard", "hook"] }) });
  const { finalOutput } = await run(guardAgent(guard, new Agent({ name, outputType: schema })), "Charge.");
  const adapter = new Adapter<{ user: string }>(guard, [
    { name, definition: () => ({}), run: (_, it) => it.frame?.user },
  ]);
  const answer = await adapter.call({ tool: name, args: {}, frame: { user: "ann" } });
  return [new ToolNode(chained), finalOutput?.amount, answer.show(answer.text)];
}

export const share = (pool: Pool) => Promise.all([Guard.open({ ledger: pool }), Gate.open({ ledger: pool })]);
