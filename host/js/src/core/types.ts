// The guard's JSON, as callers see it. Members keep the names that wit/guard.wit gives them, and more may come.

import type { Effect } from "./wit.js";

/** What to underline. Counted in characters, from 1. */
export interface Place {
  file: string;
  line: number;
  column: number;
  length: number;
  source: string;
}

export interface Diagnostic {
  message: string;
  help?: string;
  place?: Place;
  related?: Place;
}

/** A tool as MCP lists it. */
export interface ToolDefinition {
  name: string;
  description?: string;
  inputSchema?: object;
  outputSchema?: object;
  annotations?: { readOnlyHint?: boolean; idempotentHint?: boolean };
  /** Where an MCP server publishes a contract. */
  _meta?: Record<string, unknown>;
}

/** What travels beside a tool's arguments. */
export interface ToolRequest {
  /** The write's key, the same on every attempt. A read has none. */
  key: string | undefined;
  /** Headers that the tool must send: the caller's own, and the key if the contract puts it in one. */
  headers: Record<string, string>;
  /** The caller's signal. The guard's own timeout does not abort it, so that a late result is still heard. */
  signal: AbortSignal | undefined;
}

/** What the guard said of a call. */
export interface Reply {
  /** Why, as a stable code of wit/guard.wit; or `pass` for a read, or `guard-error` when the component failed. */
  code: string;
  effect: Effect;
  /** One paragraph for the model. */
  notice: string | undefined;
  details: Details;
}

/** The write that a call met, and the way forward. */
export interface Details {
  write?: string;
  state?: WriteState;
  key?: string;
  attempts?: number;
  /** Where a recorded result is from. */
  origin?: "tool" | "read-back" | "guard";
  /** The id to `confirm`. */
  hold?: string;
  /** The question for a person. On a yes, `approve` the write and make the call again. */
  ask?: string;
  /** The instant from which the same call may learn more. */
  retry_at?: number;
  /** The instant at which the write can be proven or presumed lost. */
  settles_at?: number;
  /** The guard goes on to learn from this write, in the background. */
  learn?: boolean;
  /** A reply with no result is an error. */
  is_error?: boolean;
  /** The write may have happened, and nobody knows. */
  in_doubt?: boolean;
  /** The program gets what the tool returned or threw, though there is a notice. */
  as_is?: boolean;
  [member: string]: unknown;
}

/** Later versions may add states. */
export type WriteState =
  | "waiting"
  | "rejected"
  | "in-flight"
  | "suspended"
  | "unknown"
  | "partial"
  | "applied"
  | "not-applied"
  | "failed"
  | "undone";

export interface Write {
  id: string;
  tool: string;
  server: string;
  scope: string;
  state: WriteState;
  open: boolean;
  /** It was in doubt, did not happen, and has been neither made again nor dropped. A 0.1.0 guard does not say. */
  owed?: boolean;
  /** An attempt was taken for lost without proof, so it may have happened twice. A 0.1.0 guard does not say. */
  presumed?: boolean;
  key: string;
  attempts: number;
  /** What it acts on, as JSON text for people. It ends in `…` if it was shortened. */
  target: string;
  [member: string]: unknown;
}

export interface Certificate {
  scope: string;
  verdict: "complete" | "stopped-safely" | "unresolved";
  /** What must be said before the run ends, or null if nothing must. */
  notice: string | null;
  unknown: Write[];
  /** The obligations of the task that are not met. */
  owed: string[];
  /** Why the verdict is not `complete`, in sentences. A 0.1.0 guard gives neither this nor the next two. */
  reasons?: string[];
  owed_writes?: Write[];
  presumed?: Write[];
  [member: string]: unknown;
}

/** Whatever policy expressions read as `context`. It may be stored, so it must hold no credential. */
export interface CallContext {
  /** Who is calling, for the audit log. */
  actor?: unknown;
  /** Writes of different tenants never meet. */
  tenant?: string;
  /** Milliseconds since the Unix epoch, after which nothing is sent. */
  deadline?: number;
  /** How long a `wait` of the guard's own tool may take. The default is 50 seconds. */
  patience_ms?: number;
  [member: string]: unknown;
}
