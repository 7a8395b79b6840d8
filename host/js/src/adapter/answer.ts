import { errorText, isError, resultOf } from "../core/answer.js";
import type { Label } from "../core/core.js";
import type { Answer } from "../core/driver.js";
import { messageOf } from "../core/errors.js";
import { encode, isObject } from "../core/json.js";
import type { Details } from "../core/types.js";
import type { Ending } from "./types.js";
import { Wording } from "./wording.js";

/** With these codes, an error that no outcome holds is the host's own and not a tool's. */
const HOST_ERRORS = ["invalid", "ledger-error", "guard-error"];

/**
 * Whether an answer holds anything that a tool said, and so gets a label.
 * @internal
 */
export function isFromTool({ outcome, cause, code }: Answer): boolean {
  if (outcome) return outcome.kind === "returned" || outcome.kind === "raised";
  return cause !== undefined && !HOST_ERRORS.includes(code);
}

/** How a model's call ended. */
export class ToolAnswer extends Wording {
  /** What this call's own run of the tool gave. A call that was held, replayed or read back has none. */
  readonly own: Ending | undefined;
  readonly details: Details;
  readonly #answer: Answer;
  readonly #ending: Ending;

  /** @internal */
  constructor(answer: Answer, label: Label | undefined) {
    super(label, answer.notice);
    this.#answer = answer;
    this.own = answer.own;
    this.details = answer.details;
    try {
      const value = resultOf(answer);
      // Frameworks write a result with `JSON.stringify`, which throws on a BigInt.
      this.#ending = { value: answer.own ? value : JSON.parse(answer.outcome?.value ?? "null") };
    } catch (error) {
      this.#ending = { error };
    }
  }

  /** The model is to be shown an error. */
  get isError(): boolean {
    return "error" in this.#ending;
  }

  /** What the tool said, if anything: its result as text with every digit, or its error's message. */
  get text(): string | undefined {
    const { own, outcome, notice } = this.#answer;
    if (own && "error" in own && notice === undefined) return messageOf(own.error);
    if (isError(this.#answer)) return errorText({ ...this.#answer, notice: undefined }) || undefined;
    if (own && "value" in own) return typeof own.value === "string" ? own.value : encode(own.value).text;
    return outcome && recordedText(outcome.value);
  }

  /** The result for a program. An error that it throws has the label and the notice in its message. */
  value(): unknown {
    if ("value" in this.#ending) return this.#ending.value;
    const { error } = this.#ending;
    if (this.isPlain) throw error;
    const message = this.show(this.text);
    // The tool may keep its own error, or throw it again, so that one is not changed.
    const isTheTools = this.own && "error" in this.own && this.own.error === error;
    throw isTheTools ? new Error(message, { cause: error }) : Object.assign(error as Error, { message });
  }
}

/** A tool that answered with blocks of text is replayed as that text. */
function recordedText(json: string): string {
  const value: unknown = JSON.parse(json);
  if (typeof value === "string") return value;
  const parts = isObject(value) && Array.isArray(value.content) ? value.content : [];
  const isText = parts.length > 0 && parts.every((part) => part?.type === "text");
  const isBare = isText && Object.keys(value as object).every((name) => ["content", "isError"].includes(name));
  return isBare ? parts.map((part) => part.text).join("\n") : json;
}
