import assert from "node:assert/strict";
import { test } from "node:test";
import { Agent, MCPServerStreamableHttp, RunState, setTracingDisabled, toolNamespace } from "@openai/agents";
import { guardAgent } from "onceguard/openai-agents";
import { z } from "zod";
import { agentOf, toolsOf } from "./support/frameworks/openai-agents.js";
import { serveHttp } from "./support/mcp.js";
import { bankTools, CHARGE } from "./support/script.js";
import { labelling, mcpStory, stories, twiceThenOnce } from "./support/stories.js";
import { Bank, ORDER, open, policies, states } from "./support/world.js";

stories("the Agents SDK", agentOf);

/** The saved run, with a person's answer to each of its questions. */
async function answered(agent, saved, decide) {
  const state = await RunState.fromString(agent, saved);
  for (const asked of state.getInterruptions()) state[decide(JSON.parse(asked.arguments))](asked);
  return state;
}

test("an error that the SDK swallows is not taken for a success, with tracing on or off", async (t) => {
  // The traces go to no processor.
  setTracingDisabled(false);
  t.after(() => setTracingDisabled(true));
  for (const tracingDisabled of [true, false]) {
    for (const errorFunction of [undefined, () => "Try again."]) {
      const { guard, shown } = await twiceThenOnce(t, undefined, ["lose-answer"], (bank, guard) =>
        agentOf({ guard, tools: bankTools(bank, { extra: { errorFunction } }), tracingDisabled }).run([CHARGE, CHARGE]),
      );
      assert.match(shown[0], /try again\.\n\nonceguard: .* is unknown/i);
      assert.equal(/hides the errors of `charge`/.test(guard.warnings[0]), !errorFunction);
    }
  }
});

test("bad arguments leave no write in doubt, though the SDK hides that error too", async (t) => {
  const guard = await open(t);
  await agentOf({ guard, tools: bankTools(new Bank(), { extra: { errorFunction: undefined } }) }).run([["charge", {}]]);
  assert.deepEqual([await states(guard), guard.warnings], [["not-applied"], []]);
});

test("a tool that is set to end the run still does, and its retry is held", async (t) => {
  await twiceThenOnce(t, undefined, ["lose-answer"], async (bank, guard) => {
    const { run } = agentOf({ guard, tools: bankTools(bank, { extra: { errorFunction: null } }) });
    await assert.rejects(run([CHARGE]), /timed out/);
    return run([CHARGE]);
  });
});

test("a tool's own timeout is below the guard", async (t) => {
  const { shown } = await twiceThenOnce(t, undefined, ["slow"], (bank, guard) => {
    const retry = () => bank.land() ?? CHARGE;
    return agentOf({ guard, tools: bankTools(bank, { extra: { timeoutMs: 200 } }) }).run([CHARGE, retry]);
  });
  assert.match(shown[0], /timed out after 200ms\.\n\nonceguard: .* is unknown/);
});

test("a saved run is resumed twice", async (t) => {
  const { shown } = await twiceThenOnce(t, undefined, [], async (bank, guard) => {
    const { run, through } = agentOf({ guard, tools: bankTools(bank, { extra: { needsApproval: true } }) });
    const saved = (await run([CHARGE])).result.state.toString();
    await run([], { state: await answered(through, saved, () => "approve") });
    return run([], { state: await answered(through, saved, () => "approve") });
  });
  assert.match(shown[0], /ch_1.*had run before/s);
});

test("a rule's question is an interruption, and a refusal rejects its write", async (t) => {
  const [guard, bank] = [await open(t, policies.asks), new Bank()];
  const { run, through } = agentOf({ guard, tools: bankTools(bank), options: { approvals: true } });
  const { result } = await run([[CHARGE, ...["ann", "eve"].map((customer) => ["charge", { customer, amount: 5000 }])]]);
  assert.deepEqual([result.interruptions.length, bank.charges.length], [2, 1]);
  const decide = ({ customer }) => (customer === "ann" ? "approve" : "reject");
  await run([], { state: await answered(through, result.state.toString(), decide) });
  assert.deepEqual(
    bank.charges.map(({ customer }) => customer),
    ["c1", "ann"],
  );
  assert.deepEqual((await states(guard)).sort(), ["applied", "applied", "rejected"]);
});

test("a read that needs approval is not run as a read-back", async (t) => {
  const guard = await open(t, policies.readBack);
  const tools = bankTools(new Bank("lose-answer"));
  Object.assign(tools.list_charges, { run: t.mock.fn(), extra: { needsApproval: true } });
  await agentOf({ guard, tools }).run([CHARGE]);
  assert.deepEqual([tools.list_charges.run.mock.callCount(), await states(guard)], [0, ["unknown"]]);
});

test("a handoff, a clone and a tool in a namespace are guarded", async (t) => {
  await twiceThenOnce(t, undefined, ["lose-answer"], (bank, guard) => {
    const handoffs = [new Agent({ name: "teller", tools: toolsOf(bankTools(bank)) })];
    return agentOf({ guard, tools: {}, settings: { handoffs } }).run([["transfer_to_teller", {}], CHARGE, CHARGE]);
  });
  const call = ["bank.charge", ORDER];
  const { guard } = await twiceThenOnce(t, undefined, ["lose-answer"], (bank, guard) => {
    const { run, through } = agentOf({ guard, tools: {} });
    const tools = toolNamespace({ name: "bank", description: "The bank.", tools: toolsOf(bankTools(bank)) });
    return run([call, call], { first: through.clone({ tools }) });
  });
  assert.equal((await guard.list())[0].tool, "bank.charge");
  const [other, agent] = [await open(t), guardAgent(guard, new Agent({ name: "clerk" }))];
  assert.throws(() => guardAgent(other, agent), /under another guard/);
});

test("a result with a schema stays whole", async (t) => {
  const guard = await open(t, labelling());
  const tools = bankTools(new Bank(), { extra: { outputSchema: z.object({ id: z.string() }) } });
  const { shown } = await agentOf({ guard, tools }).run([[CHARGE, CHARGE]]);
  assert.deepEqual(shown, ['{"id":"ch_1"}', '{"id":"ch_1"}']);
  assert.match(guard.warnings.join(), /not itself sent/);
});

test("MCP tools: error results, hints, dropped keys, read-backs and labels", async (t) => {
  const tell = (steps) => async (bank, guard) => {
    const server = new MCPServerStreamableHttp({ name: "bank", url: await serveHttp(t, bank) });
    await server.connect();
    return agentOf({ guard, tools: {}, settings: { mcpServers: [server] } })
      .run(steps)
      .finally(() => server.close());
  };
  await mcpStory(t, tell);
});
