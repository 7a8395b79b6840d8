// typescript_client.mjs 1|2 PLAN: python_client.py, with that major version of the official TypeScript client.

import assert from "node:assert";
import { existsSync } from "node:fs";
import process from "node:process";
import { setTimeout as sleep } from "node:timers/promises";

const first = process.argv[2] === "1";
const plan = JSON.parse(process.argv[3]);
const { Client } = await import(first ? "@modelcontextprotocol/sdk/client/index.js" : "@modelcontextprotocol/client");
const { StdioClientTransport } = await import(
  first ? "@modelcontextprotocol/sdk/client/stdio.js" : "@modelcontextprotocol/client/stdio"
);
const { StreamableHTTPClientTransport } = await import(
  first ? "@modelcontextprotocol/sdk/client/streamableHttp.js" : "@modelcontextprotocol/client"
);
const elicit = first ? (await import("@modelcontextprotocol/sdk/types.js")).ElicitRequestSchema : "elicitation/create";

const client = new Client({ name: "e2e", version: "1" }, { capabilities: { elicitation: { form: {} } } });
const questions = [];
client.setRequestHandler(elicit, ({ params }) => {
  questions.push(params.message);
  const { outcome } = params.requestedSchema.properties;
  if (outcome && !plan.chooses) return { action: "decline" };
  if (outcome) {
    return { action: "accept", content: { outcome: outcome.enum.find((label) => label.includes(plan.chooses)) } };
  }
  const fields = Object.keys(params.requestedSchema.properties);
  return { action: "accept", content: Object.fromEntries(fields.map((field) => [field, true])) };
});

async function make({ give_up_at: giveUpAt, is_thrown_away: isThrownAway, ...call }) {
  const stop = new AbortController();
  const options = { signal: stop.signal };
  const result = first ? client.callTool(call, undefined, options) : client.callTool(call, options);
  if (isThrownAway) return result.then(() => assert.fail("the client took the result"), String);
  while (giveUpAt && !(await Promise.race([result, sleep(20)]))) {
    if (existsSync(giveUpAt)) {
      stop.abort();
      return result.catch(() => null);
    }
  }
  return result;
}

const [command, ...args] = plan.command ?? [];
await client.connect(
  plan.url
    ? new StreamableHTTPClientTransport(new URL(plan.url))
    : new StdioClientTransport({ command, args, env: process.env }),
);
const { tools } = await client.listTools();
const results = [];
for (const call of plan.calls) results.push(await make(call));
await client.close();
process.stdout.write(JSON.stringify({ tools, results, questions }));
