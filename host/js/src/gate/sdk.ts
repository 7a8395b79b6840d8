// Where the gate meets the MCP TypeScript server: `@modelcontextprotocol/sdk` 1 and `@modelcontextprotocol/server` 2.
//
// The gate wraps the handlers in the server's own table, which both versions have. Version 1 has no middleware. That
// of version 2 cannot list the tools during a call, and would let a replay skip any check that is installed after it.

import { isObject } from "../core/json.js";

export interface McpRequest {
  method: string;
  params?: Record<string, unknown>;
}

export type McpResult = Record<string, unknown>;

export interface AuthInfo {
  token: string;
  clientId: string;
  extra?: Record<string, unknown>;
}

type Notify = (...args: unknown[]) => Promise<void>;

interface Context1 {
  signal: AbortSignal;
  sendNotification: Notify;
  authInfo?: AuthInfo;
  requestInfo?: { headers: Record<string, string | string[] | undefined> };
}

interface Context2 {
  mcpReq: { signal: AbortSignal; notify: Notify; log: Notify };
  http?: { authInfo?: AuthInfo; req?: Request };
}

/** What a handler is given beside its request. */
export type Context = Context1 | Context2;

export type Handler = (request: McpRequest, context: Context) => Promise<McpResult>;

export interface Server {
  _requestHandlers: Map<string, Handler>;
  fallbackRequestHandler?: Handler;
  sendToolListChanged(): Promise<void>;
}

/** Marks a context that has come through the gate. */
const INSIDE = Symbol("inside the gate");

/** An `McpServer` holds a `Server`. */
export function serverIn(given: unknown): Server {
  const server = [given, isObject(given) && given.server].find(
    (it) => isObject(it) && it._requestHandlers instanceof Map && "sendToolListChanged" in it,
  );
  if (!server) throw new TypeError("this is not an `McpServer` or a `Server` of version 1 or 2 of the MCP SDK");
  return server as Server;
}

/**
 * Has these handlers take the place of the server's own, whenever those are set. Gives the way to reach its own.
 */
export function intercept(server: Server, gated: Map<string, Handler>): (method: string) => Handler {
  const table = server._requestHandlers;
  const get = table.get.bind(table);
  const find = (method: string) => get(method) ?? server.fallbackRequestHandler;
  table.get = (method) => {
    const [own, gate] = [find(method), gated.get(method)];
    if (!own || !gate) return get(method);
    // A tracing library may take this handler from the table and put it back inside its own.
    return (request, context) => (INSIDE in context ? own : gate)(request, context);
  };
  return (method) => async (request, context) => {
    const own = find(method);
    if (!own) throw new Error(`the server has no handler for \`${method}\``);
    return own(request, Object.assign({ [INSIDE]: true }, context));
  };
}

/** The same context, in which nothing shows that the caller has cancelled or gone. */
export function detached(context: Context): Context {
  const { signal } = new AbortController();
  if (!("mcpReq" in context)) return { ...context, signal, sendNotification: quiet(context.sendNotification, context) };
  const { mcpReq, http } = context;
  const req = http?.req && new Request(http.req.url, { method: http.req.method, headers: http.req.headers });
  return {
    ...context,
    mcpReq: { ...mcpReq, signal, notify: quiet(mcpReq.notify, mcpReq), log: quiet(mcpReq.log, mcpReq) },
    http: http && { ...http, req },
  };
}

/** A report of progress to a caller that has gone would otherwise throw, half way through the write. */
function quiet(notify: Notify, caller: { signal: AbortSignal }): Notify {
  return (...args) =>
    notify(...args).catch((error: unknown) => {
      if (!caller.signal.aborted) throw error;
    });
}

/** For a request of the gate's own. It has the caller's credentials, and none of what the caller's request carried. */
export function borrowed(context: Context, method: string): Context {
  const own = detached(context);
  const carried = { method, _meta: undefined, inputResponses: undefined, requestState: () => undefined };
  return "mcpReq" in own
    ? { ...own, mcpReq: Object.assign({}, own.mcpReq, carried) }
    : Object.assign(own, { _meta: undefined });
}

/** What a request shows of its sender. */
export interface Sender {
  /** What the server's own check of the token gave, if it made one. */
  authInfo: AuthInfo | undefined;
  /** There are none over standard input. */
  headers: Headers;
}

export function senderOf(context: Context): Sender {
  if ("mcpReq" in context)
    return { authInfo: context.http?.authInfo, headers: new Headers(context.http?.req?.headers) };
  // Node lists HTTP/2's pseudo-headers among the others, and `Headers` refuses their names.
  const given = Object.entries(context.requestInfo?.headers ?? {}).filter(([name]) => !name.startsWith(":"));
  const pairs = given.flatMap(([name, values = []]) => [values].flat().map((it): [string, string] => [name, it]));
  return { authInfo: context.authInfo, headers: new Headers(pairs) };
}
