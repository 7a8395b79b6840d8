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
  /** The instant by which the write is to be read back in the background. */
  sweep_at?: number;
  /** What to ask, when only a person can say whether the write happened. `resolve` their choice with that `attempt`. */
  question?: {
    text: string;
    write: string;
    attempt: number;
    choices: { outcome: "applied" | "not-applied"; label: string }[];
  };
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

/** Why a write may need a person. Later versions may add reasons. */
export type Concern =
  "unknown" | "approval" | "owed" | "partial" | "duplicated" | "contradicted" | "unverified" | "presumed";

/** A 0.1.0 guard takes only `scope` and `open`. */
export interface ListFilter {
  scope?: string;
  open?: boolean;
  /** Open or closed: duplicated, contradicted, presumed, owed, applied in part or released by the agent. */
  flagged?: boolean;
  tool?: string;
  server?: string;
  states?: WriteState[];
  /** A duration such as "2h", counted from the write's start. */
  olderThan?: string;
  newerThan?: string;
}

/** Something that a person can decide about a write. */
export interface Decision {
  command: "resolve" | "drop" | "approve" | "reject";
  outcome: "applied" | "not-applied" | "partly" | null;
  label: string;
  /** What it will cause. */
  effect: string;
  attempt: number;
  needs_items: boolean;
  /** Until this instant it needs `force`. */
  not_before: number | null;
}

/** Plain sentences for a person, which may change between releases. Show them as text. */
export interface Guide {
  why: string[];
  /** What the guard has read. */
  read: string[];
  /** Where to look. `from` and `until` bound when the record would have been made. */
  look: {
    text: string[];
    tool: string | null;
    args: unknown;
    marker: string | null;
    key: string | null;
    from: number | null;
    until: number | null;
  };
  decisions: Decision[];
}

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
  /** Its outcome is known. This and the members below come from `list`, `show`, `hear` and `settlement`, since 0.2.0. */
  settled?: boolean;
  erased?: boolean;
  tenant?: string;
  /** A person has seen its duplicate. */
  acknowledged?: boolean;
  /** One sentence for a person on how it stands. */
  headline?: string;
  concern?: Concern | null;
  /** An instant, or null while the guard or the agent is expected to settle it. */
  needs_person_since?: number | null;
  /** When it is next to be read back. */
  sweep_at?: number | null;
  /** Only from `show`. */
  guide?: Guide;
  /** Only from `hear`: false if the service said nothing new. */
  changed?: boolean;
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
