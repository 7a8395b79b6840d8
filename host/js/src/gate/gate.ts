import { ComponentError, PolicyError } from "../core/errors.js";
import { FOLLOWS_AWAIT } from "../core/variable.js";
import { type GuardOptions, openCore } from "../guard/options.js";
import type { CallerOf } from "./caller.js";
import { type KeyTable, rowsOf } from "./keys/table.js";
import { Recorder } from "./recorder.js";
import { serverIn } from "./sdk.js";
import { GatedServer, type Shared } from "./server.js";

/** These are about an agent's own conduct, and mean nothing in front of a service. */
const AGENTS_OPTIONS = ["shadow", "repeat", "learn", "ask", "alarm"] as const;

export interface GateOptions extends Omit<GuardOptions, (typeof AGENTS_OPTIONS)[number]> {
  /** Part of each key's identity, so that services on one ledger stay apart. The default is `"gate"`. */
  server?: string;
  /** How long a key is remembered, such as `"30d"`. */
  retention?: string;
  /** How long a tool may run before its write counts as unknown, such as `"5m"`. The tool is not stopped. */
  timeout?: string;
  /** Refuse a write that has no key. */
  requireKey?: boolean;
  /** Names the owner of a request's key. With `undefined`, that is the verified user or else the credentials. */
  caller?: CallerOf;
  /** The table in which the `recorded` tools record their keys. */
  keys?: KeyTable;
  /** The tools that call `keys.record` in the one transaction that holds their whole effect. */
  recorded?: string[];
}

const gated = new WeakSet<object>();

/** Stands in front of an MCP server's tools, so that each write takes a key and happens once under it. */
export class Gate implements AsyncDisposable {
  readonly #shared: Shared;

  static async open(options: GateOptions = {}): Promise<Gate> {
    const { server: name = "gate", retention, timeout, requireKey, caller, keys, recorded = [], ...rest } = options;
    for (const it of AGENTS_OPTIONS) if (it in rest) throw new TypeError(`a gate has no option \`${it}\``);
    if (typeof name !== "string") throw new TypeError("`server` is a name; give the server itself to `install`");
    if (caller !== undefined && typeof caller !== "function") throw new TypeError("`caller` is a function");
    if (!Array.isArray(recorded) || recorded.some((tool) => typeof tool !== "string")) {
      throw new TypeError("`recorded` is a list of tools' names");
    }
    if (recorded.length > 0 && !keys)
      throw new TypeError("`recorded` needs `keys`, the table that its tools record in");
    // A tool would lose its key at its first `await`, and commit its effect with none.
    if (keys && !FOLLOWS_AWAIT) throw new TypeError("`keys` needs `AsyncLocalStorage`; turn on `nodejs_compat`");
    const rows = keys && rowsOf(keys);

    const gate = { protocol: "mcp", "require-key": requireKey, retention, timeout };
    const core = await openCore(rest, gate).catch(explainOldGuard);
    const recorder = new Recorder(rows, recorded, core.host().warn);
    return new Gate({ core, name, callerOf: caller, recorder, underWay: new Set() });
  }

  private constructor(shared: Shared) {
    if (!shared?.core) throw new TypeError("a gate is made by `await Gate.open(options)`");
    this.#shared = shared;
  }

  /** Gates the tools of an `McpServer` or a `Server`, also those that it gets later. Gives the same object. */
  install<S extends { connect: unknown }>(server: S): S {
    const inner = serverIn(server);
    if (gated.has(inner)) throw new TypeError("this server has a gate already");
    gated.add(inner);
    new GatedServer(this.#shared, inner);
    return server;
  }

  /**
   * Deletes old rows of `keys`, but for those of open writes, and gives their number. A fence that is deleted stops
   * nothing, so the time must be longer than any tool can run.
   */
  async pruneKeys(olderThanDays = 30): Promise<number> {
    const { core, recorder } = this.#shared;
    if (!recorder.rows) throw new TypeError("this gate has no `keys`");
    if (!Number.isFinite(olderThanDays) || olderThanDays <= 0) throw new TypeError("give a number of days above zero");
    const needed = (await core.list({ open: true })).flatMap(({ key }) => key || []);
    return recorder.rows.prune(olderThanDays, needed);
  }

  /** Waits for the keyed calls that are under way, so that their results are kept, and closes the ledger. */
  async close(): Promise<void> {
    await Promise.allSettled(this.#shared.underWay);
    await this.#shared.core.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}

function explainOldGuard(cause: unknown): never {
  if (!(cause instanceof PolicyError && cause.message.includes("unknown field `gate`"))) throw cause;
  throw new ComponentError("this component is too old to be a gate; seal its policy again with this release", {
    cause,
  });
}
