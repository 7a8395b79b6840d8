// The SDK drops an MCP tool's hints and a result's `isError`, so the guard listens to the server's object for them.

import type { MCPServer } from "@openai/agents";
import type { Ending } from "../adapter/index.js";
import { currentRequest } from "../core/request.js";
import type { ToolDefinition, ToolRequest } from "../core/types.js";

export interface Listing {
  server?: string;
  hints?: Pick<ToolDefinition, "annotations" | "_meta">;
}

const listed = new WeakMap<MCPServer, ToolDefinition[] | undefined>();
const heard = new WeakMap<ToolRequest, Ending>();

/** What the server answered to the request that the calling code is running for. */
export function overheard(): Ending | undefined {
  const request = currentRequest();
  return request && heard.get(request);
}

/** Gives what `list` gives, and the servers' own listings by the names that the SDK gives their tools. */
export async function listingsOf<T>(servers: MCPServer[], list: () => Promise<T>): Promise<[T, Map<string, Listing>]> {
  for (const server of servers) if (!listed.has(server)) listenTo(server);
  const tools = await list();
  const listings = new Map<string, Listing>();
  const spelled = (name: string) => name.replace(/[^a-zA-Z0-9]/g, "_");
  for (const server of servers) {
    // The SDK may have had the list in its cache from before.
    for (const { name, annotations, _meta } of listed.get(server) ?? ((await server.listTools()) as ToolDefinition[])) {
      const listing = { server: server.name, hints: { annotations, _meta } };
      listings.set(spelled(name), listing).set(spelled(`mcp_${server.name}__${name}`), listing);
    }
  }
  return [tools, listings];
}

function listenTo(server: MCPServer): void {
  listed.set(server, undefined);
  const listTools = server.listTools.bind(server);
  server.listTools = async (...given) => {
    const tools = await listTools(...given);
    listed.set(server, tools as ToolDefinition[]);
    return tools;
  };
  server.callTool = hearing(server.callTool.bind(server), (content) => {
    const { isError, structuredContent } = content as { isError?: boolean; structuredContent?: unknown };
    return { content: [...content], isError, structuredContent };
  });
  if (server.callToolResult) server.callToolResult = hearing(server.callToolResult.bind(server), (result) => result);
}

function hearing<Given extends unknown[], Result>(
  call: (...given: Given) => Promise<Result>,
  asResult: (result: Result) => unknown,
): (...given: Given) => Promise<Result> {
  return async (...given) => {
    const request = currentRequest();
    try {
      const result = await call(...given);
      if (request) heard.set(request, { value: asResult(result) });
      return result;
    } catch (error) {
      if (request) heard.set(request, { error });
      throw error;
    }
  };
}
