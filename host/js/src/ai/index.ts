// The adapter for the Vercel AI SDK.

import { asSchema, jsonSchema, type Tool, type ToolExecutionOptions, type ToolSet } from "ai";
import { resultOf } from "../core/answer.js";
import { type Arrival, type Core, FUNCTION_DROPS } from "../core/core.js";
import { type Answer, type Dispatch, TOO_LATE } from "../core/driver.js";
import { NotSentError } from "../core/errors.js";
import { isObject } from "../core/json.js";
import { type Offers, publishedIn } from "../core/offers.js";
import type { Result } from "../core/outcome.js";
import type { CallContext, ToolDefinition } from "../core/types.js";
import { coreOf, type Guard } from "../node/guard.js";
import { covering, passed } from "../node/request.js";
import { approvedAt, callId } from "./history.js";
import { lastOutput, type ModelOutput, plainOutput, streamed, withNotice } from "./output.js";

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

/** `@ai-sdk/mcp` sends nothing but the arguments. */
const MCP_DROPS = ["headers", "meta"];

/** The same tools, guarded, and the guard's own. Tools with no `execute` are not run here, and are left as they are. */
export function guardTools<Tools extends ToolSet>(guard: Guard, tools: Tools, options: GuardToolsOptions = {}): Tools {
  return new GuardedTools(coreOf(guard), tools, options).wrap() as Tools;
}

function isFromMcp(tool: Tool): boolean {
  return typeof tool.metadata?.toolName === "string" && "_meta" in tool;
}

function clientOf(tool: Tool): string | undefined {
  return isFromMcp(tool) ? String(tool.metadata?.clientName) : undefined;
}

/** The guard takes an object, and some providers' tools take bare text. */
function argsOf(input: unknown): object {
  return isObject(input) ? input : { input };
}

class GuardedTools {
  readonly #core: Core;
  readonly #tools = new Map<string, Tool>();
  readonly #options: GuardToolsOptions;
  readonly #server: string;
  readonly #offers = new Map<string | undefined, Promise<Offers>>();
  /** By the call's input, the one object that the SDK gives to both `execute` and `toModelOutput`. */
  readonly #answers = new WeakMap<object, Answer>();
  /** For an input that is not an object, until the answer is shown. */
  readonly #answersById = new Map<string, Answer>();

