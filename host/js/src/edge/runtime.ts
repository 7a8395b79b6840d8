// Cloudflare's workerd, which has no files, compiles no WebAssembly from bytes, and may have none of Node's modules.

import builtIn from "../built-in/workerd.js";
import { componentOf, isTranspiled } from "../core/component.js";
import { ComponentError, LedgerError, PolicyError } from "../core/errors.js";
import { isObject } from "../core/json.js";
import type { Runtime } from "../guard/runtime.js";
import { DurableLedger, type DurableStorage } from "./ledger.js";

export const runtime: Runtime = {
  clock: {
    now: () => Date.now(),
    sleep(ms, signal) {
      const { promise, resolve } = Promise.withResolvers<void>();
      const end = () => {
        clearTimeout(timer);
        signal.removeEventListener("abort", end);
        resolve();
      };
      const timer = setTimeout(end, signal.aborted ? 0 : ms);
      signal.addEventListener("abort", end);
      return promise;
    },
  },

  warn: (problem) => console.warn(problem),

  async readDocument(source) {
    if (typeof source !== "string" && "text" in source) return source;
    throw new PolicyError([{ message: "a Worker has no files; import the text, and give `{ name, text }`" }]);
  },

  async loadComponent({ guard = builtIn, trust }) {
    if (trust !== undefined) {
      throw new ComponentError("a Worker cannot check a signature; give `--trust` to `onceguard-transpile`");
    }
    if (!isTranspiled(guard) || Object.values(guard.modules).some((module) => typeof module === "string")) {
      throw new ComponentError("in a Worker, `guard` is the default export of `onceguard-transpile`'s `workerd.js`");
    }
    return componentOf(guard.instantiate, guard.modules);
  },

  async openLedger({ ledger, alarm = false }) {
    if (isObject(ledger) && "transactionSync" in ledger) {
      return new DurableLedger(ledger as unknown as DurableStorage, alarm);
    }
    throw new LedgerError("in a Worker, `ledger` is the `ctx.storage` of a Durable Object that has SQLite storage");
  },
};
