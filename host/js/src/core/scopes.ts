// Which scope the calling code is in.

import { encode } from "./json.js";
import type { CallContext } from "./types.js";
import { FOLLOWS_AWAIT, newVariable } from "./variable.js";

export interface Scope {
  name: string;
  context: CallContext;
}

/**
 * Where the runtime cannot follow an `await`, a scope is open until its work's promise settles, and a call belongs to
 * the one that is open. With several or none it is refused: a retry that fell into another scope would be sent again.
 */
export class Scopes {
  readonly #variable = newVariable<Scope>();
  /** Absent until the first scope, and wherever the variable is enough. */
  #open?: Set<Scope>;

  run<T>(name: string, context: CallContext, work: () => T): T {
    const scope = { name, context: { ...this.known()?.context, ...context } };
    if (FOLLOWS_AWAIT) return this.#variable.run(scope, work);
    this.#open ??= new Set();
    const open = this.#open;
    const result = this.#variable.run(scope, work);
    if (!(result instanceof Promise)) return result;
    open.add(scope);
    return result.finally(() => open.delete(scope)) as T;
  }

  /** The scope that the runtime itself can vouch for. */
  known(): Scope | undefined {
    return this.#variable.getStore();
  }

  /** `named` is the scope that the call names, if it does. */
  getStore(named?: string): Scope | undefined {
    const known = this.known();
    if (!this.#open) return known;
    const fits = (scope: Scope) => named === undefined || scope.name === named;
    if (known && fits(known)) return known;
    const candidates = [...this.#open].filter(fits);
    const distinct = new Set(candidates.map((scope) => encode(scope).text)).size;
    if (distinct === 1 || (distinct === 0 && named !== undefined)) return candidates[0];
    throw new TypeError(
      `this runtime cannot follow a scope through \`await\`, and ${distinct || "none"} are open; ` +
        "give the call or its adapter a `scope` and a `context`, or turn on `nodejs_compat`",
    );
  }
}
