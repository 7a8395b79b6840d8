// The two things that no tool is told: that a person refused its call, and that the run is ending.

import { type LanguageModelMiddleware, type ModelMessage, wrapLanguageModel } from "ai";
import { Adapter } from "../adapter/index.js";
import { DEFAULT_SCOPE } from "../core/core.js";
import type { Guard } from "../guard/guard.js";
import { deniedCalls } from "./history.js";

export interface GuardModelOptions {
  /** The conversation, as given to `guardTools`. By default, the `Guard.scope` that the run is in. */
  scope?: string;
}

type Model = Parameters<typeof wrapLanguageModel>[0]["model"];
type Params = Parameters<NonNullable<LanguageModelMiddleware["wrapGenerate"]>>[0]["params"];

const NOTICE_ID = "onceguard";

/** The same model, whose last answer carries the certificate's notice if there is one. */
export function guardModel(
  guard: Guard,
  model: Model,
  options: GuardModelOptions = {},
): ReturnType<typeof wrapLanguageModel> {
  if (typeof model !== "object") throw new TypeError("`guardModel` takes a provider's model, not a model's name");
  const adapter = new Adapter(guard, [], options);
  const middleware: LanguageModelMiddleware = {
    async transformParams({ params }) {
      await adapter.reject(deniedCalls(params.prompt as ModelMessage[]));
      return params;
    },
    async wrapGenerate({ doGenerate, params }) {
      const result = await doGenerate();
      const text = result.content.some(callsTool) ? undefined : await closingText(adapter, undefined, params);
      return text ? { ...result, content: [...result.content, { type: "text", text }] } : result;
    },
    async wrapStream({ doStream, params }) {
      // Whoever reads the stream may be outside the scope.
      const scope = adapter.scope() ?? DEFAULT_SCOPE;
      const result = await doStream();
      let goesOn = false;
      const stream = result.stream.pipeThrough(
        new TransformStream({
          async transform(part, controller) {
            goesOn ||= callsTool(part);
            const delta = part.type === "finish" && !goesOn && (await closingText(adapter, scope, params));
            if (delta) {
              controller.enqueue({ type: "text-start", id: NOTICE_ID });
              controller.enqueue({ type: "text-delta", id: NOTICE_ID, delta });
              controller.enqueue({ type: "text-end", id: NOTICE_ID });
            }
            controller.enqueue(part);
          },
        }),
      );
      return { ...result, stream };
    },
  };
  return wrapLanguageModel({ model, middleware });
}

function callsTool(part: { type: string; providerExecuted?: boolean }): boolean {
  return part.type === "tool-call" && !part.providerExecuted;
}

/** What to add to the answer. */
async function closingText(adapter: Adapter, scope: string | undefined, params: Params): Promise<string | undefined> {
  const notice = await adapter.closingNotice(scope);
  // Text after a structured answer would break its parsing.
  return notice && params.responseFormat?.type !== "json" ? `\n\n${notice}` : undefined;
}
