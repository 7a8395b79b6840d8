// What the engine needs of a WebAssembly runtime.

import { ComponentError } from "./errors.js";
import { isObject } from "./json.js";
import type { Exports, LedgerImports } from "./wit.js";

export const MAX_MEMORY_BYTES = 1 << 30;

export interface Component {
  instantiate(ledger: LedgerImports): Instance;
  /** Runs the guest's code, and stops it if it runs away. */
  watch<T>(work: () => T): T;
  /** Present if it was checked against trusted keys. */
  recordRevision?: () => Promise<void>;
}

export interface Instance extends Exports {
  memoryBytes(): number;
}

/** @internal The function that jco's bindings export. */
export type Instantiate = (
  getModule: (name: string) => WebAssembly.Module | undefined,
  imports: Record<string, object>,
  instantiateCore: (module: WebAssembly.Module, imports?: WebAssembly.Imports) => WebAssembly.Instance,
) => Exports;

export const TRANSPILED_FORMAT = 1;

/** The default export of a module that `onceguard-transpile` wrote. */
export interface Transpiled {
  format: number;
  /** @internal */
  instantiate: Instantiate;
  /**
   * Each core module: compiled by the bundler for a Worker, and elsewhere gzipped and in base64.
   * @internal
   */
  modules: Record<string, WebAssembly.Module | string>;
}

export function isTranspiled(source: unknown): source is Transpiled {
  if (!isObject(source) || !("format" in source)) return false;
  if (source.format === TRANSPILED_FORMAT) return true;
  throw new ComponentError("the component was transpiled by another release; run `onceguard-transpile` again");
}

/** @internal Nothing watches it, unless the runtime adds that. */
export function componentOf(instantiate: Instantiate, modules: Record<string, WebAssembly.Module>): Component {
  return {
    watch: (work) => work(),
    instantiate(ledger) {
      const memories = new Set<WebAssembly.Memory>();
      const imports = { "onceguard:guard/ledger": ledger, "onceguard:guard/types": {} };
      const { hooks, review } = instantiate(
        (name) => modules[name],
        imports,
        (module, coreImports) => {
          const core = new WebAssembly.Instance(module, coreImports);
          for (const item of Object.values(core.exports)) if (item instanceof WebAssembly.Memory) memories.add(item);
          return core;
        },
      );
      return { hooks, review, memoryBytes: () => [...memories].reduce((sum, it) => sum + it.buffer.byteLength, 0) };
    },
  };
}
