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

/** Any other code, and any that a later guard adds, goes by whether the write is in doubt. */
const ERRORS: Record<string, typeof CallError> = {
  "needs-confirmation": HeldError,
  "needs-approval": ApprovalNeededError,
  blocked: HeldError,
  pending: OutcomeUnknownError,
  suspended: OutcomeUnknownError,
  failed: CallFailedError,
  "not-applied": CallFailedError,
  undone: CallFailedError,
  "ledger-error": GuardFailedError,
  "guard-error": GuardFailedError,
};

/** The guard says these with each notice. Where it does not, as a 0.1.0 guard never does, they go by the reply. */
function marksOf({ details, code, effect }: Answer): { isError: boolean; inDoubt: boolean } {
  return {
    isError: details.is_error ?? !["replayed", "joined", "recovered"].includes(code),
    inDoubt: details.in_doubt ?? effect === "unknown",
  };
}

export function isError(answer: Answer): boolean {
  const kind = answer.outcome?.kind;
  return kind ? kind === "raised" || kind === "not-sent" : marksOf(answer).isError;
}

/** Throws the tool's own error if it is to reach the program as it is. Any notice then goes to `tell`. */
export function throwOwnError({ own, notice, details }: Answer, tell: (notice: string) => void): void {
  if (!own || !("error" in own) || (notice !== undefined && !details.as_is)) return;
  if (notice !== undefined) tell(notice);
  throw own.error;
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
  // The effect means nothing for the guard's own tool, whose code is `ok`.
  const isUnsettled = outcome && notice !== undefined && effect !== "applied" && code !== "ok" && !answer.details.as_is;
  if (isError(answer) || isUnsettled) {
    const Kind = ERRORS[code] ?? (marksOf(answer).inDoubt ? OutcomeUnknownError : RefusedError);
    const cause = own ? ("error" in own ? own.error : own.value) : answer.cause;
    throw new Kind(errorText(answer), answer, cause === undefined ? undefined : { cause });
  }
  return own && "value" in own ? own.value : outcome && decode(outcome.value);
}
