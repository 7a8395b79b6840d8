import type { Details, Diagnostic, Place, Reply } from "./types.js";
import type { Effect } from "./wit.js";

/** Every error of this package. */
export class OnceguardError extends Error {
  override name = "OnceguardError";
}

/** A policy, a task or an option is wrong, or its file cannot be read. */
export class PolicyError extends OnceguardError {
  override name = "PolicyError";
  readonly diagnostics: Diagnostic[];

  constructor(diagnostics: Diagnostic[]) {
    super(diagnostics.map(describe).join("\n"));
    this.diagnostics = diagnostics;
  }
}

function describe({ message, help, place, related }: Diagnostic): string {
  const at = ({ file, line, column }: Place) => `${file}:${line}:${column}`;
  return [place && `${at(place)}: `, message, related && `; see ${at(related)}`, help && ` (${help})`].join("");
}

/** The component is not a guard, is not trusted, or broke down in a hook. */
export class ComponentError extends OnceguardError {
  override name = "ComponentError";
}

/** The ledger cannot be used. */
export class LedgerError extends OnceguardError {
  override name = "LedgerError";
}

/** `onceguard/wire` gives it to a tool, in place of sending again a request that may have happened. */
export class RetryStoppedError extends OnceguardError {
  override name = "RetryStoppedError";
}

/** A review command was not carried out. */
export class CommandError extends OnceguardError {
  override name = "CommandError";
  readonly code: string;

  constructor(code: string, message: string) {
    super(message);
    this.code = code;
  }
}

/** The time to wait for a write's settlement has passed. */
export class NotSettledError extends OnceguardError {
  override name = "NotSettledError";
}

/** For a tool to throw when it knows that its request never left. */
export class NotSentError extends OnceguardError {
  override name = "NotSentError";
}

/**
 * A call that gave no result to go on with. The message is the tool's own error, if there was one, and then the
 * notice, so a framework that shows errors to the model needs nothing more.
 */
export class CallError extends OnceguardError implements Reply {
  override name = "CallError";
  readonly code: string;
  readonly effect: Effect;
  readonly notice: string | undefined;
  readonly details: Details;

  constructor(message: string, reply: Reply, options?: ErrorOptions) {
    super(message, options);
    this.code = reply.code;
    this.effect = reply.effect;
    this.notice = reply.notice;
    this.details = reply.details;
  }
}

/** The write may have happened, or may yet. */
export class OutcomeUnknownError extends CallError {
  override name = "OutcomeUnknownError";
}

/** The call was not sent, and can go once it is confirmed or an earlier write is settled. */
export class HeldError extends CallError {
  override name = "HeldError";
}

/** A rule wants a person's approval. The question is `details.ask`. */
export class ApprovalNeededError extends HeldError {
  override name = "ApprovalNeededError";
}

/** The guard or its ledger broke, and nothing more was sent. An earlier attempt may have taken effect. */
export class GuardFailedError extends CallError {
  override name = "GuardFailedError";
}

/** The call was turned down: by a rule, a person, the halt switch or a limit. */
export class RefusedError extends CallError {
  override name = "RefusedError";
}

/** The write was not applied or was undone, or this call replays one that ended in an error. */
export class CallFailedError extends CallError {
  override name = "CallFailedError";
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
