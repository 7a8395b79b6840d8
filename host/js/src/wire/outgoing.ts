// What the witness needs to know of a request, whichever client sends it.

import { createHash } from "node:crypto";
import type { Outgoing } from "../core/exchange.js";
import { isObject } from "../core/json.js";

const READS = ["GET", "HEAD", "OPTIONS", "TRACE", "QUERY", "CONNECT"];
const BOUNDARY = /boundary="?([^";]+)/;

/** In place of a body that is not all at hand. */
export const STREAM = Symbol("stream");

/** Gives nothing for a read, or for the export of a span that happened to end inside the tool. */
export function outgoing(request: Omit<Outgoing, "name" | "digest">, body: unknown): Outgoing | undefined {
  const { method, url, headers } = request;
  if (READS.includes(method) || headers["user-agent"]?.includes("OTel-OTLP-Exporter")) return undefined;
  const name = hash(`${method} ${url.split("?")[0]}`).slice(0, 16);
  const bytes = bytesOf(body);
  // A form gets a new boundary each time that it is encoded.
  const boundary = headers["content-type"]?.match(BOUNDARY)?.[1];
  return {
    ...request,
    name,
    digest: bytes && hash(boundary ? bytes.toString("latin1").replaceAll(boundary, "") : bytes),
  };
}

export function bytesOf(body: unknown): Buffer | undefined {
  if (body == null || typeof body === "string" || body instanceof URLSearchParams) return Buffer.from(`${body ?? ""}`);
  if (body instanceof ArrayBuffer) return Buffer.from(body);
  return ArrayBuffer.isView(body) ? Buffer.from(body.buffer, body.byteOffset, body.byteLength) : undefined;
}

/** Node tries each address of a name, and gives all their errors together. */
export function neverConnected(error: unknown): boolean {
  if (error instanceof AggregateError) return error.errors.length > 0 && error.errors.every(neverConnected);
  if (!isObject(error)) return false;
  return error.syscall === "connect" || error.syscall === "getaddrinfo" || error.code === "UND_ERR_CONNECT_TIMEOUT";
}

function hash(data: string | Buffer): string {
  return createHash("sha256").update(data).digest("hex");
}
