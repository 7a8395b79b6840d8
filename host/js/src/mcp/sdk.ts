// What differs between the two versions of the MCP TypeScript client. Neither is imported until it is needed.

import { isObject } from "../core/json.js";
import type { ToolDefinition } from "../core/types.js";

export interface CallParams {
  name: string;
  arguments?: unknown;
  _meta?: Record<string, unknown>;
  requestState?: string;
  inputResponses?: unknown;
}

export interface RequestOptions {
  signal?: AbortSignal;
  timeout?: number;
}

export type ToolResult = Record<string, unknown>;

/** The methods that the adapter uses, as both versions have them. */
export interface Client {
  callTool(params: CallParams, ...rest: unknown[]): Promise<ToolResult>;
  listTools(
    params?: { cursor?: string },
    ...rest: unknown[]
  ): Promise<{ tools: ToolDefinition[]; nextCursor?: string }>;
  request(request: { method: string; params?: CallParams }, ...rest: unknown[]): Promise<unknown>;
  transport?: object;
  getServerVersion(): { name: string } | undefined;
}

function isVersion2(client: Client): boolean {
  return "getProtocolEra" in client;
}

/** Version 1 takes a schema of the result before the options. */
export function optionsIn(client: Client, rest: unknown[]): RequestOptions {
  return rest[isVersion2(client) ? 0 : 1] ?? {};
}

export function afterParams(client: Client, options: RequestOptions): unknown[] {
  return isVersion2(client) ? [options] : [undefined, options];
}

/** The client's own validator, which fetches nothing for a `$ref`. */
export async function validatorOf(client: Client, schema: object): Promise<(value: unknown) => boolean> {
  const { AjvJsonSchemaValidator } = await (isVersion2(client)
    ? import("@modelcontextprotocol/client/validators/ajv")
    : import("@modelcontextprotocol/sdk/validation/ajv"));
  const validate = new AjvJsonSchemaValidator().getValidator(schema as never);
  return (value) => validate(value).valid;
}

/** The word for a silence, if the error is the client's own way to say that no response came. */
export function silenceIn(error: unknown): string | undefined {
  const { code, message } = (error ?? {}) as { code?: unknown; message?: unknown };
  if (code === "REQUEST_TIMEOUT" || code === -32001) return "timed-out";
  // Servers use -32000 for errors of their own too.
  return code === "CONNECTION_CLOSED" || (code === -32000 && /: Connection closed$/.test(String(message)))
    ? "disconnected"
    : undefined;
}

/** Whether an error of `request` is a JSON-RPC error response. An HTTP error has a positive `code` in version 1. */
export function isErrorResponse(error: unknown): boolean {
  return (
    error instanceof Error &&
    /^(Mcp|Protocol)Error$/.test(error.name) &&
    Number.isInteger((error as { code?: unknown }).code)
  );
}

export function kindOf(result: unknown): "returned" | "suspended" | "accepted" {
  if (!isObject(result)) return "returned";
  if (result.resultType === "input_required") return "suspended";
  return result.resultType === "task" || (isObject(result.task) && "taskId" in result.task) ? "accepted" : "returned";
}
