import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { createMCPClient } from "@ai-sdk/mcp";
import { convertToModelMessages, generateText, Output, stepCountIs, streamText, ToolLoopAgent, tool } from "ai";
import { currentRequest } from "onceguard";
import { guardModel, guardTools } from "onceguard/ai";
import { z } from "zod";
import { answered, bankTools, PROMPT, run, scripted } from "./support/agent.js";
import { agentOf } from "./support/frameworks/ai.js";
import { serve } from "./support/mcp.js";
import { labelIn, labelling, stories } from "./support/stories.js";
import { Bank, folder, ORDER, open, openWithStory, policies, register, states, until } from "./support/world.js";

stories("the AI SDK", agentOf);

const CHARGE = ["charge", ORDER];
const idIn = (notice) => notice.match(/id "(\w+)"/)[1];

/** Runs a story without the guard, where it must charge twice, and then with it. Gives what the second run gave. */
async function twiceThenOnce(t, policy, faults, story) {
  const bare = new Bank(...faults);
  await story(bare, (tools) => tools);
  assert.equal(bare.charges.length, 2, "without the guard");
  const [guard, bank] = [await open(t, policy), new Bank(...faults)];
  const ended = await story(bank, (tools) => guardTools(guard, tools, { scope: "chat" }));
  assert.equal(bank.charges.length, 1, "with the guard");
  return { guard, ...ended };
}

test("the guard is told the description of a tool, and of a function", async (t) => {
  for (const [description, charges] of [
    ["Charges a card.", 0],
    ["Takes a fee.", 2],
  ]) {
    const [guard, bank] = [await open(t, policies.deniesIfDescribed), new Bank()];
    await run(guardTools(guard, bankTools(bank, { description })), [CHARGE]);
    await register(guard, bank, { description })({ ...ORDER, amount: 1 }).catch(() => {});
    assert.equal(bank.charges.length, charges);
  }
});

test("the model sees the notice beside a value or an error that is handed over as it is", async (t) => {
  for (const [outcome, execute] of [
    ['returned="odd"', () => "odd"],
    ["raised", () => Promise.reject(new Error("odd"))],
  ]) {
    const story = `hook before-call => send 0 agent charge ${JSON.stringify(ORDER)}
hook after-result 0 ${outcome} => reply needs-release unknown as-returned notice=Read. details={"as_is":true}`;
    const tools = guardTools(await openWithStory(t, story), bankTools(new Bank(), { execute }));
    assert.match((await run(tools, [CHARGE])).shown[0], /odd\n\nRead\.$/);
  }
});

test("retry middleware above the guard", async (t) => {
  await twiceThenOnce(t, undefined, ["lose-answer"], (bank, wrap) => {
    const { charge } = wrap(bankTools(bank));
    const execute = (...call) => charge.execute(...call).catch(() => charge.execute(...call));
    return run({ charge: { ...charge, execute } }, [CHARGE]);
  });
});

test("a timed-out tool finishes late", async (t) => {
  // The SDK's timer does not keep a process alive, as a real request would.
  const alive = setInterval(() => {}, 1000);
  t.after(() => clearInterval(alive));
  const { guard, shown } = await twiceThenOnce(t, undefined, ["slow"], (bank, wrap) => {
    const execute = (input, { abortSignal }) =>
      new Promise((resolve, reject) => {
        abortSignal.addEventListener("abort", () => reject(abortSignal.reason));
        bank.charge(input).then(resolve);
      });
    const retry = () => {
      bank.land();
      return CHARGE;
    };
    return run(wrap(bankTools(bank, { execute })), [CHARGE, retry], { timeout: { toolMs: 1500 } });
  });
  assert.match(shown[1], /unknown/);
  assert.equal((await guard.certify("chat")).verdict, "unresolved");
});

test("a stopped run's tool finishes late, and the next run gets its result", async (t) => {
  const { shown } = await twiceThenOnce(t, undefined, ["slow"], async (bank, wrap) => {
    const [tools, stop] = [wrap(bankTools(bank)), new AbortController()];
    const first = run(tools, [CHARGE], { abortSignal: stop.signal }).catch(() => {});
    await bank.arrived;
    stop.abort();
    bank.land();
    await first;
    return run(tools, [CHARGE]);
  });
  assert.match(shown[0], /^\{"id":"ch_1"\}\n\nonceguard: .* was applied/);
});

