// A component's code, compiled once and instantiated as often as needed.

import { readFile } from "node:fs/promises";
import { createContext, Script } from "node:vm";
import { type Component, MAX_MEMORY_BYTES } from "../../core/component.js";
import { ComponentError, messageOf } from "../../core/errors.js";
import type { Exports } from "../../core/wit.js";
import { type Path, pathOf, readUpTo } from "../files.js";
import { checkTrust, type TrustedKeys } from "../trust.js";
import { capMemories, checkImports, checkIsComponent } from "./binary.js";
import { cachedBindings } from "./cache.js";
import type { Bindings } from "./transpile.js";

const MAX_COMPONENT_BYTES = 64 << 20;

type Instantiate = (
  getModule: (name: string) => WebAssembly.Module | undefined,
  imports: Record<string, object>,
  instantiateCore: (module: WebAssembly.Module, imports?: WebAssembly.Imports) => WebAssembly.Instance,
) => Exports;

let builtIn: Promise<Component> | undefined;

/** It runs unwatched: it bounds its own work, and a watchdog costs a thread for every hook. */
export function builtInComponent(): Promise<Component> {
  const read = (name: string) => readFile(new URL(`../../${name}`, import.meta.url));
  builtIn ??= Promise.all([read("guard.wasm"), read("guard.bindings.json")]).then(async ([bytes, bindings]) => ({
    instantiate: await compile(bytes, JSON.parse(bindings.toString())),
    watch: (work) => work(),
  }));
  return builtIn;
}

export interface Loading {
  cache: string | false;
  hookTimeoutMs: number;
  trusted: TrustedKeys | undefined;
}

export async function loadComponent(source: Path | Uint8Array, loading: Loading): Promise<Component> {
  try {
    // Bytes are copied, so that those that were checked are those that run.
    const bytes = source instanceof Uint8Array ? Buffer.from(source) : await readUpTo(source, MAX_COMPONENT_BYTES);
    const recordRevision = loading.trusted && (await checkTrust(bytes, loading.trusted));
    checkIsComponent(bytes);
    checkImports(bytes);
    const instantiate = await compile(bytes, await cachedBindings(bytes, loading.cache));
    return { instantiate, watch: watchdog(loading.hookTimeoutMs), recordRevision };
  } catch (cause) {
    const name = source instanceof Uint8Array ? "" : ` \`${pathOf(source)}\``;
    throw new ComponentError(`cannot load the component${name}: ${messageOf(cause)}`, { cause });
  }
}

async function compile(component: Buffer, bindings: Bindings): Promise<Component["instantiate"]> {
  const modules = new Map<string, WebAssembly.Module>();
  for (const [name, place] of Object.entries(bindings.modules)) {
    const bytes = typeof place === "string" ? Buffer.from(place, "base64") : component.subarray(...place);
    modules.set(name, await WebAssembly.compile(capMemories(bytes, MAX_MEMORY_BYTES) as BufferSource));
  }
  // The source gets a name, or every stack trace would quote the whole of it.
  const source = Buffer.from(`${bindings.source}\n//# sourceURL=onceguard-bindings.js`).toString("base64");
  const { instantiate }: { instantiate: Instantiate } = await import(`data:text/javascript;base64,${source}`);
  return (ledger) => {
    const memories = new Set<WebAssembly.Memory>();
    const imports = { "onceguard:guard/ledger": ledger, "onceguard:guard/types": {} };
    const { hooks, review } = instantiate(
      (name) => modules.get(name),
      imports,
      (module, coreImports) => {
        const core = new WebAssembly.Instance(module, coreImports);
        for (const item of Object.values(core.exports)) if (item instanceof WebAssembly.Memory) memories.add(item);
        return core;
      },
    );
    return { hooks, review, memoryBytes: () => [...memories].reduce((sum, it) => sum + it.buffer.byteLength, 0) };
  };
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
