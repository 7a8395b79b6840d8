// The adapter for the MCP TypeScript client: `@modelcontextprotocol/sdk` 1 and `@modelcontextprotocol/client` 2.

import { isFromTool } from "../adapter/answer.js";
import { Wording } from "../adapter/wording.js";
import { throwOwnError } from "../core/answer.js";
import type { Core } from "../core/core.js";
import type { Dispatch } from "../core/driver.js";
import { decodeForWire, encode } from "../core/json.js";
import type { Offers } from "../core/offers.js";
import type { Result, Silence } from "../core/outcome.js";
import { sha256 } from "../core/sha256.js";
import type { CallContext, ToolDefinition } from "../core/types.js";
import { coreOf, type Guard } from "../guard/guard.js";
import { send, watch } from "./exchange.js";
import { present, worded } from "./present.js";
import { afterParams, type CallParams, type Client, optionsIn, type RequestOptions, type ToolResult } from "./sdk.js";

export interface GuardClientOptions {
  /** Part of each write's identity. By default, the name that the server gives; name two of one kind apart. */
  server?: string;
  /** The conversation. By default, the `Guard.scope` that each call is made in. */
  scope?: string;
  context?: CallContext;
  /** False keeps the guard from applying the pack of a server that it knows by its tools. */
  autoPack?: boolean;
}

interface Catalog {
  tools: Map<string, ToolDefinition>;
  pack?: string | null;
  offers?: Promise<Offers>;
}

/** Where a harness puts the id of the model's decision. A JSON-RPC id names only a message. */
const CALL_IDS = ["claudecode/toolUseId", "callId"];
/** A transport may have no headers at all. */
const DROPS = ["headers"];
const MAX_PAGES = 1000;
const MAX_SUSPENDED = 1024;

/** The same client, whose `callTool` is guarded and whose `listTools` also gives the guard's tool. */
export function guardClient<C extends { callTool: unknown; listTools: unknown; request: unknown }>(
  guard: Guard,
  client: C,
  options: GuardClientOptions = {},
): C {
  if (coreOf(guard).toolboxes.has(client)) throw new TypeError("this client is guarded already");
  if (!("getServerVersion" in client)) {
    throw new TypeError("this is not a client of the MCP SDK; for `@ai-sdk/mcp`, use `guardTools`");
  }
  const guarded = new GuardedClient(coreOf(guard), client as unknown as Client, options);
  const proxy = new Proxy(client, {
    get(target, name) {
      if (name === "callTool" || name === "listTools") return guarded[name].bind(guarded);
      const member: unknown = Reflect.get(target, name);
      // A method may use private fields, which a proxy does not have.
      return typeof member === "function" && !Object.hasOwn(target, name) && name !== "constructor"
        ? member.bind(target)
        : member;
    },
    set: (target, name, value) => Reflect.set(target, name, value),
  });
  coreOf(guard).toolboxes.set(proxy, {
    run: (dispatch) => guarded.sendMadeUp(dispatch, {}, {}),
    definitions: async () => [...(await guarded.catalog({})).tools.values()],
    drops: DROPS,
    owner: options,
    reads: () => guarded.readsByServer(),
  });
  return proxy;
}

class GuardedClient {
  readonly #core: Core;
  readonly #client: Client;
  readonly #options: GuardClientOptions;
  #catalog?: Promise<Catalog>;
  #givenName?: string;
  /** The ticket of each call that stopped for input, by what its continuation will look like. */
  readonly #suspended = new Map<string, string>();

  constructor(core: Core, client: Client, options: GuardClientOptions) {
    this.#core = core;
    this.#client = client;
    this.#options = options;
    watch(client);
  }

