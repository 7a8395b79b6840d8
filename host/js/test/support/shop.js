// A shop as an MCP server in each version of the SDK, and the ways in which a client reaches it.

import { Client as Client2, StreamableHTTPClientTransport as HttpClient2 } from "@modelcontextprotocol/client";
import { Client as Client1 } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport as HttpClient1 } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { McpServer as McpServer1 } from "@modelcontextprotocol/sdk/server/mcp.js";
import { WebStandardStreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/webStandardStreamableHttp.js";
import { CallToolRequestSchema, ElicitRequestSchema, ListToolsRequestSchema } from "@modelcontextprotocol/sdk/types.js";
import { createMcpHandler, InMemoryTransport, McpServer as McpServer2 } from "@modelcontextprotocol/server";
import { Gate } from "onceguard/gate";
import { z } from "zod";

export const INFO = { name: "shop", version: "1" };
const ASKS = { capabilities: { elicitation: { form: {} } } };
const URL_OF_SHOP = new URL("http://127.0.0.1/mcp");

export const textOf = ({ content }) => content.map(({ text }) => text).join("\n");
export const resultOf = (value) => ({
  content: [{ type: "text", text: JSON.stringify(value) }],
  structuredContent: value,
});
export const order = (key, item = "tea") => ({ name: "create_order", arguments: { item, idempotency_key: key } });
export const lookUp = async (client, key, fence) =>
  (await client.callTool({ name: "onceguard_lookup", arguments: { key, fence } })).structuredContent;

/** The schema is strict, so the SDK would refuse an argument that the gate left in. */
export const ORDER_TOOL = {
  inputSchema: z.strictObject({ item: z.string() }),
  outputSchema: z.object({ id: z.number() }),
};

export class Shop {
  orders = [];
  /** Runs in each call of `create_order`, before the order is made. */
  before = () => {};

  register = (server) => {
    server.registerTool("create_order", ORDER_TOOL, async ({ item }, context) => {
      await this.before(context);
      return resultOf({ id: this.orders.push(item) });
    });
    server.registerTool("list_orders", { annotations: { readOnlyHint: true } }, () =>
      resultOf({ orders: this.orders }),
    );
    return server;
  };
}

/** The gate is closed after the test, and keeps its warnings in `warnings`. */
export async function openGate(t, options = {}) {
  const warnings = [];
  const gate = await Gate.open({ ledger: ":memory:", onWarning: ({ message }) => warnings.push(message), ...options });
  t.after(() => gate.close());
  return Object.assign(gate, { warnings });
}

async function connected(t, client, transport) {
  await client.connect(transport);
  t.after(() => client.close());
  return client;
}

/** `tamper` stands on the link. It gets each of the client's messages, and the way to deliver it. */
async function overMemory(t, client, server, tamper = (_, deliver) => deliver()) {
  const [near, far] = InMemoryTransport.createLinkedPair();
  const send = near.send.bind(near);
  near.send = async (message, options) => tamper(message, () => send(message, options));
  await server.connect(far);
  return connected(t, client, near);
}

// Over HTTP each request gets a new server object, and is handed to it with no socket.
export const sdks = {
  "version 1": {
    McpServer: McpServer1,
    options: (options) => [undefined, options],
    signalsOf: (context) => [context.signal],
    notify: (context, notification) => context.sendNotification(notification),
    handle: ({ server }, method, handler) =>
      server.setRequestHandler(method === "tools/list" ? ListToolsRequestSchema : CallToolRequestSchema, handler),
    connect(t, server, tamper) {
      const client = new Client1(INFO, ASKS);
      client.setRequestHandler(ElicitRequestSchema, () => ({ action: "accept", content: {} }));
      return overMemory(t, client, server, tamper);
    },
    connectOverHttp(t, makeServer, { headers, authInfo } = {}) {
      async function fetch(url, init) {
        if (init.method !== "POST") return new Response(null, { status: 405 });
        const transport = new WebStandardStreamableHTTPServerTransport({ enableJsonResponse: true });
        await makeServer().connect(transport);
        return transport.handleRequest(new Request(url, init), { authInfo });
      }
      return connected(t, new Client1(INFO), new HttpClient1(URL_OF_SHOP, { fetch, requestInit: { headers } }));
    },
  },
  "version 2": {
    McpServer: McpServer2,
    options: (options) => [options],
    signalsOf: (context) => [context.mcpReq.signal, context.http?.req?.signal].filter(Boolean),
    notify: (context, notification) => context.mcpReq.notify(notification),
    handle: ({ server }, method, handler) => server.setRequestHandler(method, handler),
    connect: (t, server, tamper) => overMemory(t, answering(new Client2(INFO, ASKS)), server, tamper),
    /** On revision 2026-07-28. */
    connectOverHttp(t, makeServer, { headers, authInfo } = {}) {
      const handler = createMcpHandler(makeServer);
      const fetch = (url, init) => handler.fetch(new Request(url, init), { authInfo });
      const client = answering(new Client2(INFO, { ...ASKS, versionNegotiation: { mode: "auto" } }));
      return connected(t, client, new HttpClient2(URL_OF_SHOP, { fetch, requestInit: { headers } }));
    },
  },
};

function answering(client) {
  client.setRequestHandler("elicitation/create", () => ({ action: "accept", content: {} }));
  return client;
}
