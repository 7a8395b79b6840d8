// The adapter for Mastra.

import type { OutputProcessor, ProcessOutputResultArgs } from "@mastra/core/processors";
import { createTool } from "@mastra/core/tools";
import { Adapter, type AdapterOptions, type ToolAnswer } from "../adapter/index.js";
import { type ModelOutput, modelOutput, plainOutput, worded } from "../adapter/model-output.js";
import { parsedBy } from "../adapter/schema.js";
import { isObject } from "../core/json.js";
import type { Guard } from "../guard/guard.js";
import { agentTool, type Context, type Frame, type MastraTool, positionOf } from "./tool.js";

export interface GuardToolsOptions extends AdapterOptions {
  /** Suspends the run on a rule's `ask`. Answer with `Guard.approve` or `reject`, and then resume it. */
  approvals?: boolean;
}

/** The same tools, guarded, and the guard's own. The scope is the thread. */
export function guardTools<Tools extends Record<string, object>>(
  guard: Guard,
  tools: Tools,
  options: GuardToolsOptions = {},
): Tools {
  const given = Object.entries(tools) as [string, MastraTool][];
  const runnable = given.flatMap(([name, tool]) => (tool.execute ? agentTool(name, tool) : []));
  const adapter = new Adapter(guard, runnable, options);
  const own = adapter.definitions.map(({ name: id, description = "", inputSchema }): [string, MastraTool] => [
    id,
    createTool({ id, description, inputSchema: inputSchema as never, execute: async () => {} }) as MastraTool,
  ]);
  const wrapped = [...given, ...own].map(([name, tool]) => [
    name,
    tool.execute ? new GuardedTool(adapter, name, tool, Boolean(options.approvals)).wrap() : tool,
  ]);
  return adapter.standFor(Object.fromEntries(wrapped));
}

/** An output processor that adds the certificate's notice, if it has one, to the agent's answer. */
export function closingNotice(guard: Guard, options: Pick<AdapterOptions, "scope"> = {}): OutputProcessor {
  const adapter = new Adapter(guard, [], options);
  return {
    id: "onceguard",
    async processOutputResult({ messages, requestContext }: ProcessOutputResultArgs) {
      const last = messages.findLast(({ role }) => role === "assistant");
      const memory = requestContext?.get("MastraMemory") as { thread?: { id?: string } } | undefined;
      const notice = await adapter.closingNotice(memory?.thread?.id ?? last?.threadId);
      if (!notice || !last) return messages;
      const parts = [...last.content.parts, { type: "text" as const, text: `\n\n${notice}` }];
      const content = {
        ...last.content,
        parts,
        content: last.content.content && `${last.content.content}\n\n${notice}`,
      };
      return messages.map((message) => (message === last ? { ...last, content } : message));
    },
  };
}

class GuardedTool {
  readonly #adapter: Adapter<Frame>;
  readonly #name: string;
  readonly #tool: MastraTool;
  readonly #asks: boolean;
  /** By the call's result, which is all that Mastra gives to `toModelOutput`. */
  readonly #shown = new WeakMap<object, ModelOutput>();
  /** Results that are the model's text already, until they are shown. */
  readonly #texts = new Set<unknown>();

  constructor(adapter: Adapter<Frame>, name: string, tool: MastraTool, asks: boolean) {
    this.#adapter = adapter;
    this.#name = name;
    this.#tool = tool;
    this.#asks = asks;
  }

  wrap(): MastraTool {
    return Object.assign(Object.create(Object.getPrototypeOf(this.#tool)), this.#tool, {
      execute: (input: unknown, context: Context = {}) => this.#execute(input, context),
      toModelOutput: (output: unknown) => this.#show(output),
    });
  }

  async #execute(input: unknown, context: Context): Promise<unknown> {
    const run = context.agent ?? context.workflow ?? context;
    const given = isObject(input) ? input : {};
    // Mastra skips the schema when it resumes a call, which without its defaults would look like another.
    const args = (run.resumeData != null && (await parsedBy(this.#tool.inputSchema, given))) || given;
    if (isObject(run.suspendPayload) && "onceguard" in run.suspendPayload) {
      Object.assign(run, { resumeData: undefined, suspendPayload: undefined });
    }
    const { toolCallId: id, threadId: scope, suspend } = run;
    const call = { tool: this.#name, args, id, position: positionOf(context), scope, signal: context.abortSignal };
    const answer = await this.#adapter.call({ ...call, frame: context });
    const { ask: question, write } = answer.details;
    // The answer is not taken from `resumeData`, which a model can put among its arguments.
    if (this.#asks && question && suspend) return suspend({ onceguard: { question, write } });
    if (id) return this.#present(answer);
    if (!answer.isError) this.#adapter.warn(answer.notice);
    return answer.value();
  }

  async #present(answer: ToolAnswer): Promise<unknown> {
    const result = answer.value();
    if (answer.isPlain && answer.own) return result;
    const shown = await modelOutput(answer, () => this.#tool.toModelOutput?.(result) ?? undefined);
    if (Array.isArray(result) || (isObject(result) && Object.getPrototypeOf(result) === Object.prototype)) {
      // A copy, since two calls may return one object.
      const copy = Array.isArray(result) ? [...result] : { ...result };
      this.#shown.set(copy, shown);
      return copy;
    }
    // Nothing would lead from such a result back to its call, so the text takes its place.
    const text = shown.type === "text" ? shown.value : answer.show(answer.text);
    this.#texts.add(text);
    return text;
  }

  async #show(output: unknown): Promise<ModelOutput> {
    if (this.#texts.delete(output)) return plainOutput(output);
    const shown = this.#shown.get(output as object);
    if (shown) return shown;
    // There was nothing to add, or the result comes from a saved run.
    const converted = (await this.#tool.toModelOutput?.(output)) ?? plainOutput(output);
    return worded(converted, await this.#adapter.wording(this.#name));
  }
}
