// The two things that no tool is told: that a person refused its call, and that the run is ending.

import { type LanguageModelMiddleware, type ModelMessage, wrapLanguageModel } from "ai";
import { APPROVER, DEFAULT_SCOPE } from "../core/core.js";
import { OnceguardError } from "../core/errors.js";
import { coreOf, type Guard } from "../node/guard.js";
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
  const currentScope = () => options.scope ?? coreOf(guard).scopes.getStore()?.name ?? DEFAULT_SCOPE;
  const middleware: LanguageModelMiddleware = {
    async transformParams({ params }) {
      await rejectDenied(guard, currentScope(), params).catch(coreOf(guard).host().warn);
      return params;
    },
    async wrapGenerate({ doGenerate, params }) {
      const result = await doGenerate();
      const text = result.content.some(callsTool) ? undefined : await closingText(guard, currentScope(), params);
      return text ? { ...result, content: [...result.content, { type: "text", text }] } : result;
    },
    async wrapStream({ doStream, params }) {
      // Whoever reads the stream may be outside the scope.
      const scope = currentScope();
      const result = await doStream();
      let goesOn = false;
      const stream = result.stream.pipeThrough(
        new TransformStream({
          async transform(part, controller) {
            goesOn ||= callsTool(part);
            const delta = part.type === "finish" && !goesOn && (await closingText(guard, scope, params));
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

/** What to add to the answer. A guard that cannot certify says that, and the run keeps its answer. */
async function closingText(guard: Guard, scope: string, { responseFormat }: Params): Promise<string | undefined> {
  const { notice } = await coreOf(guard).review({ command: "certify", scope });
  if (!notice) return undefined;
  coreOf(guard).host().warn(new OnceguardError(notice));
  // Text after a structured answer would break its parsing.
  return responseFormat?.type === "json" ? undefined : `\n\n${notice}`;
}

async function rejectDenied(guard: Guard, scope: string, { prompt }: Params): Promise<void> {
  const denied = deniedCalls(prompt as ModelMessage[]);
  if (denied.length === 0) return;
  for (const { id, state, call_id } of await guard.list({ scope, open: true })) {
    if (state === "waiting" && denied.includes(call_id as string)) await guard.reject(id, { by: APPROVER });
  }
}
