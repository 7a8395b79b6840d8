// An HTTP service on loopback that misbehaves on cue, and the real clients that tests point at it.

import { once } from "node:events";
import http from "node:http";
import { json, text } from "node:stream/consumers";
import { Octokit } from "@octokit/core";
import { retry } from "@octokit/plugin-retry";
import Stripe from "stripe";

const ANSWER = JSON.stringify({ ok: true, id: "re_1" });
const ERROR = JSON.stringify({ error: { type: "api_error", message: "no" } });

/**
 * `faults` has one for each request in turn. After "drop", "cut" or a 5xx the write has happened. It honours
 * `Idempotency-Key`, and refuses a key that it has seen with another request, unless it is `lenient`.
 */
export async function serve(t, ...faults) {
  const service = { effects: [], headers: [], keys: [], faults };
  const known = new Map();
  const server = http.createServer(async (request, response) => {
    const [key, write] = [request.headers["idempotency-key"], `${request.url} ${await text(request)}`];
    service.headers.push(request.headers);
    service.keys.push(key);
    let fault = faults.shift() ?? 200;
    if (known.has(key) && known.get(key) !== write && request.url !== "/token" && !service.lenient) fault = 422;
    else if (!known.has(key) && request.url !== "/token" && fault !== 429) {
      service.effects.push(write);
      if (key) known.set(key, write);
    }
    if (typeof fault === "function") return fault(response);
    if (fault === "drop") return request.socket.destroy();
    const body = fault >= 400 ? ERROR : ANSWER;
    response.writeHead(fault === "cut" ? 200 : fault, {
      "content-type": "application/json",
      connection: "close",
      "content-length": body.length,
    });
    if (fault === "cut") request.socket.end(response.flushHeaders());
    else response.end(body);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  return Object.assign(service, { url: `http://127.0.0.1:${server.address().port}` });
}

/** A port that is held by one end of a connection, so that nothing listens on it and nothing else can take it. */
export async function closedUrl(t) {
  const request = http.request((await serve(t)).url, { method: "POST", agent: false }).on("error", () => {});
  const [socket] = await once(request, "socket");
  await once(socket, "connect");
  t.after(() => request.destroy());
  return `http://127.0.0.1:${socket.localPort}`;
}

export async function withFetch(url, body = "one", headers = {}) {
  const response = await fetch(url, { method: "POST", body, headers });
  if (!response.ok) throw Object.assign(new Error("refused"), { status: response.status });
  return response.json();
}

export async function withHttp(url, body = "one", headers = {}) {
  const [response] = await once(http.request(url, { method: "POST", headers }).end(body), "response");
  const answer = await json(response);
  if (response.statusCode >= 400) throw Object.assign(new Error("refused"), { status: response.statusCode });
  return answer;
}

export async function withOctokit(url) {
  const quiet = { debug() {}, info() {}, warn() {}, error() {} };
  const octokit = new (Octokit.plugin(retry))({ baseUrl: url, retry: { retryAfterBaseValue: 1 }, log: quiet });
  return (await octokit.request("POST /repos/acme/shop/issues", { title: "one" })).data;
}

/** It retries a broken connection once, whatever `maxNetworkRetries` says. */
export function withStripe(url, options = {}) {
  const { hostname: host, port } = new URL(url);
  const stripe = new Stripe("sk_test_made_up", {
    host,
    port,
    protocol: "http",
    telemetry: false,
    maxNetworkRetries: 0,
  });
  stripe.getInitialNetworkRetryDelay = () => 0;
  return stripe.refunds.create({ charge: "ch_1" }, options);
}

/** The retry that a program wraps around a client which has none. */
export function twice(post) {
  return (...args) => post(...args).catch(() => post(...args));
}
