// Turns the guard's answer into a tool's result. The words are the guard's; only their place is chosen here.

import type { Wording } from "../adapter/wording.js";
import { errorText, isError } from "../core/answer.js";
import type { Answer } from "../core/driver.js";
import { encode, isObject } from "../core/json.js";
import { type Client, kindOf, type ToolResult, validatorOf } from "./sdk.js";

/** Members that servers use to wrap a bare result. Under any other name, text would pass for a fact such as an id. */
const WRAPPERS = ["result", "content", "text", "message", "output", "value", "data"];

const block = (text: string) => ({ type: "text", text });

/** An error that comes with a notice becomes a result, since a model is shown results and may never see a throw. */
export async function present(
  answer: Answer,
  wording: Wording,
  client: Client,
  outputSchema: object | undefined,
): Promise<ToolResult> {
  const { own, outcome, notice, details } = answer;
  if (isError(answer)) {
    return { content: [block(wording.show(errorText({ ...answer, notice: undefined }) || undefined))], isError: true };
  }
  const value: unknown = own && "value" in own ? own.value : JSON.parse(outcome?.value ?? "null");
  if (outcome && outcome.kind !== "returned") return value as ToolResult;

  const isToolsOwn = (own || (details.origin ?? "tool") === "tool") && isObject(value) && Array.isArray(value.content);
  const text = typeof value === "string" ? value : value === null ? undefined : outcome?.value;
  const result: ToolResult = isToolsOwn ? value : { content: text === undefined ? [] : [block(text)] };
  if (!isToolsOwn && outputSchema) {
    const accepts = await validatorOf(client, outputSchema).catch(() => () => false);
    const structured = shapes(outputSchema, value, text ?? notice ?? "").find(accepts);
    if (structured !== undefined) result.structuredContent = structured;
  }
  return worded(result, wording);
}

/** A task's handle or a request for input is left as it is. */
export function worded<Result extends ToolResult>(result: Result, wording: Wording): Result {
  if (wording.isPlain || kindOf(result) !== "returned") return result;
  const given = Array.isArray(result.content) ? result.content : [];
  // Some harnesses show the structured content only where there is no other, and a label would then hide it.
  const isHidden = given.length === 0 && result.structuredContent !== undefined && wording.notice === undefined;
  return { ...result, content: wording.showParts(isHidden ? [block(encode(result.structuredContent).text)] : given) };
}

/** The natural shapes of a result that the guard built, best first. With no value, `text` is all there is to show. */
function shapes(schema: object, value: unknown, text: string): unknown[] {
  const members = Object.keys((schema as { properties?: object }).properties ?? {});
  const wrappers = members.filter((name) => WRAPPERS.includes(name));
  const wrapped = (members.length === 1 ? members : wrappers).flatMap((name) => [
    { [name]: value },
    { [name]: [value] },
  ]);
  const ofValue =
    value === null ? [] : [value, ...(isObject(value) && "result" in value ? [value.result] : []), ...wrapped];
  return [...ofValue, ...wrappers.map((name) => ({ [name]: text })), {}];
}
