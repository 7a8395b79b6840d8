export type { Clock } from "./core/clock.js";
export {
  ApprovalNeededError,
  CallError,
  CallFailedError,
  CommandError,
  ComponentError,
  GuardFailedError,
  HeldError,
  LedgerError,
  NotSentError,
  NotSettledError,
  OnceguardError,
  OutcomeUnknownError,
  PolicyError,
  RefusedError,
  RetryStoppedError,
} from "./core/errors.js";
export { currentRequest } from "./core/request.js";
export type {
  CallContext,
  Certificate,
  Concern,
  Decision,
  Details,
  Diagnostic,
  Guide,
  ListFilter,
  Place,
  Reply,
  ToolDefinition,
  ToolRequest,
  Write,
  WriteState,
} from "./core/types.js";
export type { Document, Effect } from "./core/wit.js";
export {
  type BackgroundOptions,
  type CallOptions,
  type DecisionOptions,
  Guard,
  type GuardedFunction,
  type ResolveOptions,
  type RunOptions,
  type ServiceWord,
  type SettlementOptions,
  type ShowOptions,
  type ToolOptions,
} from "./guard/guard.js";
export type { GuardOptions } from "./guard/options.js";
