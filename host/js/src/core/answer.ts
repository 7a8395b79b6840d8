// Turns the guard's answer into a value or an error. The words are the guard's; only their place is chosen here.

import type { Answer } from "./driver.js";
import {
  ApprovalNeededError,
  type CallError,
  CallFailedError,
  GuardFailedError,
  HeldError,
  OutcomeUnknownError,
  RefusedError,
} from "./errors.js";
import { decode } from "./json.js";

/** The codes under which a notice with no result is a success. */
const SUCCESSES = ["replayed", "joined", "recovered"];

/** Any other code, and any that a later guard adds, goes by its effect. */
const ERRORS: Record<string, typeof CallError> = {
  "needs-confirmation": HeldError,
  "needs-approval": ApprovalNeededError,
  blocked: HeldError,
  failed: CallFailedError,
  "not-applied": CallFailedError,
  undone: CallFailedError,
  "ledger-error": GuardFailedError,
  "guard-error": GuardFailedError,
};

export function isError({ outcome, code }: Answer): boolean {
  return outcome ? outcome.kind === "raised" || outcome.kind === "not-sent" : !SUCCESSES.includes(code);
}

/** What the tool said, if anything, and then the notice. */
export function errorText({ outcome, notice, cause }: Answer): string {
  const isMessage = outcome?.kind === "raised" || outcome?.kind === "not-sent";
  const said = isMessage ? JSON.parse(outcome.value).message : outcome?.value;
  return [said ?? (cause as Error | undefined)?.message, notice].filter(Boolean).join("\n\n");
}

/** The result that the caller may go on with. What the guard has no notice for comes through as the tool gave it. */
export function resultOf(answer: Answer): unknown {
  const { own, outcome, notice, effect, code } = answer;
  if (own && "error" in own && notice === undefined) throw own.error;
  if (isError(answer) || (notice !== undefined && effect !== "applied")) {
    const Kind = ERRORS[code] ?? (effect === "unknown" ? OutcomeUnknownError : RefusedError);
    const cause = own ? ("error" in own ? own.error : own.value) : answer.cause;
    throw new Kind(errorText(answer), answer, cause === undefined ? undefined : { cause });
  }
  return own && "value" in own ? own.value : outcome && decode(outcome.value);
}
