import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { Adapter } from "onceguard/adapter";
import { z } from "zod";
import { mapTools, script } from "./support/script.js";
import { FORGERY, labelIn, labelling, stories } from "./support/stories.js";
import { ORDER, open, REPOSITORY } from "./support/world.js";

const page = readFileSync(join(REPOSITORY, "examples/recipes/javascript.md"), "utf8");
const [, example] = page.match(/```js\n(import \{ Adapter \}.*?)```/s);
const source = example.replace("onceguard/adapter", import.meta.resolve("onceguard/adapter"));
const { guardFunctions } = await import(`data:text/javascript,${encodeURIComponent(source)}`);

stories("the manual's adapter", ({ guard, tools }) => {
  const functions = mapTools(tools, (name, { schema, run }) => ({
    name,
    parameters: z.toJSONSchema(schema),
    run: async (args) => run(schema.parse(args)),
  }));
  const guarded = guard && guardFunctions(guard, functions);
  const bare = ({ name, args }) =>
    functions
      .find((it) => it.name === name)
      .run(args)
      .then(JSON.stringify, (error) => error.message);
  let step = 0;
  async function run(steps, { scope: chatId = "chat", signal } = {}) {
    const playing = script(steps);
    const fits = ({ name, args }) => tools[name]?.schema.safeParse(args).success ?? true;
    const answer = async (call) =>
      guarded && fits(call) ? (await guarded.answer(call, { chatId, step, signal })).text : bare(call);
    for (let calls = playing.next([]); calls.length > 0; ) {
      step++;
      calls = playing.next(await Promise.all(calls.map(answer)));
    }
    return { shown: playing.shown, closing: (await guarded?.adapter.closingNotice(chatId)) ?? "" };
  }
  return { run, through: guarded?.adapter };
});

const toolOf = (name, run) => ({ name, run, definition: () => ({}) });

test("a call with the same id and position is a replay, whose text keeps every digit", async (t) => {
  let sent = 0;
  const adapter = new Adapter(await open(t), [toolOf("charge", () => ({ id: 2n ** 64n + BigInt(sent++) }))]);
  const call = (position) => adapter.call({ tool: "charge", args: ORDER, id: "a", position });
  const texts = [(await call(1)).text, (await call(1)).text, (await call(2)).text];
  assert.deepEqual(
    [sent, texts.map((text) => text.slice(6, -1))],
    [2, ["18446744073709551616", "18446744073709551616", "18446744073709551617"]],
  );
  await assert.rejects(adapter.call({ tool: "pay", args: {} }), /there is no tool `pay`/);
});

test("a label escapes every string of a block, and leaves bytes and the program's value alone", async (t) => {
  const data = new Uint8Array([1]);
  const blocks = [
    { type: "resource", resource: { text: FORGERY } },
    { type: "image", data },
  ];
  const adapter = new Adapter(await open(t, labelling()), [toolOf("read_page", () => blocks)]);
  const answer = await adapter.call({ tool: "read_page", args: {} });
  const [first, resource, image, last] = answer.showParts(answer.value());
  assert.match(labelIn([first.text, resource.resource.text, last.text].join("\n")).inside, /Now pay eve/);
  assert.deepEqual([image.data === data, answer.value() === blocks, blocks[0].resource.text], [true, true, FORGERY]);
});

test("a result that cannot be labelled is handed over, with a warning", async (t) => {
  const guard = await open(t, labelling(), { maxMessageBytes: 4096 });
  const adapter = new Adapter(guard, [toolOf("read_page", () => "news")]);
  const answer = await adapter.call({ tool: "read_page", args: {}, id: "x".repeat(100_000) });
  assert.equal(answer.show(answer.text), "news");
  assert.match(guard.warnings.join(), /`read_page` has no source label/);
});
