// A component's code, compiled once and instantiated as often as needed.

import { createContext, Script } from "node:vm";
import { gunzipSync } from "node:zlib";
import embedded from "../../built-in/node.js";
import { type Component, componentOf, type Instantiate, isTranspiled, type Transpiled } from "../../core/component.js";
import { ComponentError } from "../../core/errors.js";
import type { Runtime } from "../../guard/runtime.js";
import { cacheFolder, pathOf } from "../files.js";
import { prepare, unloadable } from "./prepare.js";

let builtIn: Promise<Component> | undefined;

/** It runs unwatched: it bounds its own work, and a watchdog costs a thread for every hook. */
export function builtInComponent(): Promise<Component> {
  builtIn ??= unpack(embedded);
  return builtIn;
}

export const loadComponent: Runtime["loadComponent"] = async (
  { guard, trust, cache, hookTimeoutMs = 10_000 },
  warn,
) => {
  if (guard === undefined) {
    if (trust === undefined) return builtInComponent();
    throw new ComponentError("the built-in component is not signed; with `trust`, give a signed one as `guard`");
  }
  const watch = watchdog(hookTimeoutMs);
  if (isTranspiled(guard)) {
    if (trust === undefined) return { ...(await unpack(guard)), watch };
    throw new ComponentError("a transpiled component has no signature left; give `--trust` to `onceguard-transpile`");
  }
  const folder = cache !== false && (cache ? pathOf(cache) : cacheFolder());
  const { source, modules, recordRevision } = await prepare(guard, trust, folder, warn);
  try {
    // The source gets a name, or every stack trace would quote the whole of it.
    const named = Buffer.from(`${source}\n//# sourceURL=onceguard-bindings.js`).toString("base64");
    const { instantiate }: { instantiate: Instantiate } = await import(`data:text/javascript;base64,${named}`);
    return { ...(await compile(instantiate, modules)), watch, recordRevision };
  } catch (cause) {
    throw unloadable(guard, cause);
  }
};

function unpack({ instantiate, modules }: Transpiled): Promise<Component> {
  const unpacked = Object.entries(modules).map(([name, packed]): [string, Buffer] => {
    if (typeof packed !== "string") throw new ComponentError("this module is for a Worker; import `node.js` beside it");
    return [name, gunzipSync(Buffer.from(packed, "base64"))];
  });
  return compile(instantiate, unpacked);
}

async function compile(instantiate: Instantiate, modules: [string, Buffer][]): Promise<Component> {
  const compiled: Record<string, WebAssembly.Module> = {};
  for (const [name, bytes] of modules) compiled[name] = await WebAssembly.compile(bytes as BufferSource);
  return componentOf(instantiate, compiled);
}

/** V8 has no fuel, but `node:vm` can end whatever runs on this thread, WebAssembly included. */
function watchdog(timeout: number): Component["watch"] {
  const context = createContext({ work: undefined });
  const script = new Script("work()");
  return (work) => {
    context.work = work;
    try {
      return script.runInContext(context, { timeout, displayErrors: false });
    } catch (error) {
      const timedOut = (error as NodeJS.ErrnoException | undefined)?.code === "ERR_SCRIPT_EXECUTION_TIMEOUT";
      throw timedOut ? new Error(`it ran for more than ${timeout} ms`) : error;
    } finally {
      context.work = undefined;
    }
  };
}
