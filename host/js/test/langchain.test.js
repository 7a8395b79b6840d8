import assert from "node:assert/strict";
import { test } from "node:test";
import { ToolMessage } from "@langchain/core/messages";
import { Command, interrupt } from "@langchain/langgraph";
import { loadMcpTools } from "@langchain/mcp-adapters";
import { humanInTheLoopMiddleware, toolRetryMiddleware } from "langchain";
import { agentOf, graphOf } from "./support/frameworks/langchain.js";
import { clients } from "./support/mcp.js";
import { bankTools, CHARGE } from "./support/script.js";
import { labelIn, labelling, reading, stories, twiceThenOnce } from "./support/stories.js";
import { Bank, ORDER, open, policies, states } from "./support/world.js";

stories("LangChain's agent", agentOf);
stories("LangGraph's ToolNode", graphOf);

const large = (customer) => ["charge", { customer, amount: 5000 }];

test("the retry middleware", async (t) => {
  await twiceThenOnce(t, undefined, ["lose-answer"], (bank, guard) => {
    const middleware = [toolRetryMiddleware({ initialDelayMs: 0 })];
    return agentOf({ guard, tools: bankTools(bank), middleware }).run([CHARGE]);
  });
});

test("a node is retried after another of its calls failed", async (t) => {
  const { shown } = await twiceThenOnce(t, undefined, [], (bank, guard) => {
    let tries = 0;
    const tools = bankTools(bank);
    tools.list_charges.run = async () => {
      // The charge has been made and handed over by then.
      while (guard && !(await guard.list()).some(({ open }) => !open)) await new Promise(setImmediate);
      if (tries++ === 0) throw new Error("busy");
      return "none";
    };
    const nodeOptions = { retryPolicy: { initialInterval: 1, jitter: false, logWarning: false } };
    return graphOf({ guard, tools, nodeOptions }).run([[CHARGE, ["list_charges", { customer: "c1" }]]]);
  });
  assert.match(shown[0], /ch_1.*had run before/s);
});

test("a checkpoint from before the call is resumed", async (t) => {
  const { shown } = await twiceThenOnce(t, undefined, [], async (bank, guard) => {
    const { run, graph } = graphOf({ guard, tools: bankTools(bank) });
    const saver = graph.checkpointer;
    const [put, putWrites] = [saver.put, saver.putWrites];
    // As if the process had died once the tool had run: nothing more is saved.
    const whileAlive =
      (save) =>
      (...given) =>
        bank.requests > 0 ? Promise.reject(new Error("died")) : save.apply(saver, given);
    Object.assign(saver, { put: whileAlive(put), putWrites: whileAlive(putWrites) });
    await assert.rejects(run([CHARGE], { durability: "sync" }), /died/);
    Object.assign(saver, { put, putWrites });
    return run([], { input: null });
  });
  assert.match(shown[0], /ch_1.*had run before/s);
});

test("a tool's own timeout", async (t) => {
  // The framework's timer does not keep a process alive, as a real request would.
  const alive = setInterval(() => {}, 1000);
  t.after(() => clearInterval(alive));
  const { shown } = await twiceThenOnce(t, undefined, ["slow"], (bank, guard) => {
    const retry = () => bank.land() ?? CHARGE;
    const tools = bankTools(bank, { extra: { defaultConfig: { timeout: 500 } } });
    return agentOf({ guard, tools }).run([CHARGE, retry]);
  });
  assert.match(shown[0], /is unknown/);
});

test("a rule's question interrupts the graph, and each call gets its own answer", async (t) => {
  for (const make of [agentOf, graphOf]) {
    const [guard, bank] = [await open(t, policies.asks), new Bank()];
    const { run } = make({ guard, tools: bankTools(bank), options: { approvals: true } });
    let { state } = await run([[large("ann"), large("eve")]]);
    assert.equal(bank.requests, 0);
    while (state.__interrupt__) {
      for (const { value } of state.__interrupt__)
        await guard[value.args.customer === "ann" ? "approve" : "reject"](value.write);
      ({ state } = await run([], { input: null }));
    }
    assert.deepEqual(
      [bank.charges.map(({ customer }) => customer), (await states(guard)).sort()],
      [["ann"], ["applied", "rejected"]],
    );
  }
});

test("a tool's own interrupt, and the framework's approvals, are resumed", async (t) => {
  const [guard, bank] = [await open(t, labelling()), new Bank()];
  const tools = bankTools(bank, { run: (args) => bank.charge({ ...args, amount: interrupt("How much?") }) });
  const { run } = agentOf({ guard, tools, middleware: [humanInTheLoopMiddleware({ interruptOn: { charge: true } })] });
  await run([CHARGE]);
  const { state } = await run([], { input: new Command({ resume: { decisions: [{ type: "approve" }] } }) });
  assert.equal(state.__interrupt__[0].value, "How much?");
  await run([], { input: new Command({ resume: 7 }) });
  assert.deepEqual([bank.charges.map(({ amount }) => amount), await states(guard)], [[7], ["applied"]]);
});

test("an artifact is untouched, a command's message is labelled, and a program gets the result itself", async (t) => {
  const [guard, bank] = [await open(t, labelling()), new Bank()];
  const tools = bankTools(bank, {
    run: () => ["paid", { mark: "⟦" }],
    extra: { responseFormat: "content_and_artifact" },
  });
  tools.refund.run = (_, { toolCall }) =>
    new Command({ update: { messages: [new ToolMessage({ content: "refunded", tool_call_id: toolCall.id })] } });
  const { run, through } = agentOf({ guard, tools });
  const { shown, state } = await run([CHARGE, ["refund", { charge: "ch_1" }]]);
  assert.deepEqual(
    [shown.map((text) => labelIn(text).inside), state.messages[2].artifact],
    [["paid", "refunded"], { mark: "⟦" }],
  );
  assert.deepEqual(await through[1].invoke({ customer: ORDER.customer }), { data: [] });
});

test("the tools of `@langchain/mcp-adapters`: errors, hints, dropped keys and read-backs", async (t) => {
  const tell = (steps) => async (bank, guard) => {
    const more = await loadMcpTools("bank", await clients["version 2"].connect(t, bank));
    return agentOf({ guard, tools: {}, more, options: { server: "bank" } }).run(steps);
  };
  const { guard } = await twiceThenOnce(
    t,
    policies.meta,
    ["lose-answer"],
    tell([["statement", { customer: "c1" }], CHARGE, CHARGE]),
  );
  assert.deepEqual(await states(guard), ["unknown"]);
  const { shown } = await tell([CHARGE])(new Bank("lose-answer"), await reading(t));
  assert.match(shown[0], /ch_1.*a read-back/s);
});
