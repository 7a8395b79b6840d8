// Between what a server's handler gives and the guard's outcomes, in both directions.

import type { Answer } from "../core/driver.js";
import { encode, isObject } from "../core/json.js";
import { type Result, returned } from "../core/outcome.js";
import type { McpResult } from "./sdk.js";

const INTERNAL_ERROR = -32603;

export function resultOf(handled: Promise<McpResult>): Promise<Result> {
  return handled.then(
    (result) => returned(result, result.resultType === "input_required" ? "suspended" : "returned"),
    asErrorResponse,
  );
}

/** Just what the SDK would send. A cause or a class's name must not reach a repeat, since the first caller gets none. */
function asErrorResponse(error: unknown): Result {
  const { code, message, data } = isObject(error) ? error : ({} as Record<string, unknown>);
  const { text, loss } = encode({
    type: "jsonrpc",
    code: Number.isSafeInteger(code) ? code : INTERNAL_ERROR,
    message: String(message ?? "Internal error").toWellFormed(),
    data,
  });
  return { outcome: { kind: "raised", value: text, lossy: loss !== undefined }, own: { error } };
}

/** Gives the handler's result, or throws what the SDK turns into an error response. */
export function handOver({ own, outcome, notice }: Answer, fallback: string): McpResult {
  if (!outcome || outcome.kind === "not-sent") {
    return { content: [{ type: "text", text: notice ?? fallback }], isError: true };
  }
  if (own && "error" in own) throw own.error;
  if (own) return own.value as McpResult;
  const value = JSON.parse(outcome.value);
  if (outcome.kind === "raised") throw Object.assign(new Error(value.message), { code: value.code, data: value.data });
  return value;
}
