// Answers Claude Code's hook events. Those of a server in another process go to `onceguard hook` as they came.

import { execFile } from "node:child_process";
import type { HookInput, SyncHookJSONOutput } from "@anthropic-ai/claude-agent-sdk";
import { Adapter } from "../adapter/index.js";
import { messageOf } from "../core/errors.js";
import type { Guard } from "../guard/guard.js";
import { type Meeting, meetings } from "./server.js";

type ToolEvent = Extract<HookInput, { hook_event_name: "PreToolUse" | "PostToolUse" | "PostToolUseFailure" }>;

/** Shorter than Claude Code's own limit on a hook, after which it would let the call go. */
const COMMAND_TIMEOUT_MS = 50_000;
const MAX_OUTPUT_BYTES = 256 << 20;
/** A call that is denied has no later event, so nothing else would forget it. */
const MAX_MEETINGS = 1024;

export class Hooks {
  readonly #guard: Guard;
  readonly #adapter: Adapter;
  readonly #servers: Record<string, object>;
  readonly #command: readonly [string, ...string[]] | undefined;
  /** A write can stay unknown for many turns, and saying so once is enough. */
  #told?: string;

  constructor(guard: Guard, servers: Record<string, object>, command: readonly [string, ...string[]] | undefined) {
    this.#guard = guard;
    this.#adapter = new Adapter(guard, []);
    this.#servers = servers;
    this.#command = command;
  }

  async before(given: HookInput): Promise<SyncHookJSONOutput> {
    const event = given as ToolEvent;
    const calls = this.#callsOf(event);
    if (calls) {
      calls.set(event.tool_use_id, { session: event.session_id });
      if (calls.size > MAX_MEETINGS) calls.delete(calls.keys().next().value ?? "");
      return {};
    }
    // Claude Code runs the call if a hook throws.
    return this.#forward(event).catch((error: unknown) => ({
      hookSpecificOutput: {
        hookEventName: "PreToolUse",
        permissionDecision: "deny",
        permissionDecisionReason: this.#warn(error),
      },
    }));
  }

  async after(given: HookInput): Promise<SyncHookJSONOutput> {
    const event = given as ToolEvent;
    const calls = this.#callsOf(event);
    const meeting = calls?.get(event.tool_use_id);
    calls?.delete(event.tool_use_id);
    const output = calls ? {} : await this.#forwardOrWarn(event);
    if (event.hook_event_name !== "PostToolUse") return output;
    const shown = calls ? meeting?.shown : await this.#labelled(event);
    if (shown === undefined) return output;
    const specific = { ...output.hookSpecificOutput, hookEventName: "PostToolUse" as const };
    return { ...output, hookSpecificOutput: { ...specific, updatedMCPToolOutput: shown } };
  }

  /** Keeps the turn going once, so that the agent owns up. The command may have another ledger, so both are asked. */
  async stop(event: HookInput): Promise<SyncHookJSONOutput> {
    const output = await this.#forwardOrWarn(event);
    const said = output.reason ?? output.systemMessage;
    if (said) {
      this.#told = said;
      this.#adapter.warn(said);
      return output;
    }
    const notice = await this.#adapter.closingNotice(event.session_id);
    if (!notice || notice === this.#told) return output;
    this.#told = notice;
    const isSecondStop = "stop_hook_active" in event && event.stop_hook_active;
    return isSecondStop ? { systemMessage: notice } : { decision: "block", reason: notice };
  }

  /** An event that does not name its server still has that name in the tool's. */
  #callsOf({ mcp_server: server, tool_name: tool }: ToolEvent): Map<string, Meeting> | undefined {
    const config = this.#servers[server?.name ?? tool.split("__")[1] ?? ""];
    return config && "instance" in config ? meetings.get(config.instance as object) : undefined;
  }

  async #labelled(event: Extract<ToolEvent, { hook_event_name: "PostToolUse" }>): Promise<unknown> {
    const { tool_name: tool, tool_use_id: id, tool_response: response, mcp_server: server } = event;
    const wording = await new Adapter(this.#guard, [], { server: server?.name }).wording(tool, id);
    if (wording.isPlain) return undefined;
    if (Array.isArray(response)) return wording.showParts(response);
    return wording.show(typeof response === "string" ? response : JSON.stringify(response));
  }

  #warn(error: unknown): string {
    const text = `\`onceguard hook\` failed: ${messageOf(error)}`;
    this.#adapter.warn(text);
    return text;
  }

  /** The call has run, so the agent gets its result all the same. The write stays open. */
  #forwardOrWarn(event: HookInput): Promise<SyncHookJSONOutput> {
    return this.#forward(event).catch((error: unknown) => {
      this.#warn(error);
      return {};
    });
  }

  async #forward(event: HookInput): Promise<SyncHookJSONOutput> {
    if (!this.#command) return {};
    const [program, ...args] = this.#command;
    const printed = await new Promise<string>((resolve, reject) => {
      const limits = { timeout: COMMAND_TIMEOUT_MS, maxBuffer: MAX_OUTPUT_BYTES };
      // The error's own message would repeat the arguments, which may hold a ledger's password.
      const child = execFile(program, args, limits, (error, stdout, stderr) =>
        error ? reject(new Error(stderr.trim() || `\`${program}\`: ${error.code ?? error.signal}`)) : resolve(stdout),
      );
      // A command that ends without reading is reported above.
      child.stdin?.on("error", () => {}).end(JSON.stringify(event));
    });
    return printed.trim() ? JSON.parse(printed) : {};
  }
}
