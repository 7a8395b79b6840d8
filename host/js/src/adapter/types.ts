// What an adapter tells the base. `Frame` is whatever its framework gives a tool beside the arguments.

import type { CallContext, ToolDefinition } from "../core/types.js";

export interface AdapterOptions {
  /** The conversation. By default the framework's own, or else the `Guard.scope` that the run is in. */
  scope?: string;
  /** Part of each write's identity, for tools of one name on several services. */
  server?: string;
  context?: CallContext;
}

/** What a tool returned or threw. */
export type Ending = { value: unknown } | { error: unknown };

/**
 * `unknown` says that the tool may have run and gave no result, and `suspended` that it stopped for input. An error that
 * is a `NotSentError` says that the framework refused the arguments.
 */
export type Report = Ending | { unknown: Error } | { suspended: true };

/** One of the agent's tools. The guard may also run it as a read-back or an undo. */
export interface AgentTool<Frame = unknown> {
  name: string;
  definition(): Omit<ToolDefinition, "name"> | Promise<Omit<ToolDefinition, "name">>;
  /** Runs the tool once, with no retry. */
  run(args: Record<string, unknown>, attempt: Attempt<Frame>): unknown;
  /** Names the MCP client that it came from. Such a tool gets no key in a header, and learns only from its own kind. */
  client?: string | undefined;
  /** It needs a person's leave, so it is not read in the background. */
  needsApproval?: boolean;
}

/** One run of a tool. */
export interface Attempt<Frame = unknown> {
  /** True for the model's own call. Otherwise the guard made up the arguments, and no schema has seen them. */
  isOwn: boolean;
  /** True for a read that the guard makes by itself, which no person has approved. */
  isRead: boolean;
  /** That of the call which led to this run. A run with no call, as for `Guard.undo`, has none. */
  frame: Frame | undefined;
  signal: AbortSignal | undefined;
  /** Tells the guard what happened, where the framework makes that look like something else. */
  report(what: Report): void;
  /** For a tool that awaits something before it sends. */
  throwIfLate(): void;
}

export interface ModelCall<Frame = unknown> {
  tool: string;
  args: object;
  /** The model's id for the call. */
  id?: string | undefined;
  /**
   * Any JSON that tells this call from others of its scope with that id, and that is the same when the run is resumed.
   * Without it retries are caught, but a replay is taken for a new call.
   */
  position?: unknown;
  /** The framework's name for the conversation. */
  scope?: string | undefined;
  signal?: AbortSignal | undefined;
  /** A person has said yes to this very call, which answers a rule's `ask`. */
  isApproved?: boolean | undefined;
  frame?: Frame;
}
