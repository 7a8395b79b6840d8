// Runs a LangChain tool, and tells the guard what its message or its exception means.

import { ToolMessage } from "@langchain/core/messages";
import {
  type StructuredToolInterface,
  ToolInputParsingException,
  type ToolRunnableConfig,
} from "@langchain/core/tools";
import { toJsonSchema } from "@langchain/core/utils/json_schema";
import type { AgentTool, Report } from "../adapter/index.js";
import { NotSentError } from "../core/errors.js";
import { encode, isObject } from "../core/json.js";
import type { ToolDefinition } from "../core/types.js";

export interface Frame {
  /** A program that calls a tool gives none, and gets the result itself in the place of a message. */
  id: string | undefined;
  config: ToolRunnableConfig;
}

/** It has no JSON form, so it is never replayed: as text, a command would steer nothing. */
const A_COMMAND = Symbol("a command");

export function isCommand(value: unknown): value is { update?: unknown } {
  return isObject(value) && value.lg_name === "Command";
}

/** LangGraph throws to interrupt a graph, and to send a command to its parent. */
export function isControlFlow(error: unknown): error is Error {
  return isObject(error) && error.is_bubble_up === true;
}

export function agentTool(tool: StructuredToolInterface): AgentTool<Frame> {
  const { name, description, metadata = {} } = tool as StructuredToolInterface & { metadata?: object };
  return {
    name,
    // The one mark that `@langchain/mcp-adapters` leaves. It does not name the server.
    client: "annotations" in metadata ? "" : undefined,
    definition: () => ({
      description,
      inputSchema: toJsonSchema(tool.schema),
      annotations: (metadata as ToolDefinition).annotations,
    }),
    async run(args, { isOwn, frame, signal, report }) {
      const id = isOwn ? frame?.id : `${frame?.id ?? "onceguard"}/${name}`;
      try {
        const result = await tool.invoke(id ? { type: "tool_call", id, name, args } : args, {
          ...frame?.config,
          signal,
        });
        if (ToolMessage.isInstance(result)) report(meaningOf(result));
        else if (isCommand(result)) report({ value: A_COMMAND });
        return result;
      } catch (error) {
        if (isControlFlow(error)) report(error.name === "ParentCommand" ? { value: A_COMMAND } : { suspended: true });
        // Another tool that this one calls may throw the same, after a write.
        else if (error instanceof ToolInputParsingException && error.output === encode(args).text) {
          report({ error: new NotSentError(error.message) });
        }
        throw error;
      }
    },
  };
}

function meaningOf({ status, content, text }: ToolMessage): Report {
  if (status === "error") return { error: new Error(text) };
  return { value: Array.isArray(content) ? { content } : content };
}
