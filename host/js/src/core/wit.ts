// The types of wit/guard.wit, as jco presents them.

/** A policy or a task. The name appears in diagnostics. */
export interface Document {
  name: string;
  text: string;
}

export interface Call {
  scope: string;
  id: string;
  server: string;
  tool: string;
  args: string;
  context: string;
}

export interface Request {
  number: number;
  forAgent: boolean;
  server: string;
  tool: string;
  args: string;
  envelope: string;
  sendBy: bigint;
  timeoutMs?: number;
}

export interface Outcome {
  kind: "returned" | "raised" | "not-sent" | "suspended" | "accepted";
  value: string;
  lossy: boolean;
}

/** What is known of a write. */
export type Effect = "applied" | "not-applied" | "unknown";

export interface Reply {
  effect: Effect;
  code: string;
  body: { tag: "as-returned" } | { tag: "recorded"; val: Outcome } | { tag: "none" };
  notice?: string;
  details: string;
}

export type Step =
  { tag: "pass" } | { tag: "send"; val: Request } | { tag: "wait"; val: bigint } | { tag: "reply"; val: Reply };

export interface LedgerImports {
  get(key: string): string | undefined;
  scan(prefix: string, after: string | undefined, limit: number): [string, string][];
  put(key: string, value: string | undefined): void;
  log(event: string): void;
  requireFlush(): void;
}

export interface Exports {
  hooks: {
    /** Throws the text of the error case. */
    configure(policies: Document[], options: string): string;
    beforeCall(ticket: string, call: Call, now: bigint): Step;
    afterResult(ticket: string, number: number, outcome: Outcome, now: bigint): Step;
    onTimeout(ticket: string, number: number, reason: string, now: bigint): Step;
    resume(ticket: string, now: bigint): Step;
    finish(ticket: string, delivered: boolean, now: bigint): void;
  };
  review: {
    run(ticket: string, command: string, now: bigint): Step;
  };
}
