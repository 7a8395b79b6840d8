// What `toModelOutput` gives, in the AI SDK and in Mastra.

import type { ToolAnswer } from "./answer.js";
import type { Wording } from "./wording.js";

export interface ModelOutput {
  type: string;
  value?: unknown;
}

/** What these frameworks show for a tool that has no `toModelOutput`. */
export function plainOutput(output: unknown): ModelOutput {
  if (typeof output === "string") return { type: "text", value: output };
  return { type: "json", value: JSON.parse(JSON.stringify(output) ?? "null") };
}

export function worded(output: ModelOutput, wording: Wording): ModelOutput {
  const { type, value } = output;
  if (wording.isPlain) return output;
  if (type === "content") return { ...output, value: wording.showParts(value as unknown[]) };
  const text = type === "text" || type === "error-text" ? (value as string) : JSON.stringify(value);
  return { ...output, type: type.startsWith("error") ? "error-text" : "text", value: wording.show(text) };
}

/** `convert` is the tool's own `toModelOutput`, which expects the tool's own shape and not that of a read-back. */
export async function modelOutput(
  answer: ToolAnswer,
  convert: (() => ModelOutput | PromiseLike<ModelOutput> | undefined) | undefined,
): Promise<ModelOutput> {
  const converted = answer.own || answer.details.origin === "tool" ? await convert?.() : undefined;
  if (converted) return worded(converted, answer);
  return answer.isPlain ? plainOutput(answer.value()) : { type: "text", value: answer.show(answer.text) };
}
