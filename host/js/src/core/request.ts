import type { ToolRequest } from "./types.js";
import { newVariable } from "./variable.js";
import type { Witness } from "./witness.js";

interface Running {
  request: ToolRequest;
  witness?: Witness;
  /** Names the call that is being guarded, until a guarded function of the same name takes it over. */
  covers?: string;
}

const running = newVariable<Running>();

/** The request that the calling code is running for, anywhere inside a guarded tool. */
export function currentRequest(): ToolRequest | undefined {
  return running.getStore()?.request;
}

/** @internal */
export function withRequest<T>(request: ToolRequest, witness: Witness, work: () => T): T {
  return running.run({ request, witness }, work);
}

/**
 * The witness of the write that the calling code is making, if there is one.
 * @internal
 */
export function currentWitness(): Witness | undefined {
  const witness = running.getStore()?.witness;
  return witness?.isWatching ? witness : undefined;
}

/**
 * Runs an adapter's tool. Its body may be a function from `Guard.tool`, which guarded twice would wait for itself.
 * @internal
 */
export async function covering<T>(call: string, work: () => Promise<T>): Promise<T> {
  const current = running.getStore();
  if (current) current.covers = call;
  try {
    return await work();
  } finally {
    if (current) current.covers = undefined;
  }
}

/**
 * The request, if an adapter is guarding this very call. A second such call is guarded like any other.
 * @internal
 */
export function takeOver(call: () => string): ToolRequest | undefined {
  const current = running.getStore();
  if (current?.covers === undefined || current.covers !== call()) return undefined;
  current.covers = undefined;
  return current.request;
}

/**
 * Runs a call that the guard passed. It must not see the key of a write that it happens to run inside.
 * @internal
 */
export function passed<T>(given: Partial<ToolRequest>, work: (request: ToolRequest) => T): T {
  const request = { key: undefined, headers: given.headers ?? {}, signal: given.signal };
  return running.run({ request }, () => work(request));
}
