// Runs a Mastra tool, which returns a failed validation as if it were a result.

import type { AgentTool, Report } from "../adapter/index.js";
import type { ModelOutput } from "../adapter/model-output.js";
import { jsonSchemaOf, type StandardSchema } from "../adapter/schema.js";
import { NotSentError } from "../core/errors.js";
import { isObject } from "../core/json.js";
import type { ToolDefinition } from "../core/types.js";

/** The members that the adapter uses, of a tool from `createTool`, from Mastra's MCP client or from the AI SDK. */
export interface MastraTool {
  description?: string;
  inputSchema?: StandardSchema;
  execute?(input: unknown, context: Context): unknown;
  toModelOutput?(output: unknown): ModelOutput | PromiseLike<ModelOutput> | undefined;
  requireApproval?: unknown;
  needsApprovalFn?: unknown;
  needsApproval?: unknown;
  mcp?: Pick<ToolDefinition, "annotations" | "_meta">;
  mcpMetadata?: { serverName: string };
}

/** What an agent or a workflow gives a tool. A tool of the AI SDK finds it in the context itself. */
interface Run {
  toolCallId?: string;
  threadId?: string;
  resumeData?: unknown;
  suspendPayload?: unknown;
  suspend?(...given: unknown[]): unknown;
  getMessages?(): { content: { parts: { toolInvocation?: { toolCallId: string; state: string } }[] } }[];
}

export interface Context extends Run {
  agent?: Run;
  workflow?: Run;
  runId?: string;
  abortSignal?: AbortSignal | undefined;
}

export type Frame = Context;

/** A run keeps its id when it is resumed. Mastra merges calls that share an id, so nothing places the later ones. */
export function positionOf({ runId, agent }: Context): string | undefined {
  const calls = agent?.getMessages?.().flatMap(({ content }) => content.parts.flatMap((it) => it.toolInvocation ?? []));
  const isReused = calls?.some(
    ({ toolCallId, state }) => toolCallId === agent?.toolCallId && !/call|approval/.test(state),
  );
  return agent && !isReused ? runId : undefined;
}

export function agentTool(name: string, tool: MastraTool): AgentTool<Frame> {
  const needsApproval = Boolean(tool.requireApproval || tool.needsApprovalFn || tool.needsApproval);
  return {
    name,
    client: tool.mcpMetadata?.serverName,
    needsApproval,
    definition: () => ({
      description: tool.description,
      inputSchema: jsonSchemaOf(tool.inputSchema),
      annotations: tool.mcp?.annotations,
      _meta: tool.mcp?._meta,
    }),
    async run(args, { isOwn, isRead, frame = {}, signal, report }) {
      if (isRead && needsApproval) throw new NotSentError(`\`${name}\` may need approval, and no person has given it`);
      // The call's own context is not copied, since Mastra knows by it that the arguments have been parsed.
      const context = isOwn ? frame : madeUp(frame, signal);
      const run = context.agent ?? context.workflow ?? context;
      const { suspend } = run;
      let isSuspended = false;
      if (suspend) {
        run.suspend = (...given) => {
          isSuspended = true;
          report({ suspended: true });
          return suspend(...given);
        };
      }
      const result = await tool.execute?.(args, context);
      if (!isSuspended && isObject(result) && result.error === true && "validationErrors" in result) {
        report(meaningOf(String(result.message)));
      }
      return result;
    },
  };
}

/** A read must neither pause the agent's call nor take that call's answer for its own. */
function madeUp(context: Context, abortSignal: AbortSignal | undefined): Context {
  const fresh = { resumeData: undefined, suspendPayload: undefined, suspend: undefined };
  const { agent, workflow } = context;
  return {
    ...context,
    ...fresh,
    abortSignal,
    agent: agent && { ...agent, ...fresh },
    workflow: workflow && { ...workflow, ...fresh },
  };
}

/** A result that breaks the tool's schema comes after the write, and Mastra tells the model to try again. */
function meaningOf(message: string): Report {
  const isBefore = /^(Tool (input )?|Request context )validation failed/i.test(message);
  return isBefore ? { error: new NotSentError(message) } : { unknown: new Error(message) };
}