test("an approved call is resumed twice", async (t) => {
  const { shown } = await twiceThenOnce(t, undefined, [], async (bank, wrap) => {
    const tools = () => wrap(bankTools(bank, { needsApproval: true }));
    const messages = answered((await run(tools(), [CHARGE])).saved);
    assert.equal(bank.requests, 0);
    await run(tools(), [], { messages });
    return run(tools(), [], { messages });
  });
  assert.match(shown[0], /had run before/);
});

test("a killed process is resumed from saved messages", async (t) => {
  const approved = answered((await run(bankTools(new Bank(), { needsApproval: true }), [CHARGE])).saved);
  for (const [dies, messages, steps, resumedSteps = steps] of [
    ["in the tool", PROMPT, [CHARGE]],
    ["after the tool", approved, []],
    ["after the tool", PROMPT, [[...CHARGE, "call_0"]]],
  ]) {
    for (const guarded of [false, true]) {
      const cwd = folder(t);
      const live = (life) =>
        spawnSync(
          process.execPath,
          [join(import.meta.dirname, "support/killed-agent.js"), JSON.stringify({ guarded, messages, ...life })],
          { cwd, encoding: "utf8" },
        );
      assert.equal(live({ dies, steps }).signal, "SIGKILL");
      const { stdout, stderr } = live({ steps: resumedSteps });
      assert.match(stdout, guarded ? /ch_1.*was applied/s : /ch_1/, stderr);
      assert.equal(readFileSync(join(cwd, "charges"), "utf8"), guarded ? "x" : "xx");
    }
  }
});

test("a rule's question becomes a request for approval", async (t) => {
  for (const approved of [true, false]) {
    const [guard, bank] = [await open(t, policies.asks), new Bank()];
    const tools = guardTools(guard, bankTools(bank), { scope: "chat", approvals: true });
    const { saved } = await run(tools, [
      [
        [...CHARGE, "small"],
        ["charge", { ...ORDER, amount: 5000 }],
      ],
    ]);
    assert.deepEqual([bank.charges.length, (await states(guard)).sort()], [1, ["applied", "waiting"]]);
    for (const _ of [1, 2]) await run(tools, [], { messages: answered(saved, approved) });
    assert.deepEqual(
      bank.charges.map(({ amount }) => amount),
      approved ? [500, 5000] : [500],
    );
  }
});

test("a refused approval rejects its write, and no other", async (t) => {
  const [guard, bank] = [await open(t, policies.asks), new Bank()];
  const tools = guardTools(guard, bankTools(bank), { scope: "chat", approvals: true });
  const large = (customer) => [["charge", { customer, amount: 5000 }, "call_0"]];
  await run(tools, large("c1"));
  const { saved } = await run(tools, large("c2"), { messages: [{ role: "user", content: "Charge c2." }] });
  const model = guardModel(guard, scripted([]), { scope: "chat" });
  await generateText({ model, tools, messages: answered(saved, false) });
  const writes = await Promise.all((await guard.list()).map(({ id }) => guard.show(id)));
  const byCustomer = Object.fromEntries(writes.map(({ args, state }) => [args.customer, state]));
  assert.deepEqual([byCustomer, bank.requests], [{ c1: "waiting", c2: "rejected" }, 0]);
});

test("a guarded model's last answer owns up to an unknown write, and to nothing else", async (t) => {
  for (const start of [generateText, streamText]) {
    for (const fault of ["lose-answer", undefined]) {
      const guard = await open(t);
      const model = guardModel(guard, scripted([CHARGE, ["list_charges", { customer: "c1" }]]));
      const tools = guardTools(guard, bankTools(new Bank(fault)));
      const ended = await guard.scope("chat", () =>
        start({ model, tools, messages: PROMPT, stopWhen: stepCountIs(9) }),
      );
      const texts = (await ended.steps).map(({ text }) => text);
      const { notice } = await guard.certify("chat");
      assert.equal(Boolean(notice), Boolean(fault));
      assert.deepEqual(texts, ["", "", fault ? `Done.\n\n${notice}` : "Done."]);
    }
  }
});

test("a structured answer stays whole, and its notice is a warning", async (t) => {
  const guard = await open(t);
  const { output } = await generateText({
    model: guardModel(guard, scripted([CHARGE], '{"paid":true}'), { scope: "chat" }),
    tools: guardTools(guard, bankTools(new Bank("lose-answer")), { scope: "chat" }),
    output: Output.object({ schema: z.object({ paid: z.boolean() }) }),
    messages: PROMPT,
    stopWhen: stepCountIs(9),
  });
  assert.deepEqual([output, guard.warnings], [{ paid: true }, [(await guard.certify("chat")).notice]]);
});

