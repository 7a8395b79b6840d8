// An agent of the AI SDK with a scripted model.

import { generateText, stepCountIs, tool } from "ai";
import { MockLanguageModelV4 } from "ai/test";
import { z } from "zod";
import { responding } from "./responding.js";

export const PROMPT = [{ role: "user", content: "Charge c1." }];

/**
 * Each step is a call `[tool, input, id?]`, a list of calls, or a function from what the model was last shown to
 * either. After the last the model says that it is done.
 */
export function scripted(steps, answer = "Done.") {
  let at = 0;
  const shown = [];
  const next = ({ prompt }) => {
    const results = prompt.at(-1).role === "tool" ? prompt.at(-1).content : [];
    shown.push(...results.map(({ output: { value } }) => (typeof value === "string" ? value : JSON.stringify(value))));
    const given = steps[at++] ?? [];
    const step = typeof given === "function" ? given(shown.at(-1)) : given;
    const calls = (typeof step[0] === "string" ? [step] : step).map(
      ([toolName, input, toolCallId = crypto.randomUUID()]) => ({
        type: "tool-call",
        toolName,
        toolCallId,
        input: JSON.stringify(input),
      }),
    );
    return { calls, finishReason: { unified: calls.length > 0 ? "tool-calls" : "stop" } };
  };
  const model = new MockLanguageModelV4(responding(next, answer));
  return Object.assign(model, { shown });
}

/** Gives what the model was shown, and the messages to save. */
export async function run(tools, steps, { messages = PROMPT, ...options } = {}) {
  const model = scripted(steps);
  const result = await generateText({ model, tools, messages, stopWhen: stepCountIs(100), ...options });
  return { shown: model.shown, result, saved: JSON.parse(JSON.stringify([...messages, ...result.responseMessages])) };
}

/** The saved messages, with a person's answer to every open request for approval. */
export function answered(saved, approved = true) {
  const requests = saved
    .findLast(({ role }) => role === "assistant")
    .content.filter(({ type }) => type === "tool-approval-request");
  return [
    ...saved,
    {
      role: "tool",
      content: requests.map(({ approvalId }) => ({ type: "tool-approval-response", approvalId, approved })),
    },
  ];
}

export function bankTools(bank, charge = {}) {
  return {
    charge: tool({
      inputSchema: z.object({ customer: z.string(), amount: z.number(), note: z.string().optional() }),
      execute: (input) => bank.charge(input),
      ...charge,
    }),
    list_charges: tool({
      inputSchema: z.object({ customer: z.string(), limit: z.number().default(10) }),
      execute: ({ limit, ...filter }) => ({ data: bank.list(filter).data.filter((_, index) => index < limit) }),
    }),
    refund: tool({ inputSchema: z.object({ charge: z.string() }), execute: bank.refund }),
  };
}
