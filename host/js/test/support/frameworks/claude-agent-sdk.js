// Claude Code takes seconds to start, so the shared stories play its part: they call the hooks and the server as it does.
// `converse` runs the real one, against a scripted Messages API.

import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { createSdkMcpServer, query, tool } from "@anthropic-ai/claude-agent-sdk";
import { Client, InMemoryTransport } from "@modelcontextprotocol/client";
import { guardOptions, guardServer } from "onceguard/claude-agent-sdk";
import { mapTools, script, textOf } from "../script.js";
import { folder } from "../world.js";

export function serverOf(guard, given, config) {
  const make = (name, { schema, run, isWhole }) =>
    tool(name, name, schema.shape, async (args) => {
      const result = await run(args);
      return isWhole ? result : { content: [{ type: "text", text: textOf(result) }] };
    });
  const whole = { name: "bank", tools: mapTools(given, make), ...config };
  return guard ? guardServer(guard, whole) : createSdkMcpServer(whole);
}

export function agentOf({ guard, tools }) {
  const [bank, client] = [serverOf(guard, tools), new Client({ name: "test", version: "1" })];
  const { hooks } = guard ? guardOptions(guard, { mcpServers: { bank } }) : {};
  const [near, far] = InMemoryTransport.createLinkedPair();
  const connected = bank.instance.connect(far).then(() => client.connect(near));
  let turns = 0;
  async function run(steps, { scope = "chat", signal } = {}) {
    await connected;
    const [playing, turn] = [script(steps), turns++];
    const hook = (name, event) => hooks?.[name][0].hooks[0]({ hook_event_name: name, session_id: scope, ...event });
    const call = async ({ name, args, id }) => {
      // The API gives no id twice.
      const unique = turn === 0 ? id : `${id}_${turn}`;
      await hook("PreToolUse", { tool_use_id: unique, mcp_server: { name: "bank" } });
      const params = { name, arguments: args, _meta: { "claudecode/toolUseId": unique } };
      return textOf((await client.callTool(params, { signal })).content);
    };
    for (let calls = playing.next([]); calls.length > 0; ) calls = playing.next(await Promise.all(calls.map(call)));
    return { shown: playing.shown, closing: (await hook("Stop"))?.reason ?? "" };
  }
  return { run, through: bank };
}

/** Gives the results that the model was shown, and the text of each request. */
export async function converse(t, steps, options) {
  const playing = script(steps);
  const seen = new Set();
  const requests = [];
  const api = createServer(async (request, response) => {
    if (!/^\/v1\/messages(\?|$)/.test(request.url)) return response.writeHead(404).end();
    const { messages, tools = [], model } = await json(request);
    const blocks = messages.flatMap(({ content }) => content);
    const results = blocks.filter((it) => it.type === "tool_result" && !seen.has(it.tool_use_id));
    for (const result of results) seen.add(result.tool_use_id);
    if (tools.length > 0) requests.push(blocks.map((it) => textOf(it.content ?? it)).join("\n"));
    const calls = tools.length > 0 ? playing.next(results.map(({ content }) => textOf(content))) : [];
    const send = (type, data) => response.write(`event: ${type}\ndata: ${JSON.stringify({ type, ...data })}\n\n`);
    const usage = { input_tokens: 1, output_tokens: 1 };
    const said = calls.map(({ name, args, id }) => [
      { type: "tool_use", id, name, input: {} },
      { type: "input_json_delta", partial_json: JSON.stringify(args) },
    ]);
    if (calls.length === 0)
      said.push([
        { type: "text", text: "" },
        { type: "text_delta", text: "Done." },
      ]);
    response.writeHead(200, { "content-type": "text/event-stream" });
    send("message_start", {
      message: { id: `msg_${crypto.randomUUID()}`, role: "assistant", model, content: [], usage },
    });
    for (const [index, [content_block, delta]] of said.entries()) {
      send("content_block_start", { index, content_block });
      send("content_block_delta", { index, delta });
      send("content_block_stop", { index });
    }
    send("message_delta", { delta: { stop_reason: calls.length > 0 ? "tool_use" : "end_turn" }, usage });
    send("message_stop");
    response.end();
  });
  await once(api.listen(0, "127.0.0.1"), "listening");
  t.after(() => api.close().closeAllConnections());
  const home = folder(t);
  const env = {
    PATH: process.env.PATH,
    HOME: home,
    TMPDIR: home,
    CLAUDE_CONFIG_DIR: home,
    ANTHROPIC_BASE_URL: `http://127.0.0.1:${api.address().port}`,
    ANTHROPIC_API_KEY: "scripted",
    CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1",
    DISABLE_TELEMETRY: "1",
    DISABLE_ERROR_REPORTING: "1",
    DISABLE_AUTOUPDATER: "1",
    ENABLE_TOOL_SEARCH: "false",
  };
  const allowedTools = Object.keys(options.mcpServers).map((name) => `mcp__${name}`);
  const settings = { env, cwd: home, tools: [], allowedTools, settingSources: [], permissionMode: "default" };
  const messages = await Array.fromAsync(query({ prompt: "Go on.", options: { ...settings, ...options } }));
  return { shown: playing.shown, requests, session: messages.at(-1).session_id };
}