  get #server(): string {
    // A client that has lost its connection may forget the name.
    this.#givenName = this.#client.getServerVersion()?.name ?? this.#givenName;
    const server = this.#options.server ?? this.#givenName;
    if (server === undefined) throw new TypeError("the server has given no name; connect first, or give `server`");
    return server;
  }

  async listTools(...[params, ...rest]: Parameters<Client["listTools"]>): ReturnType<Client["listTools"]> {
    const page = await this.#client.listTools(params, ...rest);
    // The caller may have been told of a change.
    const isWhole = !params?.cursor && !page.nextCursor;
    this.#catalog = isWhole ? this.#examine(page.tools) : undefined;
    if (page.nextCursor) return page;
    return { ...page, tools: [...page.tools, ...structuredClone(this.#core.host(this.#server).engine.settings.tools)] };
  }

  /** If the tools cannot be listed, this call goes on as an unknown tool's, and the next one tries again. */
  catalog({ timeout, signal }: RequestOptions): Promise<Catalog> {
    const list = async () => {
      const tools: ToolDefinition[] = [];
      let cursor: string | undefined;
      for (let pages = 0; pages < MAX_PAGES && (pages === 0 || cursor); pages++) {
        const page = await this.#client.listTools(cursor ? { cursor } : undefined, { timeout, signal });
        tools.push(...page.tools);
        cursor = page.nextCursor;
      }
      return this.#examine(tools);
    };
    this.#catalog ??= list().catch((error: Error) => {
      if (!signal?.aborted) this.#core.host().warn(error);
      this.#catalog = undefined;
      return { tools: new Map() };
    });
    return this.#catalog;
  }

  /** A read that cannot be sent would only put off that of a host that can send it. */
  async #reads(): Promise<string[]> {
    return this.#client.transport ? [...(await this.catalog({})).tools.keys()] : [];
  }

  async readsByServer(): Promise<Map<string, string[]>> {
    const tools = await this.#reads();
    return new Map(tools.length > 0 ? [[this.#server, tools]] : []);
  }

  async #examine(definitions: ToolDefinition[]): Promise<Catalog> {
    const tools = new Map(definitions.map((tool) => [tool.name, tool]));
    const recognise = { command: "recognise", tools: [...tools.keys()] };
    const known = this.#options.autoPack === false ? {} : (await this.#core.review(recognise)).details;
    const pack = (known.packs ?? known.pack) as Catalog["pack"];
    const { surveyor } = this.#core;
    const isWanted = definitions.some((tool) => surveyor.mayOffer(tool));
    return { tools, pack, offers: isWanted ? surveyor.survey(this.#server, definitions, pack) : undefined };
  }

  async callTool(params: CallParams, ...rest: unknown[]): Promise<ToolResult> {
    const options = optionsIn(this.#client, rest);
    const { name: tool, arguments: args, _meta: meta } = params;
    const server = this.#server;
    const { tools, pack, offers } = await this.catalog(options);
    const definition = tools.get(tool);
    const scope = this.#options.scope ?? this.#core.scopes.getStore()?.name;
    const leg = (state: unknown) => sha256(encode([scope, tool, args, state ?? ""]).text);
    const isContinuation = params.requestState !== undefined || params.inputResponses !== undefined;
    const continues = isContinuation ? this.#suspended.get(leg(params.requestState)) : undefined;
    const id = CALL_IDS.map((name) => meta?.[name]).find((it) => typeof it === "string" && it !== "") as
      | string
      | undefined;
    // The guard's own tool makes no request, so the client could not hold its `wait` to the caller's timeout.
    const own = { patience_ms: options.timeout && Math.floor(options.timeout), ...this.#options.context };
    const context = { ...own, definition, meta, pack, continues, drops: DROPS };

    const arrival = { scope, id, server, catalog: server, tool, args, context, offers, signal: options.signal };
    const answer = await this.#core.call({ ...arrival, reads: () => this.#reads() }, (dispatch) =>
      dispatch.forAgent ? this.#send(dispatch, params, rest) : this.sendMadeUp(dispatch, meta ?? {}, options),
    );
    const isOwnTool = this.#core.host(server).engine.settings.tools.some(({ name }) => name === tool);
    const label = () => (isOwnTool ? undefined : this.#core.label(server, tool, id));
    if (!answer) return worded(await this.#client.callTool(params, ...rest), new Wording(await label()));
    if (answer.outcome?.kind === "suspended") {
      this.#suspended.set(leg(JSON.parse(answer.outcome.value).requestState), answer.ticket);
      if (this.#suspended.size > MAX_SUSPENDED) this.#suspended.delete(this.#suspended.keys().next().value ?? "");
    }
    throwOwnError(answer, (notice) => this.#core.warnOf(notice));
    const wording = new Wording(isFromTool(answer) ? await label() : undefined, answer.notice);
    return present(answer, wording, this.#client, definition?.outputSchema);
  }

  /** It keeps whatever in the caller's `_meta` tells the server who is asking. */
  async sendMadeUp(
    dispatch: Dispatch,
    meta: Record<string, unknown>,
    { timeout }: RequestOptions,
  ): Promise<Result | Silence> {
    if (dispatch.server !== this.#server) return this.#core.runRegistered(dispatch);
    const { progressToken: _token, "io.modelcontextprotocol/related-task": _task, ..._meta } = meta;
    const rest = afterParams(this.#client, { timeout, signal: dispatch.signal });
    return this.#send(dispatch, { name: dispatch.tool, ...(Object.keys(_meta).length > 0 && { _meta }) }, rest);
  }

  #send(dispatch: Dispatch, given: CallParams, rest: unknown[]): Promise<Result | Silence> {
    const { meta } = dispatch.envelope;
    const params = {
      ...given,
      arguments: decodeForWire(dispatch.args),
      ...(meta && { _meta: { ...given._meta, ...meta } }),
    };
    return send(this.#client, dispatch, [params, ...rest], () =>
      this.#core.warnOfRetries(
        `the client of \`${this.#server}\``,
        "its further tries were not sent; retry above the guard",
      ),
    );
  }
}
