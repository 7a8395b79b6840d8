// What a tool gave, in the forms that wit/guard.wit asks for.

import { NotSentError } from "./errors.js";
import { encode, isObject } from "./json.js";
import type { Outcome } from "./wit.js";

const MAX_CAUSES = 4;
/** A longer `type`, `code` or `status` is not one. */
const MAX_LABEL_BYTES = 256;

/** The tool's own object or error, for handing over as it came. */
export type Own = { value: unknown } | { error: unknown };

export interface Result {
  outcome: Outcome;
  own: Own;
}

/** The request may have left, and no result will come. */
export interface Silence {
  silence: string;
  error?: unknown;
}

export function returned(value: unknown, kind: Outcome["kind"] = "returned"): Result {
  const { text, loss } = encode(value);
  return { outcome: { kind, value: text, lossy: loss !== undefined }, own: { value } };
}

/** `type` replaces the error's own name. */
export function raised(error: unknown, type?: string): Result {
  const chain = causes(error);
  const message = chain.map(textOf).join(": ").toWellFormed();
  if (error instanceof NotSentError) {
    return { outcome: { kind: "not-sent", value: JSON.stringify({ message }), lossy: false }, own: { error } };
  }
  const links = chain.filter(isObject);
  const code = links.map((link) => link.code).find((it) => typeof it === "string" || Number.isFinite(it));
  const statuses = links.flatMap((link) => [
    link.status,
    link.statusCode,
    isObject(link.response) && link.response.status,
  ]);
  const value = JSON.stringify({ type: type ?? typeOf(error), message, code, status: statuses.find(Number.isInteger) });
  return { outcome: { kind: "raised", value, lossy: false }, own: { error } };
}

export function notSent(message: string): Result {
  return raised(new NotSentError(message));
}

/** `fetch` says only "fetch failed", and keeps what happened in a cause. */
function causes(error: unknown): unknown[] {
  const chain = [error];
  for (let link = error; isObject(link) && link.cause != null && chain.length <= MAX_CAUSES; link = link.cause) {
    chain.push(link.cause);
  }
  return chain;
}

function textOf(error: unknown): string {
  if (typeof error === "string") return error;
  if (isObject(error) && typeof error.message === "string") return error.message;
  return typeof error === "object" ? encode(error).text : String(error);
}

/** Many libraries subclass `Error` and leave its name. */
function typeOf(error: unknown): string {
  if (!isObject(error)) return typeof error;
  return typeof error.name === "string" && error.name !== "Error" ? error.name : error.constructor?.name || "Error";
}

/** No UTF-16 code unit takes more than three bytes, so most texts need not be encoded to be measured. */
function fits(text: string, maxBytes: number): boolean {
  return text.length * 3 <= maxBytes || (text.length <= maxBytes && new TextEncoder().encode(text).length <= maxBytes);
}

/** Cuts an oversized outcome before the guard sees it. The agent still gets the whole. */
export function cutToFit(outcome: Outcome, maxBytes: number): Outcome {
  if (fits(outcome.value, maxBytes)) return outcome;
  // Escaping can turn one byte into six.
  const start = (text: string) =>
    text.slice(0, new TextEncoder().encodeInto(text, new Uint8Array(maxBytes >>> 3)).read);
  const members: Record<string, unknown> = outcome.value.startsWith("{") ? JSON.parse(outcome.value) : {};
  const label = (name: string) => (fits(encode(members[name]).text, MAX_LABEL_BYTES) ? members[name] : undefined);
  const value =
    outcome.kind === "raised" || outcome.kind === "not-sent"
      ? { type: label("type"), code: label("code"), status: label("status"), message: start(String(members.message)) }
      : { isError: members.isError === true, content: [{ type: "text", text: start(outcome.value) }] };
  return { kind: outcome.kind, value: JSON.stringify(value), lossy: true };
}
