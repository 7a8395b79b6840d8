// The adapter for the Claude Agent SDK. Tools in this process are wrapped, so the guard can run them. Calls to other
// servers can only be watched, and `onceguard hook` does that.

import type { HookCallbackMatcher, HookEvent, Options } from "@anthropic-ai/claude-agent-sdk";
import type { Guard } from "../guard/guard.js";
import { Hooks } from "./hooks.js";

export { type GuardServerOptions, guardServer } from "./server.js";

export interface GuardQueryOptions {
  /** Guards the other MCP servers: a program and its arguments, as in `["onceguard", "hook", "--policy", file]`. */
  command?: readonly [string, ...string[]];
}

/** The same options of `query`, with the guard's hooks after any others. */
export function guardOptions(guard: Guard, options: Options, { command }: GuardQueryOptions = {}): Options {
  const hooks = new Hooks(guard, options.mcpServers ?? {}, command);
  const added: Partial<Record<HookEvent, HookCallbackMatcher>> = {
    PreToolUse: { matcher: "mcp__.*", hooks: [(event) => hooks.before(event)] },
    PostToolUse: { matcher: "mcp__.*", hooks: [(event) => hooks.after(event)] },
    PostToolUseFailure: { matcher: "mcp__.*", hooks: [(event) => hooks.after(event)] },
    Stop: { hooks: [(event) => hooks.stop(event)] },
  };
  const joined = Object.entries(added).map(([name, it]) => [name, [...(options.hooks?.[name as HookEvent] ?? []), it]]);
  return { ...options, hooks: { ...options.hooks, ...Object.fromEntries(joined) } };
}
