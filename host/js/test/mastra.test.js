import assert from "node:assert/strict";
import { test } from "node:test";
import { Mastra } from "@mastra/core/mastra";
import { InMemoryStore } from "@mastra/core/storage";
import { createStep, createWorkflow } from "@mastra/core/workflows";
import { MCPClient } from "@mastra/mcp";
import { z } from "zod";
import { agentOf } from "./support/frameworks/mastra.js";
import { serveHttp } from "./support/mcp.js";
import { bankTools, CHARGE } from "./support/script.js";
import { labelIn, labelling, mcpStory, stories, twiceThenOnce } from "./support/stories.js";
import { Bank, ORDER, open, policies, states } from "./support/world.js";

stories("Mastra", agentOf);

/** An agent whose runs can be suspended. */
function storedAgent(setup) {
  const made = agentOf(setup);
  new Mastra({ agents: { clerk: made.agent }, storage: new InMemoryStore(), logger: false });
  const resume = ({ runId }, data) =>
    made.run([], { start: (it) => made.agent.resumeGenerate(data, { ...it, runId }) });
  return { ...made, resume };
}

test("a streamed run, whose tools start while the model is still speaking", async (t) => {
  const { guard, shown } = await twiceThenOnce(t, undefined, ["lose-answer"], (bank, guard) => {
    const { run, agent } = agentOf({ guard, tools: bankTools(bank) });
    return run([CHARGE, CHARGE], { start: (options) => agent.stream("Go on.", options) });
  });
  assert.match(shown[1], /not itself sent/);
  assert.deepEqual(guard.warnings, [(await guard.certify("chat")).notice]);
});

test("a result that breaks the tool's schema comes after the write", async (t) => {
  const extra = { outputSchema: z.object({ receipt: z.string() }) };
  const { shown } = await twiceThenOnce(t, undefined, [], (bank, guard) =>
    agentOf({ guard, tools: bankTools(bank, { extra }) }).run([CHARGE, CHARGE]),
  );
  assert.match(shown[0], /output validation failed.* is unknown/s);
});

test("equal calls in later steps are sent, even under one id", async (t) => {
  const [guard, bank] = [await open(t), new Bank()];
  await agentOf({ guard, tools: bankTools(bank) }).run(Array(3).fill([...CHARGE, "call_0"]));
  assert.equal(bank.charges.length, 3);
});

test("a rule's question suspends the run, and only the guard takes its answer", async (t) => {
  for (const [decision, charges] of [
    ["approve", 1],
    ["reject", 0],
  ]) {
    const [guard, bank] = [await open(t, policies.asks), new Bank()];
    const { run, resume } = storedAgent({ guard, tools: bankTools(bank), options: { approvals: true } });
    const first = await run([["charge", { ...ORDER, amount: 5000 }]]);
    const { result } = await resume(first.result, { approved: true });
    assert.deepEqual([result.finishReason, bank.requests], ["suspended", 0]);
    await guard[decision](result.suspendPayload.suspendPayload.onceguard.write);
    const ended = await resume(result, {});
    assert.deepEqual(
      [ended.result.finishReason, bank.charges.length, (await states(guard)).length],
      ["stop", charges, 1],
    );
  }
});

test("a tool's own suspension, and Mastra's own approval, are resumed", async (t) => {
  for (const method of ["generate", "stream"]) {
    const [guard, bank] = [await open(t, labelling()), new Bank()];
    const ask = (args, { agent }) =>
      agent.resumeData ? bank.charge({ ...args, ...agent.resumeData }) : agent.suspend({});
    const { run, resume, agent } = storedAgent({ guard, tools: bankTools(bank, { run: ask }) });
    const { result } = await run([CHARGE], { start: (options) => agent[method]("Go on.", options) });
    const { shown } = await resume(result, { amount: 7 });
    assert.deepEqual([bank.charges.map(({ amount }) => amount), await states(guard)], [[7], ["applied"]]);
    assert.equal(labelIn(shown[0]).after, "");
  }
  const [guard, bank] = [await open(t), new Bank()];
  const { run, resume } = storedAgent({ guard, tools: bankTools(bank, { extra: { requireApproval: true } }) });
  const { result } = await run([CHARGE]);
  assert.equal(bank.requests, 0);
  await resume(result, { approved: true });
  assert.deepEqual([bank.charges.length, await states(guard)], [1, ["applied"]]);
});

test("the program gets the result, and the model what the tool makes of it", async (t) => {
  const extra = { toModelOutput: ({ id }) => ({ type: "text", value: `Paid as ${id}.` }) };
  const { run } = agentOf({ guard: await open(t, labelling()), tools: bankTools(new Bank(), { extra }) });
  const { shown, result } = await run([CHARGE]);
  assert.deepEqual([labelIn(shown[0]).inside, result.toolResults[0].payload.result], ["Paid as ch_1.", { id: "ch_1" }]);
});

test("a workflow retries a tool that is one of its steps", async (t) => {
  await twiceThenOnce(t, undefined, ["lose-answer"], async (bank, guard) => {
    const schemas = { inputSchema: z.any(), outputSchema: z.any() };
    const { charge } = agentOf({ guard, tools: bankTools(bank, { extra: { outputSchema: z.any() } }) }).through;
    const workflow = createWorkflow({ id: "pay", ...schemas, retryConfig: { attempts: 1 } })
      .then(createStep(charge))
      .commit();
    new Mastra({ workflows: { workflow }, logger: false });
    await (await workflow.createRun()).start({ inputData: ORDER });
  });
});

test("the tools of `@mastra/mcp`: errors, hints, dropped keys, read-backs and labels", async (t) => {
  const tell = (steps) => async (bank, guard) => {
    const client = new MCPClient({
      id: crypto.randomUUID(),
      servers: { bank: { url: new URL(await serveHttp(t, bank)), enableServerLogs: false } },
    });
    const more = (await client.listToolsets()).bank;
    return agentOf({ guard, tools: {}, more })
      .run(steps)
      .finally(() => client.disconnect());
  };
  await mcpStory(t, tell);
});

test("a structured answer stays whole", async (t) => {
  const guard = await open(t);
  const { run, agent } = agentOf({ guard, tools: bankTools(new Bank("lose-answer")), answer: '{"paid":true}' });
  const structuredOutput = { schema: z.object({ paid: z.boolean() }) };
  const { result } = await run([CHARGE], {
    start: (options) => agent.generate("Go on.", { ...options, structuredOutput }),
  });
  assert.deepEqual([result.object, guard.warnings], [{ paid: true }, [(await guard.certify("chat")).notice]]);
});

test("a read that needs approval is not run as a read-back", async (t) => {
  const guard = await open(t, policies.readBack);
  const tools = bankTools(new Bank("lose-answer"));
  Object.assign(tools.list_charges, { run: t.mock.fn(), extra: { requireApproval: true } });
  await agentOf({ guard, tools }).run([CHARGE]);
  assert.deepEqual([tools.list_charges.run.mock.callCount(), await states(guard)], [0, ["unknown"]]);
});
