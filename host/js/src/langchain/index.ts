// The adapter for LangChain.js and LangGraph.js. It wraps the tools, since a middleware is not told the agent's other
// tools, a `ToolNode` takes none, and a retry middleware listed after it would retry below the guard.

import { AIMessage, type BaseMessage, ToolMessage } from "@langchain/core/messages";
import { ensureConfig, type RunnableConfig } from "@langchain/core/runnables";
import { DynamicStructuredTool, type StructuredToolInterface, type ToolRunnableConfig } from "@langchain/core/tools";
import type { AgentMiddleware } from "langchain";
import { Adapter, type AdapterOptions, type ToolAnswer } from "../adapter/index.js";
import { isObject } from "../core/json.js";
import type { Guard } from "../guard/guard.js";
import { agentTool, type Frame, isCommand, isControlFlow } from "./tool.js";

export interface GuardToolsOptions extends AdapterOptions {
  /** Turns a rule's `ask` into an interrupt. Answer it with `Guard.approve` or `reject`, and resume with `null`. */
  approvals?: boolean;
}

/** The same tools, guarded, and the guard's own. The scope is the thread. */
export function guardTools(
  guard: Guard,
  tools: readonly StructuredToolInterface[],
  options: GuardToolsOptions = {},
): StructuredToolInterface[] {
  const adapter = new Adapter(guard, tools.map(agentTool), options);
  const own = adapter.definitions.map(
    ({ name, description = "", inputSchema }) =>
      new DynamicStructuredTool({ name, description, schema: inputSchema as never, func: async () => {} }),
  );
  const wrap = (tool: StructuredToolInterface): StructuredToolInterface => {
    const invoke = (input: unknown, config: ToolRunnableConfig = {}) =>
      run(adapter, tool.name, input, config, options.approvals);
    return Object.assign(Object.create(tool), { invoke, call: invoke });
  };
  return adapter.standFor([...tools, ...own].map(wrap));
}

/** Middleware for `createAgent` that adds the certificate's notice, if it has one, to the agent's answer. */
export function closingNotice(guard: Guard, options: Pick<AdapterOptions, "scope"> = {}): AgentMiddleware {
  const adapter = new Adapter(guard, [], options);
  const afterAgent = async (state: { messages: BaseMessage[] }) => {
    const notice = await adapter.closingNotice(threadOf(ensureConfig()));
    if (!notice) return undefined;
    const last = state.messages.at(-1);
    // Text after a structured answer would break its parsing.
    const isProse = AIMessage.isInstance(last) && !last.tool_calls?.length && !/^\s*[{[]/.test(last.text);
    if (!isProse) return { messages: [new AIMessage(notice)] };
    const { content, id, name, additional_kwargs, response_metadata, usage_metadata } = last;
    const text = `\n\n${notice}`;
    const longer = typeof content === "string" ? content + text : [...content, { type: "text", text }];
    return {
      messages: [new AIMessage({ content: longer, id, name, additional_kwargs, response_metadata, usage_metadata })],
    };
  };
  return { name: "onceguard", afterAgent } as AgentMiddleware;
}

function threadOf({ configurable }: RunnableConfig): string | undefined {
  return configurable?.thread_id == null ? undefined : String(configurable.thread_id);
}

async function run(adapter: Adapter<Frame>, tool: string, input: unknown, config: ToolRunnableConfig, asks?: boolean) {
  const made = isObject(input) && input.type === "tool_call" ? (input as { id?: string; args: unknown }) : undefined;
  const given = made ? made.args : input;
  const args = isObject(given) ? given : { input: given };
  const id = made ? made.id : config.toolCall?.id;
  // The namespace names the graph's task, which is the same when it is resumed or retried, and is never used again.
  const position = (made && config.configurable?.checkpoint_ns) || undefined;
  const scope = threadOf(config);
  const answer = await adapter.call({ tool, args, id, position, scope, signal: config.signal, frame: { id, config } });

  const { ask: question, write } = answer.details;
  if (asks && question && position) {
    // Not `interrupt()`, which hands out answers in order, so that one call could get the yes that another was given.
    const { GraphInterrupt } = await import("@langchain/langgraph");
    throw new GraphInterrupt([{ id: write, value: { question, write, tool, args } }]);
  }
  if (answer.own && "error" in answer.own && isControlFlow(answer.own.error)) throw answer.own.error;
  if (id) return present(adapter, answer, tool, id);
  if (!answer.isError) adapter.warn(answer.notice);
  return answer.value();
}

function present(adapter: Adapter<Frame>, answer: ToolAnswer, name: string, id: string): unknown {
  const { own, isError } = answer;
  // An error with no notice is thrown, for the graph's own handling. One with a notice must reach the model.
  if (own && answer.notice === undefined && ("error" in own || answer.isPlain)) return answer.value();
  const result = own && "value" in own ? own.value : undefined;
  const isReply = (message: unknown): message is ToolMessage =>
    ToolMessage.isInstance(message) && message.tool_call_id === id;
  const worded = (message: ToolMessage) => {
    const { content, artifact, metadata, additional_kwargs, response_metadata } = message;
    const shown = typeof content === "string" ? answer.show(content) : answer.showParts(content);
    const fields = { id: message.id, name, artifact, metadata, additional_kwargs, response_metadata };
    return new ToolMessage({ ...fields, content: shown, tool_call_id: id, status: isError ? "error" : message.status });
  };
  if (ToolMessage.isInstance(result)) return worded(result);
  if (!isCommand(result)) {
    const status = isError ? "error" : "success";
    return new ToolMessage({ name, content: answer.show(answer.text), tool_call_id: id, status });
  }
  const messages = isObject(result.update) && Array.isArray(result.update.messages) ? result.update.messages : [];
  if (!messages.some(isReply)) {
    adapter.warn(answer.notice);
    return result;
  }
  const update = { ...(result.update as object), messages: messages.map((it) => (isReply(it) ? worded(it) : it)) };
  return Object.assign(Object.create(Object.getPrototypeOf(result)), result, { update });
}
