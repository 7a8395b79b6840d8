// Watches the global `fetch`.

import { AsyncLocalStorage } from "node:async_hooks";
import { subscribe } from "node:diagnostics_channel";
import type { Exchange } from "../core/exchange.js";
import { isObject } from "../core/json.js";
import { currentWitness } from "../core/request.js";
import type { Witness } from "../core/witness.js";
import { neverConnected, outgoing, STREAM } from "./outgoing.js";

const BODY_READERS = ["arrayBuffer", "blob", "bytes", "json", "text"] as const;

/** One watched `fetch`. */
interface Fetching {
  /** Undici's, which are several if it follows redirects. */
  requests: object[];
  /** Of the last request. It may come after the response, however the tool reads the body. */
  error?: unknown;
  onError?: (error: unknown) => void;
}

const fetching = new AsyncLocalStorage<Fetching>();
const fetchOf = new WeakMap<object, Fetching>();

/** A `fetch` that is built on `node:http` must not have its request watched twice. */
export function isInWatchedFetch(): boolean {
  return fetching.getStore() !== undefined;
}

export function watchFetch(): void {
  subscribe("undici:request:create", (message) => {
    const [{ request }, current] = [message as { request: object }, fetching.getStore()];
    if (!current) return;
    current.requests.push(request);
    current.error = undefined;
    fetchOf.set(request, current);
  });
  subscribe("undici:request:error", (message) => {
    const { request, error } = message as { request: object; error: unknown };
    const current = fetchOf.get(request);
    if (current?.requests.at(-1) !== request) return;
    current.error = error;
    current.onError?.(error);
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
  const exchange = request ? witness.begin(request) : method === "GET" ? witness.followRedirect() : undefined;
  if (exchange?.addedHeader) headers.set(...exchange.addedHeader);
  // Headers that came as an iterator have been used up.
  const options = exchange?.addedHeader || "next" in Object(init?.headers) ? { ...init, headers } : init;
  if (!exchange) return send(input, options);

  const current: Fetching = { requests: [] };
  try {
    const response = watchBody(await fetching.run(current, () => send(input, options)), exchange);
    current.onError = (error) => {
      if ((init?.signal ?? given?.signal)?.aborted) exchange.wasAbandoned = true;
      // A body that the tool cancels has an error too, but not one with a code of the network's.
      else if (isObject(error) && typeof error.code === "string") exchange.brokeOff(error);
    };
    if (current.error) current.onError(current.error);
    return response;
  } catch (error) {
    // After a redirect, the connection that failed is not the one that carried the write.
    const neverLeft = current.requests.length <= 1 && neverConnected((error as Error | undefined)?.cause);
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
