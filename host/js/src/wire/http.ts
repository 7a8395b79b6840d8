// Watches `node:http` and `node:https`. It replaces nothing in those modules, so it cannot get in the way of
// OpenTelemetry, which does, and it sees a client that was imported before it.

import { subscribe } from "node:diagnostics_channel";
import type { ClientRequest, IncomingMessage } from "node:http";
import type { Exchange } from "../core/exchange.js";
import { currentWitness } from "../core/request.js";
import type { Witness } from "../core/witness.js";
import { isInWatchedFetch } from "./fetch.js";
import { bytesOf, neverConnected, outgoing, STREAM } from "./outgoing.js";

export function watchHttp(): void {
  subscribe("http.client.request.created", (message) => {
    const witness = currentWitness();
    if (witness && !isInWatchedFetch()) watch(witness, (message as { request: ClientRequest }).request);
  });
}

/** Headers can change until the body begins, so the witness is told of the request then. */
function watch(witness: Witness, request: ClientRequest): void {
  let hasBegun = false;
  for (const name of ["write", "end"] as const) {
    before(request, name, (chunk) => {
      if (hasBegun || request.destroyed) return;
      hasBegun = true;
      const body = typeof chunk === "function" ? undefined : chunk;
      const isWhole = name === "end" || bytesOf(body)?.length === Number(request.getHeader("content-length"));
      try {
        begin(witness, request, isWhole ? body : STREAM);
      } catch (stopped) {
        request.destroy(stopped as Error);
      }
    });
  }
}

function begin(witness: Witness, request: ClientRequest, body: unknown): void {
  const headers = Object.fromEntries(Object.entries(request.getHeaders()).map(([name, value]) => [name, `${value}`]));
  const url = `${headers.host ?? request.host}${request.path}`;
  const seen = outgoing({ method: request.method, url, headers, headersAreSent: request.headersSent }, body);
  const exchange = seen ? witness.begin(seen) : request.method === "GET" && witness.followRedirect();
  if (!exchange) return;
  if (exchange.addedHeader) request.setHeader(...exchange.addedHeader);
  follow(request, exchange);
}

/** Adds no listener for `response` or `error`, since Node acts on whether those have any. */
function follow(request: ClientRequest, exchange: Exchange): void {
  let response: IncomingMessage | undefined;
  // Once the tool has ended a body, the errors that follow are its own doing.
  let toolEndedBody = false;
  const giveUp = (error: unknown) => {
    if (!response) exchange.finish(neverConnected(error) ? "unconnected" : "silent", error);
    else if (!response.complete && !toolEndedBody) exchange.brokeOff(error);
  };
  // A client that times out may retry before the request's `error` event.
  before(request, "destroy", (error) => {
    if (exchange.end === undefined) giveUp(error);
    if (!response || response.complete || toolEndedBody) return;
    toolEndedBody = true;
    // A client that follows a redirect drops its body in this way.
    exchange.wasAbandoned = !exchange.pointsToItsAnswer;
  });
  before(request, "emit", (event, value) => {
    if (event === "error") giveUp(value);
    if (event !== "response" && event !== "upgrade") return;
    response = value as IncomingMessage;
    exchange.finish(response.statusCode ?? "silent");
    before(response, "destroy", (error) => {
      toolEndedBody ||= error == null;
      giveUp(error);
    });
  });
}

/** Has `note` hear each call of a method of this one object, before the method runs. */
function before<T extends object>(target: T, name: keyof T, note: (...args: unknown[]) => void): void {
  const method = target[name] as (...args: unknown[]) => unknown;
  const value = (...args: unknown[]) => {
    note(...args);
    return method.apply(target, args);
  };
  Object.defineProperty(target, name, { value, configurable: true, writable: true });
}
