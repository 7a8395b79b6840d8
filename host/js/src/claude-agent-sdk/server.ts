// An MCP server in this process, whose tools are guarded.

import { createSdkMcpServer, type McpSdkServerConfigWithInstance } from "@anthropic-ai/claude-agent-sdk";
import { z } from "zod";
import { Adapter, type AdapterOptions, type AgentTool, type ToolAnswer } from "../adapter/index.js";
import { jsonSchemaOf, parsedBy, type StandardSchema } from "../adapter/schema.js";
import { encode, isObject } from "../core/json.js";
import type { Guard } from "../guard/guard.js";

type ServerConfig = Parameters<typeof createSdkMcpServer>[0];
type SdkTool = NonNullable<ServerConfig["tools"]>[number];
type Result = Awaited<ReturnType<SdkTool["handler"]>>;

interface Extra {
  signal?: AbortSignal;
  _meta?: Record<string, unknown>;
}

/** What the hooks and a tool tell each other about one call. */
export interface Meeting {
  session: string;
  /** What the model is to see, where Claude Code would show something else. */
  shown?: Result["content"];
}

export type GuardServerOptions = Pick<AdapterOptions, "context">;

/** The calls that are under way on each guarded server, by their ids. */
export const meetings = new WeakMap<object, Map<string, Meeting>>();

/** Takes what `createSdkMcpServer` takes, and gives that server with its tools guarded and the guard's own. */
export function guardServer(
  guard: Guard,
  config: ServerConfig,
  { context }: GuardServerOptions = {},
): McpSdkServerConfigWithInstance {
  const { name: server, tools = [], timeout } = config;
  // The guard's `wait` must end before Claude Code gives up on it.
  const patience = timeout && timeout >= 1000 ? { patience_ms: Math.floor(timeout) } : {};
  const adapter = new Adapter(guard, tools.map(agentTool), { server, context: { ...patience, ...context } });
  const calls = new Map<string, Meeting>();
  const own = adapter.definitions.map(({ name, description = "", inputSchema, annotations }) => ({
    name,
    description,
    annotations,
    inputSchema: (z.fromJSONSchema(inputSchema as never) as z.ZodObject).shape,
  }));
  const wrap = (tool: Omit<SdkTool, "handler">): SdkTool => ({
    ...tool,
    async handler(args, given) {
      const frame = given as Extra;
      const id = frame._meta?.["claudecode/toolUseId"] as string | undefined;
      const meeting = calls.get(id ?? "");
      // The API never gives an id twice, so the id alone places a call.
      const call = { tool: tool.name, args, id, position: id && 0, scope: meeting?.session, signal: frame.signal };
      const answer = await adapter.call({ ...call, frame });
      const result = present(answer);
      if (meeting && !answer.isPlain && result.structuredContent !== undefined) {
        // Claude Code shows structured content in the place of the text, and would drop the label and the notice.
        const others = ((answer.own as { value: Result }).value.content ?? []).filter(({ type }) => type !== "text");
        meeting.shown = answer.showParts([block(encode(result.structuredContent).text), ...others]);
      }
      return result;
    },
  });
  const made = createSdkMcpServer({ ...config, tools: [...tools, ...own].map(wrap) });
  meetings.set(made.instance, calls);
  return adapter.standFor(made);
}

const block = (text: string) => ({ type: "text" as const, text });

function agentTool(tool: SdkTool): AgentTool<Extra> {
  const { name, description, annotations, _meta } = tool;
  const schema: StandardSchema = "~standard" in tool.inputSchema ? tool.inputSchema : z.object(tool.inputSchema);
  return {
    name,
    definition: () => ({ description, inputSchema: jsonSchemaOf(schema), annotations, _meta }),
    async run(args, { isOwn, frame, signal, throwIfLate }) {
      if (isOwn) return tool.handler(args, frame);
      // Only the schema's defaults are taken. A policy sees arguments after any transform, which must not run twice.
      const whole = { ...(await parsedBy(schema, args)), ...args };
      throwIfLate();
      return tool.handler(whole, { ...frame, signal });
    },
  };
}

function present(answer: ToolAnswer): Result {
  const { own, isError, text } = answer;
  if (own && answer.isPlain) return answer.value() as Result;
  const result = own && "value" in own && isObject(own.value) ? (own.value as Result) : undefined;
  if (result) return { ...result, content: answer.showParts(result.content ?? []), ...(isError && { isError }) };
  const replayed = isError || answer.details.origin !== "tool" ? undefined : (answer.value() as Result | null);
  if (Array.isArray(replayed?.content) && replayed.structuredContent === undefined) {
    return { ...replayed, content: answer.showParts(replayed.content) };
  }
  return { content: [block(answer.show(text))], isError };
}
