// Runs a tool of the Agents SDK, which turns a tool's error into an ordinary result. The guard must not believe that.

import {
  type FunctionTool,
  getCurrentSpan,
  getCurrentTrace,
  invokeFunctionTool,
  NoopSpan,
  NoopTrace,
  RunContext,
  type SpanError,
  type ToolTimeoutError,
  withTraceContext,
} from "@openai/agents";
import type { AgentTool } from "../adapter/index.js";
import { NotSentError } from "../core/errors.js";
import { encode, isObject } from "../core/json.js";
import { coreOf, type Guard } from "../guard/guard.js";
import { type Listing, overheard } from "./mcp.js";

export interface Frame {
  context: RunContext;
  details: Parameters<FunctionTool["invoke"]>[2];
}

const REDACTED = /details are redacted/i;
/** The SDK calls this member of a call's details once the arguments have been parsed, just before the tool runs. */
const PARSED = "openai.agents.functionToolParsedInputCallback";
const NAMESPACE = "functionToolNamespace";

const warned = new WeakMap<Guard, Set<string>>();

function symbolOf(holder: object, description: string): symbol | undefined {
  return Object.getOwnPropertySymbols(holder).find((symbol) => symbol.description === description);
}

/** Of a tool or a call: its name, after that of its namespace. */
export function nameOf(named: { name: string; namespace?: string }): string {
  const namespace = named.namespace ?? Reflect.get(named, symbolOf(named, NAMESPACE) ?? "namespace");
  return namespace && namespace !== named.name ? `${namespace}.${named.name}` : named.name;
}

/** The SDK keeps much in members that a spread would leave behind. */
export function copyOf<T extends object>(original: T, changes: Partial<T>): T {
  const descriptors = { ...Object.getOwnPropertyDescriptors(original), ...Object.getOwnPropertyDescriptors(changes) };
  return Object.create(Object.getPrototypeOf(original), descriptors);
}

export function isTimeout(error: unknown): error is ToolTimeoutError {
  return isObject(error) && error.name === "ToolTimeoutError";
}

/** The blocks of an output that the SDK shows as blocks. */
export function partsOf(output: unknown): unknown[] | undefined {
  const parts = [output].flat();
  const isPart = (part: unknown) =>
    isObject(part) &&
    (part.type === "text" ? typeof part.text === "string" : part.type === "image" || part.type === "file");
  return parts.length > 0 && parts.every(isPart) ? parts : undefined;
}

/** A tool of an MCP server has a listing. */
export function agentTool(guard: Guard, tool: FunctionTool, listing: Listing | undefined): AgentTool<Frame> {
  const name = nameOf(tool);
  const raising = copyOf(tool, { timeoutBehavior: "raise_exception" });
  return {
    name,
    client: listing && (listing.server ?? ""),
    definition: () => ({ ...listing?.hints, description: tool.description, inputSchema: tool.parameters }),
    async run(args, { isOwn, isRead, frame, signal, report, throwIfLate }) {
      const runContext = frame?.context ?? new RunContext();
      const input = encode(args).text;
      const callId = `${frame?.details?.toolCall?.callId ?? "onceguard"}/${name}`;
      if (isRead && (await tool.needsApproval(runContext, args as never, callId))) {
        throw new NotSentError(`\`${name}\` needs approval, and the guard's reads go by no person`);
      }
      const toolCall = { type: "function_call" as const, callId, name: tool.name, arguments: input };
      const details = copyOf(frame?.details ?? {}, isOwn ? { signal } : { signal, toolCall });
      const mayHaveRun = watchParsing(details);
      throwIfLate();
      const { output, swallowed } = await hearingErrors(() =>
        invokeFunctionTool({ tool: raising, runContext, input, details }),
      );
      const parts = partsOf(output);
      const heard = listing && overheard();
      if (heard) report(heard);
      else if (swallowed === undefined) report({ value: parts ? { content: parts } : output });
      else if (!mayHaveRun()) report({ error: new NotSentError(String(output)) });
      else if (!REDACTED.test(swallowed)) report({ error: new Error(swallowed) });
      else report({ unknown: hiddenError(guard, name, output) });
      return output;
    },
  };
}

/** Gives a function that says whether the arguments got past the schema. Where the SDK does not say, they may have. */
function watchParsing(details: object): () => boolean {
  const symbol = symbolOf(details, PARSED);
  if (!symbol) return () => true;
  const own = Reflect.get(details, symbol);
  let isParsed = false;
  Reflect.set(details, symbol, (input: unknown) => {
    isParsed = true;
    own?.(input);
  });
  return () => isParsed;
}

/** The one trace of a swallowed error is that the SDK sets it on the current span, so the span is listened to. */
async function hearingErrors(work: () => Promise<unknown>): Promise<{ output: unknown; swallowed?: string }> {
  let swallowed: string | undefined;
  const real = getCurrentSpan() ?? new NoopSpan({ type: "custom", name: "onceguard", data: {} }, undefined as never);
  const setError = (error: SpanError) => {
    swallowed = String(error.data?.error ?? error.message);
    real.setError(error);
  };
  const span = new Proxy(real, {
    get(target, name) {
      const member: unknown = name === "setError" ? setError : Reflect.get(target, name);
      // A span has private fields, which a proxy does not have.
      return typeof member === "function" ? member.bind(target) : member;
    },
  });
  const output = await withTraceContext({ trace: getCurrentTrace() ?? new NoopTrace(), span }, work);
  return { output, swallowed };
}

function hiddenError(guard: Guard, name: string, output: unknown): Error {
  const names = warned.get(guard) ?? new Set();
  if (!names.has(name)) {
    const advice = "give it an `errorFunction`, and leave `traceIncludeSensitiveData` on";
    coreOf(guard).warnOf(`the SDK hides the errors of \`${name}\`, so each leaves its write unknown; ${advice}`);
  }
  warned.set(guard, names.add(name));
  return new Error(typeof output === "string" ? output : encode(output).text);
}
