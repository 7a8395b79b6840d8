// The adapter for the Vercel AI SDK.

import * as ai from "ai";
import { asSchema, jsonSchema, type Tool, type ToolExecutionOptions, type ToolSet } from "ai";
import { Adapter, type AgentTool, type ModelCall, type ToolAnswer } from "../adapter/index.js";
import { modelOutput, plainOutput, worded } from "../adapter/model-output.js";
import { isObject } from "../core/json.js";
import type { CallContext, ToolDefinition } from "../core/types.js";
import { coreOf, type Guard } from "../guard/guard.js";
import { approvedAt, positionOf } from "./history.js";
import { lastOutput, streamed } from "./streaming.js";

export { type GuardModelOptions, guardModel } from "./model.js";

export interface GuardToolsOptions {
  /** The conversation. By default, the `Guard.scope` that the run is in. */
  scope?: string;
  /** Part of each write's identity, for tools of one name on several services. */
  server?: string;
  context?: CallContext;
  /** Turns a rule's `ask` into a tool approval request. Whoever can answer those can then approve a write. */
  approvals?: boolean;
  /** The `@ai-sdk/mcp` client that the tools came from, so that its `maxRetries` can be checked. */
  client?: object;
}

type Options = ToolExecutionOptions<unknown>;

interface Frame {
  options: Options;
  /** The guard takes an object, and some providers' tools take bare text. */
  isBare: boolean;
  onOutput?: (output: unknown) => void;
}

/** The same tools, guarded, and the guard's own. Tools with no `execute` are not run here, and are left as they are. */
export function guardTools<Tools extends ToolSet>(guard: Guard, tools: Tools, options: GuardToolsOptions = {}): Tools {
  // An earlier version calls `toModelOutput` in another way, and the model would see no result.
  if (!ai.ToolLoopAgent) throw new TypeError("`onceguard/ai` needs version 6 of `ai`, or a later one");
  if (Number((options.client as { maxRetries?: number } | undefined)?.maxRetries) > 0) {
    coreOf(guard).warnOfRetries("the `@ai-sdk/mcp` client", "each try may write; set its `maxRetries` to 0");
  }
  return new GuardedTools(guard, tools, options).wrap() as Tools;
}

class GuardedTools {
  readonly #adapter: Adapter<Frame>;
  readonly #tools: [string, Tool][];
  readonly #asks: boolean;
  /** By the call's input, the one object that the SDK gives to both `execute` and `toModelOutput`. */
  readonly #answers = new WeakMap<object, ToolAnswer>();
  /** For an input that is not an object, until the answer is shown. */
  readonly #answersById = new Map<string, ToolAnswer>();

  constructor(guard: Guard, tools: ToolSet, options: GuardToolsOptions) {
    this.#tools = Object.entries(tools) as [string, Tool][];
    this.#asks = Boolean(options.approvals);
    const runnable = this.#tools.flatMap(([name, tool]) => (tool.execute ? agentTool(name, tool) : []));
    this.#adapter = new Adapter(guard, runnable, options);
    for (const { name, description, inputSchema = {} } of this.#adapter.definitions) {
      this.#tools.push([name, { description, inputSchema: jsonSchema(inputSchema), execute: () => {} }]);
    }
  }

  wrap(): ToolSet {
    const wrapped = this.#tools.map(([name, tool]) => [name, tool.execute ? this.#wrap(name, tool) : tool]);
    return this.#adapter.standFor(Object.fromEntries(wrapped));
  }

  #wrap(name: string, tool: Tool): Tool {
    // The SDK must know at once whether a call streams, and only a generator function says so beforehand.
    const streams = Object.prototype.toString.call(tool.execute) === "[object AsyncGeneratorFunction]";
    const needsApproval = async (input: unknown, options: Options) => {
      const own = tool.needsApproval;
      if (typeof own === "function" ? await own(input, options) : own) return true;
      return this.#adapter.needsApproval(this.#call(name, input, options));
    };
    return {
      ...tool,
      ...(this.#asks && { needsApproval }),
      execute: (input: unknown, options: Options) =>
        streams
          ? streamed((onOutput) => this.#execute(name, input, options, onOutput))
          : this.#execute(name, input, options),
      toModelOutput: (call) => this.#show(name, tool, call),
    } as Tool;
  }

  #call(tool: string, input: unknown, options: Options, onOutput?: Frame["onOutput"]): ModelCall<Frame> {
    const { toolCallId: id, messages = [], abortSignal: signal } = options;
    return {
      tool,
      args: isObject(input) ? input : { input },
      id,
      // With no scope to tell conversations apart, two that began alike would replay each other's calls.
      position: this.#adapter.scope() === undefined ? undefined : positionOf(id, messages),
      signal,
      isApproved: this.#asks && approvedAt(id, messages) !== undefined,
      frame: { options, isBare: !isObject(input), onOutput },
    };
  }

  async #execute(name: string, input: unknown, options: Options, onOutput?: Frame["onOutput"]) {
    const answer = await this.#adapter.call(this.#call(name, input, options, onOutput));
    const output = answer.value();
    if (isObject(input)) this.#answers.set(input, answer);
    else this.#answersById.set(options.toolCallId, answer);
    return output;
  }

  async #show(name: string, tool: Tool, call: { toolCallId: string; input: unknown; output: unknown }) {
    const answer = isObject(call.input) ? this.#answers.get(call.input) : this.#answersById.get(call.toolCallId);
    this.#answersById.delete(call.toolCallId);
    const convert = () => tool.toModelOutput?.(call);
    if (answer) return modelOutput(answer, convert);
    // The messages are being rebuilt from saved ones.
    return worded((await convert()) ?? plainOutput(call.output), await this.#adapter.wording(name, call.toolCallId));
  }
}

function agentTool(name: string, tool: Tool): AgentTool<Frame> {
  const isFromMcp = typeof tool.metadata?.toolName === "string" && "_meta" in tool;
  return {
    name,
    client: isFromMcp ? String(tool.metadata?.clientName) : undefined,
    needsApproval: Boolean(tool.needsApproval),
    definition: async () => ({
      // One that is a function needs the context of a step, which a tool is not given.
      description: typeof tool.description === "string" ? tool.description : undefined,
      inputSchema: await asSchema(tool.inputSchema).jsonSchema,
      annotations: tool.metadata?.annotations as ToolDefinition["annotations"],
      _meta: (tool as Pick<ToolDefinition, "_meta">)._meta,
    }),
    async run(args, { isOwn, frame, signal, throwIfLate }) {
      if (isOwn && frame) {
        return lastOutput(tool.execute?.(frame.isBare ? args.input : args, frame.options), frame.onOutput);
      }
      const { type = "object" } = await asSchema(tool.inputSchema).jsonSchema;
      // Only the schema's defaults are taken. A policy sees arguments after any transform, which must not run twice.
      const parsed = await asSchema(tool.inputSchema).validate?.(args);
      const whole = parsed?.success ? { ...parsed.value, ...args } : args;
      const options = frame?.options ?? { toolCallId: "onceguard", messages: [], context: undefined };
      throwIfLate();
      return lastOutput(tool.execute?.(type === "object" ? whole : whole.input, { ...options, abortSignal: signal }));
    },
  };
}
