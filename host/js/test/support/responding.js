// What the scripted models of the AI SDK share. It imports nothing, since it is also bundled for workerd.

const usage = { inputTokens: { total: 1 }, outputTokens: { total: 1 } };

/** A model's two methods. `next` gives a step's `calls` and `finishReason`, and a step with no calls says `answer`. */
export function responding(next, answer) {
  return {
    async doGenerate(options) {
      const { calls, finishReason } = next(options);
      return {
        content: calls.length > 0 ? calls : [{ type: "text", text: answer }],
        finishReason,
        usage,
        warnings: [],
      };
    },
    async doStream(options) {
      const { calls, finishReason } = next(options);
      const said = ["text-start", "text-delta", "text-end"].map((type) => ({ type, id: "answer", delta: answer }));
      const parts = [...(calls.length > 0 ? calls : said), { type: "finish", finishReason, usage }];
      return { stream: ReadableStream.from(parts) };
    },
  };
}
