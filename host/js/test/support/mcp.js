// The bank as an MCP server, and the official clients.

import { once } from "node:events";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import { Client as Client2, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { Client as Client1 } from "@modelcontextprotocol/sdk/client/index.js";
import { createMcpHandler, InMemoryTransport, inputRequired, Server } from "@modelcontextprotocol/server";

const object = (properties, required = []) => ({ type: "object", properties, required });
const PAGES = [
  [
    {
      name: "charge",
      inputSchema: object({ customer: {}, amount: {}, note: {} }),
      outputSchema: object({ id: { type: "string" } }, ["id"]),
    },
    { name: "refund", inputSchema: object({ charge: {} }) },
  ],
  [
    { name: "list_charges", inputSchema: object({ customer: {} }) },
    { name: "statement", inputSchema: object({ customer: {} }), annotations: { readOnlyHint: true } },
  ],
];

/** A note of "misshapen" breaks the output schema, and one of "ask" makes the tool stop for input first. */
function bankServer(bank) {
  const server = new Server({ name: "bank", version: "1" }, { capabilities: { tools: {} } });
  server.setRequestHandler("tools/list", ({ params }) =>
    params?.cursor ? { tools: PAGES[0] } : { tools: PAGES[1], nextCursor: "2" },
  );
  server.setRequestHandler("tools/call", async ({ params: { name, arguments: args, _meta } }, context) => {
    const run = { charge: bank.charge, refund: bank.refund, list_charges: bank.list, statement: bank.list }[name];
    if (!run) throw Object.assign(new Error("no such tool"), { code: -32601 });
    if (args.note === "ask" && !context.mcpReq.inputResponses) {
      const sure = inputRequired.elicit({ message: "Sure?", requestedSchema: object({}) });
      return inputRequired({ inputRequests: { sure }, requestState: "asked" });
    }
    try {
      const result = await run(args, { key: _meta?.["bank/key"] });
      const content = [{ type: "text", text: JSON.stringify(result) }];
      return args.note === "misshapen" ? { content } : { content, structuredContent: result };
    } catch (error) {
      return { content: [{ type: "text", text: error.message }], isError: true };
    }
  });
  return server;
}

/** Gives the client's end of a connection. */
export async function serve(t, bank) {
  const [near, far] = InMemoryTransport.createLinkedPair();
  const server = bankServer(bank);
  await server.connect(far);
  t.after(() => server.close());
  return near;
}

/** Gives the server's URL on loopback. */
export async function serveHttp(t, bank) {
  const handler = createMcpHandler(() => bankServer(bank));
  const server = createServer(async (request, response) => {
    const { method, headers } = request;
    if (method !== "POST") return response.writeHead(405).end();
    const answer = await handler.fetch(new Request(url, { method, headers, body: await buffer(request) }));
    response.writeHead(answer.status, Object.fromEntries(answer.headers));
    for await (const chunk of answer.body ?? []) response.write(chunk);
    response.end();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  const url = `http://127.0.0.1:${server.address().port}/mcp`;
  return url;
}

async function connected(t, client, transport) {
  await client.connect(transport);
  t.after(() => client.close());
  return client;
}

const INFO = { name: "test", version: "1" };

export const clients = {
  "version 1": {
    connect: async (t, bank) => connected(t, new Client1(INFO), await serve(t, bank)),
    options: (options) => [undefined, options],
  },
  "version 2": {
    connect: async (t, bank) => connected(t, new Client2(INFO), await serve(t, bank)),
    options: (options) => [options],
  },
};

/** Version 2 on revision 2026-07-28. Its requests are handed to the server's handler, and use no socket. */
export function connectModern(t, bank) {
  const handler = createMcpHandler(() => bankServer(bank));
  const fetch = (url, init) => handler.fetch(new Request(url, init));
  const client = new Client2(INFO, {
    versionNegotiation: { mode: "auto" },
    capabilities: { elicitation: { form: {} } },
  });
  client.setRequestHandler("elicitation/create", () => ({ action: "accept", content: {} }));
  return connected(t, client, new StreamableHTTPClientTransport(new URL("http://127.0.0.1/mcp"), { fetch }));
}

/** Serves these functions as tools, under their names. */
export async function connectGateway(t, tools) {
  const server = new Server({ name: "gateway", version: "1" }, { capabilities: { tools: {} } });
  server.setRequestHandler("tools/list", () => ({
    tools: Object.keys(tools).map((name) => ({ name, inputSchema: object({}) })),
  }));
  server.setRequestHandler("tools/call", ({ params }) => ({
    content: [{ type: "text", text: JSON.stringify(tools[params.name](params.arguments)) }],
  }));
  const [near, far] = InMemoryTransport.createLinkedPair();
  await server.connect(far);
  return connected(t, new Client2(INFO), near);
}

export function connectFilesystem(t, root) {
  const args = [fileURLToPath(import.meta.resolve("@modelcontextprotocol/server-filesystem/dist/index.js")), root];
  return connected(
    t,
    new Client2(INFO),
    new StdioClientTransport({ command: process.execPath, args, stderr: "ignore" }),
  );
}
