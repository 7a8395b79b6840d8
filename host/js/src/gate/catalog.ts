// One server's tools: as it lists them, for the guard, and with what the gate adds, for its clients.

import type { Core } from "../core/core.js";
import { messageOf, OnceguardError } from "../core/errors.js";
import type { ToolDefinition } from "../core/types.js";
import { borrowed, type Context, type Handler, type McpRequest, type McpResult } from "./sdk.js";

const MAX_PAGES = 1000;

/** What the `publish` command gives for one write. */
interface Addition {
  meta: object;
  properties: object;
}

export class Catalog {
  readonly #core: Core;
  readonly #server: string;
  readonly #list: Handler;
  #known = new Map<string, ToolDefinition>();

  /** `list` is the server's own handler. */
  constructor(core: Core, server: string, list: Handler) {
    this.#core = core;
    this.#server = server;
    this.#list = list;
  }

  /** The server's tools have changed. */
  forget(): void {
    this.#known = new Map();
  }

  async publish(request: McpRequest, context: Context): Promise<McpResult> {
    const { page, definitions } = await this.#readPage(request, context);
    const command = { command: "publish", server: this.#server, definitions };
    const additions = new Map(
      Object.entries((await this.#core.command<{ tools: Record<string, Addition> }>(command)).tools),
    );
    const tools = definitions.map((tool) => withAddition(tool, additions.get(tool.name)));
    return { ...page, tools: page.nextCursor ? tools : [...tools, ...structuredClone(this.#gatesOwn)] };
  }

  /** A call may be the first request that a server object ever sees, so the gate lists the tools itself. */
  async definitionOf(name: string, call: McpRequest, context: Context): Promise<ToolDefinition | undefined> {
    const known = this.#known.get(name) ?? this.#gatesOwn.find((tool) => tool.name === name);
    if (known) return known;
    const method = "tools/list";
    try {
      let cursor: unknown;
      for (let pages = 0; pages < MAX_PAGES && (pages === 0 || cursor); pages++) {
        const request = { ...call, method, params: cursor ? { cursor } : {} };
        const { page, definitions } = await this.#readPage(request, borrowed(context, method));
        const found = definitions.find((tool) => tool.name === name);
        if (found) return found;
        cursor = page.nextCursor;
      }
    } catch (cause) {
      const message = `the tools could not be listed, so a call went on as an unknown tool's: ${messageOf(cause)}`;
      this.#core.host().warn(new OnceguardError(message, { cause }));
    }
    return undefined;
  }

  get #gatesOwn(): ToolDefinition[] {
    return this.#core.host().engine.settings.tools;
  }

  async #readPage(request: McpRequest, context: Context): Promise<{ page: McpResult; definitions: ToolDefinition[] }> {
    // If the tools change meanwhile, this page goes into a map that is no longer used.
    const known = this.#known;
    const page = await this.#list(request, context);
    // As a client would get them, whatever classes the server has built them from.
    const definitions: ToolDefinition[] = JSON.parse(JSON.stringify(page.tools));
    for (const tool of definitions) known.set(tool.name, tool);
    return { page, definitions };
  }
}

function withAddition(tool: ToolDefinition, addition: Addition | undefined): ToolDefinition {
  if (!addition) return tool;
  const schema: { properties?: object } = tool.inputSchema ?? {};
  return {
    ...tool,
    inputSchema: { ...schema, properties: { ...schema.properties, ...addition.properties } },
    _meta: { ...tool._meta, ...addition.meta },
  };
}