test("a guard that cannot certify says so, and the run keeps its answer", async (t) => {
  const guard = await open(t);
  await guard.close();
  const { text } = await generateText({ model: guardModel(guard, scripted([])), messages: PROMPT });
  assert.match(text, /^Done\.\n\nonceguard: /);
});

test("unless asked to, the adapter takes no approval from messages", async (t) => {
  const bank = new Bank();
  const tools = guardTools(await open(t, policies.asks), bankTools(bank, { needsApproval: true }), { scope: "chat" });
  const { saved } = await run(tools, [["charge", { ...ORDER, amount: 5000 }]]);
  assert.match((await run(tools, [], { messages: answered(saved) })).shown[0], /needs a person's approval/);
  assert.equal(bank.requests, 0);
});

test("a read-back runs through the same tools, with their defaults", async (t) => {
  const [guard, bank] = [await open(t, policies.readBack), new Bank("lose-answer")];
  const toModelOutput = ({ output }) => ({ type: "text", value: output.only.the.tools.shape });
  const { shown, result } = await run(guardTools(guard, bankTools(bank, { toModelOutput }), { scope: "chat" }), [
    CHARGE,
  ]);
  assert.match(shown[0], /ch_1.*\n\nonceguard: .*a read-back/);
  assert.deepEqual(result.steps[0].toolResults[0].output, { id: "ch_1", amount: 500 });
  assert.equal((await guard.certify("chat")).notice, null);
});

test("the tool can read its key, and is guarded once if its body is a guarded function", async (t) => {
  const [guard, bank] = [await open(t, policies.header), new Bank("lose-answer")];
  const execute = guard.tool("charge", (input) => bank.charge(input, currentRequest()));
  const { shown } = await run(guardTools(guard, bankTools(bank, { execute: (input) => execute(input) })), [CHARGE]);
  assert.match(shown[0], /ch_1/);
  assert.deepEqual([bank.requests, bank.charges.length, await states(guard)], [2, 1, ["applied"]]);
});

test("a tool whose input is bare text", async (t) => {
  const said = [];
  const say = tool({ inputSchema: z.string(), execute: (text) => said.push(text) });
  const { shown } = await run(guardTools(await open(t), { say }), [
    [
      ["say", "hello"],
      ["say", "hello"],
    ],
  ]);
  assert.deepEqual([said, shown[0]], [["hello"], "1"]);
  assert.match(shown[1], /not itself sent/);
});

test("an undo runs through the tools", async (t) => {
  const [guard, bank] = [await open(t, policies.undoable), new Bank()];
  const tools = guardTools(guard, bankTools(bank));
  await run(tools, [CHARGE]);
  await guard.undo((await guard.list())[0].id, { through: tools });
  assert.deepEqual(bank.refunds, ["ch_1"]);
  assert.throws(() => guardTools(guard, tools), /only once/);
});

test("streamText, a tool that streams, and the scope that the run is in", async (t) => {
  const [guard, bank] = [await open(t), new Bank("lose-answer")];
  async function* execute(input) {
    yield "charging";
    yield await bank.charge(input);
  }
  const tools = guardTools(guard, bankTools(bank, { execute }));
  const model = scripted([CHARGE, CHARGE, ["charge", { ...ORDER, customer: "c2" }]]);
  const { fullStream } = guard.scope("chat", () =>
    streamText({ model, tools, messages: PROMPT, stopWhen: stepCountIs(9) }),
  );
  const outputs = (await Array.fromAsync(fullStream)).filter((part) => part.preliminary).map((part) => part.output);
  assert.deepEqual(outputs, ["charging", "charging", { id: "ch_2" }]);
  assert.deepEqual([bank.charges.length, (await guard.list({ scope: "chat" })).length], [2, 2]);
});

test("the tools of `@ai-sdk/mcp`: hints, dropped keys and a retrying client", async (t) => {
  const [guard, bank] = [await open(t, policies.meta), new Bank("lose-answer")];
  const client = await createMCPClient({ transport: await serve(t, bank), maxRetries: 2 });
  const tools = guardTools(guard, await client.tools(), { scope: "chat", server: "bank", client });
  const { shown } = await run(tools, [["statement", { customer: "c1" }], CHARGE, CHARGE]);
  assert.match(shown[2], /not itself sent/);
  assert.deepEqual([bank.requests, await states(guard)], [1, ["unknown"]]);
  assert.match(guard.warnings.join(), /retries below the guard.*maxRetries/);
});

/** Tools that only note their calls, and fail as `fail` says. */
async function ordinary(t, steps, fail = () => {}, options = { scope: "chat" }) {
  const sent = [];
  const names = ["build", "edit", "scroll", "poll", "toggle", "click", "post"];
  const note = (name) => async (input) => fail(name, input, sent.push(name)) ?? "ok";
  const plain = Object.fromEntries(
    names.map((name) => [name, tool({ inputSchema: z.looseObject({}), execute: note(name) })]),
  );
  const tools = guardTools(await open(t), plain, options);
  return { sent, tools, ...(await run(tools, steps)) };
}

function raise(message) {
  throw new Error(message);
}

test("ordinary repeats are all sent with no notice, even under one call id", async (t) => {
  const calls = [
    ...["build", "edit", "build"].map((name) => [name, {}]),
    ...Array(5).fill(["scroll", { by: 1 }]),
    ...Array(20).fill(["poll", { job: 1 }]),
    ...[true, false, true].map((on) => ["toggle", { on }]),
    ...["Pay today", "Pay now please"].map((text) => ["post", { to: "ana", text }]),
  ];
  for (const id of [undefined, "call_0"]) {
    const { sent, shown } = await ordinary(
      t,
      calls.map((call) => [...call, id]),
    );
    assert.deepEqual([sent, shown], [calls.map(([name]) => name), calls.map(() => "ok")]);
  }
});

test("under one call id, a later turn and another conversation are not replays", async (t) => {
  const steps = [["scroll", {}, "call_0"]];
  const scoped = await ordinary(t, steps);
  await run(scoped.tools, steps, { messages: [...scoped.saved, ...PROMPT] });
  const unscoped = await ordinary(t, steps, undefined, {});
  await new ToolLoopAgent({ model: scripted(steps), tools: unscoped.tools }).generate({ messages: PROMPT });
  assert.deepEqual([scoped.sent.length, unscoped.sent.length], [2, 2]);
});

test("a plain error is fixed and the call sent again, even if it echoes `timed out`", async (t) => {
  const edit = ["edit", { old: "log('the job timed out')" }];
  const { shown } = await ordinary(t, [edit, edit], (_, { old }, count) =>
    count === 1 ? raise(`no match for: ${old}`) : undefined,
  );
  assert.deepEqual(shown, ["Error: no match for: log('the job timed out')", "ok"]);
});

test("a timed-out click is sent again after the agent's own release", async (t) => {
  const click = ["click", { on: "buy" }];
  const release = (notice) => [
    "onceguard",
    { action: "release", id: idIn(notice), outcome: "not-applied", evidence: "the cart is empty" },
  ];
  const { sent, shown } = await ordinary(t, [click, release, click], (_, __, count) =>
    count === 1 ? raise("timed out") : undefined,
  );
  assert.deepEqual([sent, shown[2]], [["click", "click"], "ok"]);
});

test("of ten parallel posts one times out, and nine are untouched", async (t) => {
  const posts = Array.from({ length: 10 }, (_, index) => ["post", { channel: "a", text: `post ${index}` }, "call_0"]);
  const { sent, shown } = await ordinary(t, [posts], (_, { text }) =>
    text === "post 3" ? raise("timed out") : undefined,
  );
  assert.deepEqual([sent.length, shown.filter((text) => text === "ok").length], [10, 9]);
});

test("a read-back may be a function of the guard's", async (t) => {
  const [guard, bank] = [await open(t, policies.readBack), new Bank("lose-answer")];
  register(guard, bank);
  await run(guardTools(guard, { charge: bankTools(bank).charge }), [CHARGE]);
  await until(async () => (await states(guard))[0] === "applied");
  assert.equal(bank.requests, 1);
});

test("a label is for the model alone, and is made again for messages that are rebuilt", async (t) => {
  const tools = guardTools(await open(t, labelling()), bankTools(new Bank()));
  const { result } = await run(tools, [CHARGE]);
  const [{ output }] = result.steps[0].toolResults;
  const part = { type: "tool-charge", toolCallId: "a", state: "output-available", input: ORDER, output };
  const rebuilt = await convertToModelMessages([{ role: "assistant", parts: [part] }], { tools });
  assert.deepEqual([output, labelIn(rebuilt[1].content[0].output.value).inside], [{ id: "ch_1" }, '{"id":"ch_1"}']);
});
