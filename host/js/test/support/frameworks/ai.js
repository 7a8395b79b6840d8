import { generateText, stepCountIs, tool } from "ai";
import { guardModel, guardTools } from "onceguard/ai";
import { mapTools, script } from "../script.js";
import { modelOf } from "./model.js";

globalThis.AI_SDK_LOG_WARNINGS = false;

export const ORIGIN = import.meta.resolve("ai");

export function agentOf({ guard, tools: given }) {
  const make = (name, { schema, run }) => [name, tool({ inputSchema: schema, execute: (args) => run(args) })];
  const plain = Object.fromEntries(mapTools(given, make));
  const tools = guard ? guardTools(guard, plain) : plain;
  const messages = [];
  async function run(steps, { scope = "chat", signal } = {}) {
    const playing = script(steps);
    const model = guard
      ? guardModel(
          guard,
          modelOf(() => playing),
        )
      : modelOf(() => playing);
    messages.push({ role: "user", content: "Go on." });
    const start = () =>
      generateText({ model, tools, messages: [...messages], stopWhen: stepCountIs(20), abortSignal: signal });
    const { text } = await (guard ? guard.scope(scope, start) : start());
    return { shown: playing.shown, closing: text };
  }
  return { run, through: tools };
}
