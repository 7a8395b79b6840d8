// Watches the global `fetch`.

import { AsyncLocalStorage } from "node:async_hooks";
import { subscribe } from "node:diagnostics_channel";
import type { Exchange } from "../core/exchange.js";
import type { Witness } from "../core/witness.js";
import { currentWitness } from "../node/request.js";
import { neverConnected, outgoing, STREAM } from "./outgoing.js";

const BODY_READERS = ["arrayBuffer", "blob", "bytes", "json", "text"] as const;

/** Counts the requests that one watched `fetch` makes, which are several if it follows redirects. */
const fetching = new AsyncLocalStorage<{ requests: number }>();

/** A `fetch` that is built on `node:http` must not have its request watched twice. */
export function isInWatchedFetch(): boolean {
  return fetching.getStore() !== undefined;
}

export function watchFetch(): void {
  subscribe("undici:request:create", () => {
    const count = fetching.getStore();
    if (count) count.requests++;
  });
  globalThis.fetch = new Proxy(globalThis.fetch, {
    apply(send, self, args: Parameters<typeof fetch>) {
      const witness = currentWitness();
      return witness ? watched(witness, send, ...args) : Reflect.apply(send, self, args);
    },
  });
}

async function watched(
  witness: Witness,
  send: typeof fetch,
  input: RequestInfo | URL,
  init?: RequestInit,
): Promise<Response> {
  // Its members are getters, which a copy would lose.
  if (init instanceof Request) return watched(witness, send, new Request(input, init));
  const given = input instanceof Request ? input : undefined;
  const method = (init?.method ?? given?.method ?? "GET").toUpperCase();
  const headers = new Headers(init?.headers ?? given?.headers);
  const line = {
    method,
    url: given?.url ?? String(input),
    headers: Object.fromEntries(headers),
    headersAreSent: false,
  };
  const request = outgoing(line, init?.body ?? (given?.body && STREAM));
  if (!request) return send(input, init);

  const exchange = witness.begin(request);
  if (exchange.addedHeader) headers.set(...exchange.addedHeader);
  const count = { requests: 0 };
  try {
    return watchBody(
      await fetching.run(count, () => send(input, exchange.addedHeader ? { ...init, headers } : init)),
      exchange,
    );
  } catch (error) {
    // After a redirect, the connection that failed is not the one that carried the write.
    const neverLeft = count.requests <= 1 && neverConnected((error as Error | undefined)?.cause);
    exchange.finish(neverLeft ? "unconnected" : "silent", error);
    throw error;
  }
}

function watchBody(response: Response, exchange: Exchange): Response {
  exchange.finish(response.status);
  for (const name of BODY_READERS) {
    const read: (() => Promise<unknown>) | undefined = response[name];
    if (!read) continue;
    const value = () => {
      const wasUsed = response.bodyUsed;
      return read.call(response).catch((error: unknown) => {
        // A body that came whole has not broken off, even if it is no JSON or is read twice.
        if (!wasUsed && !(error instanceof SyntaxError)) exchange.brokeOff(error);
        throw error;
      });
    };
    Object.defineProperty(response, name, { value, configurable: true, writable: true });
  }
  return response;
}
