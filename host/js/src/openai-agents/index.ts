// The adapter for the OpenAI Agents SDK.

import { Agent, type FunctionTool, type OutputGuardrail, type RunContext, type Tool, tool } from "@openai/agents";
import { Adapter, type AdapterOptions, type ModelCall, type ToolAnswer } from "../adapter/index.js";
import { decode, encode, isObject } from "../core/json.js";
import type { Guard } from "../guard/guard.js";
import { type Listing, listingsOf } from "./mcp.js";
import { agentTool, copyOf, type Frame, isTimeout, nameOf, partsOf } from "./tool.js";

export interface GuardAgentOptions extends AdapterOptions {
  /** Turns a rule's `ask` into one of the run's `interruptions`. */
  approvals?: boolean;
}

// biome-ignore lint/suspicious/noExplicitAny: an agent of any context and output, as the SDK spells it.
type AnyAgent = Agent<any, any>;

const guards = new WeakMap<AnyAgent, Guard>();

/** Guards the function tools and MCP tools of an agent, of its clones and of the agents that it hands off to, in place. */
export function guardAgent<A extends AnyAgent>(guard: Guard, agent: A, options: GuardAgentOptions = {}): A {
  if (guards.has(agent)) {
    if (guards.get(agent) === guard) return agent;
    throw new TypeError(`the agent \`${agent.name}\` is under another guard already`);
  }
  const adapterOf = (tools: Tool[], listings?: Map<string, Listing>) => {
    const listingOf = (it: FunctionTool) => (agent.tools.includes(it) ? undefined : (listings?.get(it.name) ?? {}));
    const runnable = tools.filter(canGuard).map((it) => agentTool(guard, it, listingOf(it)));
    const adapter = new Adapter(guard, runnable, options);
    adapter.standFor(agent);
    return adapter;
  };
  const closing = closingGuardrail(adapterOf(agent.tools), Boolean(options.approvals));
  guards.set(agent, guard);
  const [getAllTools, clone] = [agent.getAllTools.bind(agent), agent.clone.bind(agent)];
  // The SDK asks before each turn, so tools and handoffs that are added later are guarded too.
  const guardedTools: AnyAgent["getAllTools"] = async (...given) => {
    guardHandoffs(guard, agent, options);
    const [tools, listings] = await listingsOf(agent.mcpServers, () => getAllTools(...given));
    const adapter = adapterOf(tools, listings);
    const own = adapter.definitions.map(({ name, description = "", inputSchema }) =>
      tool({ name, description, parameters: inputSchema as never, strict: false, execute: () => {} }),
    );
    return [...tools, ...own].map((it) => (canGuard(it) ? wrap(adapter, it, Boolean(options.approvals)) : it));
  };
  const guardedClone: AnyAgent["clone"] = (config) => guardAgent(guard, clone(config), options);
  // Not enumerable, or the SDK would take them for settings of a clone.
  Object.defineProperties(agent, {
    getAllTools: { value: guardedTools, writable: true, configurable: true },
    clone: { value: guardedClone, writable: true, configurable: true },
  });
  agent.outputGuardrails = [...agent.outputGuardrails.filter(({ name }) => name !== closing.name), closing];
  guardHandoffs(guard, agent, options);
  return agent;
}

function guardHandoffs(guard: Guard, agent: AnyAgent, options: GuardAgentOptions): void {
  for (const handoff of agent.handoffs) guardAgent(guard, handoff instanceof Agent ? handoff : handoff.agent, options);
}

/** An agent that is used as a tool makes no write itself, and pauses in ways that a result cannot show. */
function canGuard(candidate: Tool): candidate is FunctionTool {
  return candidate.type === "function" && !("on" in candidate);
}

function wrap(adapter: Adapter<Frame>, plain: FunctionTool, asks: boolean): FunctionTool {
  const needsApproval: FunctionTool["needsApproval"] = async (context, args, id) =>
    (await plain.needsApproval(context, args, id)) ||
    (isObject(args) && adapter.needsApproval(callOf(plain, args, id, context)));
  const invoke: FunctionTool["invoke"] = async (context, input, details) => {
    const args = argsIn(input);
    // The SDK refuses such input in its own words, and runs nothing.
    if (!args) return plain.invoke(context, input, details);
    const id = details?.toolCall?.callId;
    const isApproved = asks && id !== undefined && context.isToolApproved({ toolName: nameOf(plain), callId: id });
    const frame = { context, details };
    const answer = await adapter.call({
      ...callOf(plain, args, id, context),
      signal: details?.signal,
      isApproved,
      frame,
    });
    return present(adapter, plain, answer, frame);
  };
  // Above the guard, the tool's timeout would cut recovery short and reach the model with no notice.
  return copyOf(plain, { invoke, timeoutMs: undefined, ...(asks && { needsApproval }) });
}

function argsIn(input: string): object | undefined {
  try {
    const args = decode(input);
    return isObject(args) ? args : { input: args };
  } catch {
    return undefined;
  }
}

function callOf(plain: FunctionTool, args: object, id: string | undefined, { usage }: RunContext): ModelCall<Frame> {
  // The SDK names neither a run nor a turn. What the run has used so far tells them apart, and is saved with its state.
  const position = id === undefined ? undefined : [usage.requests, usage.inputTokens, usage.outputTokens];
  return { tool: nameOf(plain), args, id, position };
}

async function present(adapter: Adapter<Frame>, plain: FunctionTool, answer: ToolAnswer, { context, details }: Frame) {
  const { own, notice } = answer;
  if (own && "error" in own) {
    if (isTimeout(own.error) && plain.timeoutBehavior !== "raise_exception") {
      const said = (await plain.timeoutErrorFunction?.(context, own.error, details)) ?? own.error.message;
      return plain.outputSchema && notice === undefined ? said : answer.show(textOf(said));
    }
    // The tool was set to end the run when it fails.
    adapter.warn(notice);
    throw own.error;
  }
  if (own && answer.isPlain) return own.value;
  if (plain.outputSchema && (notice === undefined || !answer.isError)) {
    // Text beside such a result would break its schema.
    adapter.warn(notice);
    return answer.value();
  }
  const parts = own && partsOf(own.value);
  return parts ? answer.showParts(parts) : answer.show(own ? textOf(own.value) : answer.text);
}

function textOf(output: unknown): string {
  return typeof output === "string" ? output : encode(output).text;
}

/** Runs whenever a run has an answer, and never trips: the answer is the only account of what was done. */
function closingGuardrail(adapter: Adapter<Frame>, asks: boolean): OutputGuardrail {
  return {
    name: "onceguard",
    async execute({ context, details }) {
      // No tool is told that its call was refused.
      const refused = (asks ? (details?.output ?? []) : []).flatMap((item) =>
        item.type === "function_call" &&
        context.isToolApproved({ toolName: nameOf(item), callId: item.callId }) === false
          ? { id: item.callId }
          : [],
      );
      await adapter.reject(refused);
      return { tripwireTriggered: false, outputInfo: await adapter.closingNotice() };
    },
  };
}