  constructor(core: Core, tools: ToolSet, options: GuardToolsOptions) {
    this.#core = core;
    this.#options = options;
    this.#server = options.server ?? "";
    for (const [name, tool] of Object.entries(tools)) this.#tools.set(name, tool as Tool);
    for (const { name, description, inputSchema = {} } of core.host(this.#server).engine.settings.tools) {
      if (this.#tools.has(name)) throw new TypeError(`there is a tool \`${name}\` already; guard each tool only once`);
      this.#tools.set(name, { description, inputSchema: jsonSchema(inputSchema), execute: () => {} });
    }
    if (Number((options.client as { maxRetries?: number } | undefined)?.maxRetries) > 0) {
      core.warnOfRetries("the `@ai-sdk/mcp` client", "each try may write; set its `maxRetries` to 0");
    }
  }

  wrap(): ToolSet {
    const entries = [...this.#tools];
    const wrapped = Object.fromEntries(
      entries.map(([name, tool]) => [name, tool.execute ? this.#wrap(name, tool) : tool]),
    );
    this.#core.toolboxes.set(wrapped, {
      run: (dispatch) => this.#runMadeUp(dispatch, { toolCallId: "onceguard", messages: [], context: undefined }),
      definitions: () => Promise.all(entries.map(([name, tool]) => definitionOf(name, tool))),
      drops: entries.some(([, tool]) => isFromMcp(tool)) ? MCP_DROPS : FUNCTION_DROPS,
      owner: this.#options,
      reads: async () => new Map([[this.#server, this.#reads()]]),
    });
    return wrapped as ToolSet;
  }

  /** No person is there to approve a read in the background. */
  #reads(): string[] {
    const unlisted = this.#core.namesOn(this.#server).filter((name) => !this.#tools.get(name)?.execute);
    const listed = [...this.#tools].filter(([, tool]) => tool.execute && !tool.needsApproval);
    return [...listed.map(([name]) => name), ...unlisted];
  }

  /** A tool's data may go only to a read that comes from the same client, or like itself from none. */
  #offersBeside(tool: Tool): Promise<Offers> {
    const client = clientOf(tool);
    const survey = async () => {
      const beside = [...this.#tools].filter(([, other]) => other.execute && clientOf(other) === client);
      const definitions = await Promise.all(beside.map(([name, other]) => definitionOf(name, other)));
      return this.#core.surveyor.survey(this.#server, definitions);
    };
    const offers = this.#offers.get(client) ?? survey();
    this.#offers.set(client, offers);
    return offers;
  }

  #wrap(name: string, tool: Tool): Tool {
    // The SDK must know at once whether a call streams, and only a generator function says so beforehand.
    const streams = Object.prototype.toString.call(tool.execute) === "[object AsyncGeneratorFunction]";
    const needsApproval = async (input: unknown, options: Options) => {
      const own = tool.needsApproval;
      if (typeof own === "function" ? await own(input, options) : own) return true;
      return this.#core.needsApproval(await this.#arrival(name, tool, input, options));
    };
    return {
      ...tool,
      ...(this.#options.approvals && { needsApproval }),
      execute: (input: unknown, options: Options) =>
        streams
          ? streamed((onOutput) => this.#execute(name, tool, input, options, onOutput))
          : this.#execute(name, tool, input, options),
      toModelOutput: (call) => this.#show(tool, call),
    } as Tool;
  }

  async #arrival(name: string, tool: Tool, input: unknown, options: Options): Promise<Arrival> {
    const { toolCallId, messages = [], abortSignal } = options;
    const scope = this.#options.scope ?? this.#core.scopes.getStore()?.name;
    const isApproved = this.#options.approvals && approvedAt(toolCallId, messages) !== undefined;
    const drops = isFromMcp(tool) ? MCP_DROPS : FUNCTION_DROPS;
    const definition = await definitionOf(name, tool);
    return {
      scope,
      // With no scope to tell conversations apart, two that began alike would replay each other's calls.
      id: scope === undefined ? undefined : callId(toolCallId, messages),
      server: this.#server,
      catalog: this.#server,
      tool: name,
      args: argsOf(input),
      context: { ...this.#options.context, definition, drops },
      offers: this.#core.surveyor.mayOffer(definition) ? this.#offersBeside(tool) : undefined,
      signal: abortSignal,
      reads: async () => this.#reads(),
      approver: isApproved ? () => true : undefined,
    };
  }

  async #execute(name: string, tool: Tool, input: unknown, options: Options, onOutput?: (output: unknown) => void) {
    const run = (args: unknown) => this.#run(name, tool, args, options, onOutput);
    const runOwn = isObject(input) ? run : (args: unknown) => run((args as { input: unknown }).input);
    const answer = await this.#core.call(await this.#arrival(name, tool, input, options), (dispatch) =>
      dispatch.forAgent ? this.#core.runFunction(dispatch, runOwn, argsOf(input)) : this.#runMadeUp(dispatch, options),
    );
    if (!answer) return passed({ signal: options.abortSignal }, () => run(input));
    const output = resultOf(answer);
    if (isObject(input)) this.#answers.set(input, answer);
    else this.#answersById.set(options.toolCallId, answer);
    // The SDK and its streams write outputs with `JSON.stringify`, which throws on a BigInt.
    return answer.own ? output : JSON.parse(answer.outcome?.value ?? "null");
  }

  #run(name: string, tool: Tool, input: unknown, options: Options, onOutput?: (output: unknown) => void) {
    return covering(this.#core.nameOf(name, input), () => lastOutput(tool.execute?.(input, options), onOutput));
  }

  /** A read-back, an undo, or the resend that the agent's `check` leads to. */
  #runMadeUp(dispatch: Dispatch, options: Options): Promise<Result> {
    const tool = dispatch.server === this.#server ? this.#tools.get(dispatch.tool) : undefined;
    if (!tool?.execute) return this.#core.runRegistered(dispatch);
    return this.#core.runFunction(dispatch, async (args) => {
      const { type = "object" } = await asSchema(tool.inputSchema).jsonSchema;
      // Only the schema's defaults are taken. A policy sees arguments after any transform, which must not run twice.
      const parsed = await asSchema(tool.inputSchema).validate?.(args);
      const whole = parsed?.success ? { ...parsed.value, ...(args as object) } : args;
      const input = type === "object" ? whole : whole.input;
      if (dispatch.isTooLate()) throw new NotSentError(TOO_LATE);
      return this.#run(dispatch.tool, tool, input, { ...options, abortSignal: dispatch.signal });
    });
  }

  async #show(tool: Tool, call: { toolCallId: string; input: unknown; output: unknown }): Promise<ModelOutput> {
    const answer = isObject(call.input) ? this.#answers.get(call.input) : this.#answersById.get(call.toolCallId);
    this.#answersById.delete(call.toolCallId);
    if (answer?.notice === undefined) return tool.toModelOutput?.(call) ?? plainOutput(call.output);
    const { outcome, own, details, notice } = answer;
    // The tool's own `toModelOutput` expects the tool's own shape, and the text of a record keeps every digit.
    if (tool.toModelOutput && outcome && (own || details.origin === "tool")) {
      return withNotice(await tool.toModelOutput(call), notice);
    }
    return withNotice(
      outcome && { type: "text", value: typeof call.output === "string" ? call.output : outcome.value },
      notice,
    );
  }
}

const schemas = new WeakMap<object, Promise<object | undefined>>();

async function definitionOf(name: string, tool: Tool): Promise<ToolDefinition> {
  const convert = async () => asSchema(tool.inputSchema).jsonSchema;
  if (!schemas.has(tool)) schemas.set(tool, convert());
  const annotations = tool.metadata?.annotations as ToolDefinition["annotations"];
  // One that is a function needs the context of a step, which a tool is not given.
  const description = typeof tool.description === "string" ? tool.description : undefined;
  const _meta = publishedIn((tool as { _meta?: unknown })._meta);
  return { name, description, inputSchema: await schemas.get(tool), annotations, _meta };
}
