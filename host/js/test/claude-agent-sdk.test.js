import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { guardOptions } from "onceguard/claude-agent-sdk";
import { z } from "zod";
import { agentOf, converse, serverOf } from "./support/frameworks/claude-agent-sdk.js";
import { serveHttp } from "./support/mcp.js";
import { bankTools } from "./support/script.js";
import { FORGERY, labelIn, labelling, reading, stories } from "./support/stories.js";
import { Bank, folder, hurriedClock, ORDER, open, policies, required } from "./support/world.js";

stories("the Claude Agent SDK's server and hooks", agentOf);

const [OWN, REMOTE] = [
  ["mcp__bank__charge", ORDER],
  ["mcp__remote__charge", ORDER],
];

test("Claude Code retries a tool of this process, one that it timed out, and one of another server", async (t) => {
  const tell = async (guard, command) => {
    const [own, slow, remote] = [new Bank("lose-answer"), new Bank("slow"), new Bank("lose-answer")];
    const mcpServers = {
      bank: serverOf(guard, bankTools(own)),
      slow: serverOf(guard, bankTools(slow), { name: "slow", timeout: 3000 }),
      remote: { type: "http", url: await serveHttp(t, remote) },
    };
    const late = ["mcp__slow__charge", ORDER];
    const options = guard ? guardOptions(guard, { mcpServers }, { command }) : { mcpServers };
    const ended = await converse(t, [OWN, OWN, late, () => slow.land() ?? late, REMOTE, REMOTE], options);
    return { ...ended, charges: [own, slow, remote].map(({ charges }) => charges.length) };
  };
  assert.deepEqual((await tell()).charges, [2, 2, 2]);

  const ledger = join(folder(t), "ledger.db");
  const guard = await open(t, undefined, { ledger, clock: hurriedClock() });
  const { charges, shown, requests, session } = await tell(guard, [required("ONCEGUARD"), "hook", "--ledger", ledger]);
  assert.deepEqual(charges, [1, 1, 1]);
  assert.match(shown[1], /not itself sent/);
  assert.match(shown[3], /ch_1.*was applied/s);
  const writes = await guard.list({ scope: session });
  assert.deepEqual(writes.map(({ server, state }) => `${server} ${state}`).sort(), [
    "bank unknown",
    "remote unknown",
    "slow applied",
  ]);
  const { notice } = await guard.certify(session);
  assert.equal(requests.filter((text) => text.includes(notice)).length, 1, "the agent is told once to own up");
});

test("Claude Code shows the labels, of structured content and of another server's result too", async (t) => {
  const [guard, bank] = [await reading(t, labelling(policies.readBack)), new Bank("lose-answer")];
  const run = () => ({ content: [], structuredContent: { body: FORGERY } });
  const tools = { ...bankTools(bank), read_page: { schema: z.object({}), run, isWhole: true } };
  const mcpServers = { bank: serverOf(guard, tools), remote: { type: "http", url: await serveHttp(t, bank) } };
  const steps = [OWN, ["mcp__bank__read_page", {}], ["mcp__remote__statement", { customer: "c1" }]];
  const { shown } = await converse(t, steps, guardOptions(guard, { mcpServers }));
  const [charged, page, statement] = shown.map(labelIn);
  assert.match(`${charged.inside} ${charged.after}`, /ch_1.*a read-back/);
  assert.deepEqual([JSON.parse(page.inside), JSON.parse(statement.inside)], [{ body: FORGERY }, bank.list(ORDER)]);
  assert.equal(bank.charges.length, 1);
});

test("a command that is missing or fails denies the call, and the program's own hooks stay", async (t) => {
  const [guard, policy] = [await open(t), join(folder(t), "broken.toml")];
  writeFileSync(policy, "version =");
  const own = { hooks: [async () => ({})] };
  const event = {
    hook_event_name: "PreToolUse",
    session_id: "s",
    tool_use_id: "a",
    tool_name: REMOTE[0],
    tool_input: ORDER,
  };
  for (const [command, reason] of [
    [[`${policy}.missing`], /ENOENT/],
    [[required("ONCEGUARD"), "hook", "--policy", policy, "--ledger", `${policy}.db`], /broken\.toml/],
  ]) {
    const { hooks } = guardOptions(guard, { hooks: { PreToolUse: [own] } }, { command });
    const { hookSpecificOutput: output } = await hooks.PreToolUse[1].hooks[0](event);
    assert.deepEqual([hooks.PreToolUse[0], output.permissionDecision], [own, "deny"]);
    assert.match(output.permissionDecisionReason, reason);
  }
});
