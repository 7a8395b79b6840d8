import { runtime } from "onceguard/internal/runtime";
import { resultOf, throwOwnError } from "../core/answer.js";
import { isRefusal } from "../core/command.js";
import { type Core, DEFAULT_SCOPE, FUNCTION_DROPS, type FunctionTool, type Toolbox } from "../core/core.js";
import type { Dispatch } from "../core/driver.js";
import { passed, takeOver } from "../core/request.js";
import type {
  CallContext,
  Certificate,
  ListFilter,
  Reply,
  ToolDefinition,
  ToolRequest,
  Write,
  WriteState,
} from "../core/types.js";
import type { Document } from "../core/wit.js";
import { type GuardOptions, openCore, type Path } from "./options.js";

const CREDENTIAL = /authorization|cookie|secret|password|api[-_]?key|(auth|access|private|security|session)[-_]?token/i;

/** A schema that can give its JSON Schema, as those of Zod 4 and ArkType can. */
interface StandardJsonSchema {
  "~standard": { jsonSchema: { input(options: { target: string }): object } };
}

export interface ToolOptions {
  /** What the model is told of the tool. With the name and the schema, it shows what a second call would do. */
  description?: string;
  /** JSON Schema. A key in an argument allows a resend only if this lists that argument. */
  inputSchema?: object;
  annotations?: ToolDefinition["annotations"];
  /** Part of a write's identity, for tools of one name on several services. */
  server?: string;
}

export interface CallOptions {
  /** Names one decision of the model: the same on a replay, and never reused. When in doubt, give none. */
  id?: string;
  /** By default, the scope that the call is made in. */
  scope?: string;
  /** Cancels the call. A request that is out is still listened to, and the same call again is a retry. */
  signal?: AbortSignal;
  context?: CallContext;
  /** Passed on to the tool. A key among them is kept. */
  headers?: Record<string, string>;
  /** Gets the notice that comes with a result or with the tool's own error. By default, a warning. */
  onNotice?: (notice: string, reply: Reply) => void;
}

/** A result that was recorded or read back is plain JSON, and is undefined if none could be kept. */
export type GuardedFunction<Args, Value> = (args: Args, options?: CallOptions) => Promise<Awaited<Value>>;

export interface DecisionOptions {
  /** Who decided, for the audit log. */
  by?: string;
}

export interface ResolveOptions extends DecisionOptions {
  note?: string;
  /** The last attempt that was seen. The verdict is refused if there is a newer one. */
  attempt?: number;
  /** The state that was seen, which is checked in the same way. */
  state?: WriteState;
  force?: boolean;
  /** The positions of the items of a batch that were applied. */
  items?: number[];
}

export interface RunOptions extends DecisionOptions {
  /** What `guardTools` or `guardClient` gave. By default, the functions given to `Guard.tool`. */
  through?: object;
  signal?: AbortSignal;
}

export interface ShowOptions extends DecisionOptions {
  /** Hides no secret in the arguments or the result. The audit log says who asked. */
  reveal?: boolean;
}

export interface BackgroundOptions {
  /** What `guardTools` or `guardClient` gave. By default, the functions given to `Guard.tool`. */
  through?: object;
  /** Stops the reads of other processes' writes with these tools, as before their client is closed. */
  signal?: AbortSignal;
}

/** What a service has said of a write, which it names by `key` or by `marker`. */
export interface ServiceWord extends DecisionOptions {
  key?: string;
  marker?: string;
  /** By default "applied". Say "not-applied" only if that is final. */
  outcome?: "applied" | "not-applied";
  /** Plain JSON, for a retry to get. */
  result?: unknown;
  /** The service's id of what it made, and not of the event. Two for one write show a duplicate. */
  record?: string;
  note?: string;
  /** This, `tenant` and `scope` narrow the search. */
  server?: string;
  tenant?: string;
  scope?: string;
}

export interface SettlementOptions {
  /** After this long the wait ends in a `NotSettledError`. By default it has no end. */
  timeoutMs?: number;
  signal?: AbortSignal;
}

/** @internal How the adapters reach what a program must not. */
export let coreOf: (guard: Guard) => Core;

/** Stands between an agent and its tools, so that each intended write happens once. */
export class Guard implements AsyncDisposable {
  readonly #core: Core;

  static {
    coreOf = (guard) => guard.#core;
  }

  static async open(options: GuardOptions = {}): Promise<Guard> {
    return new Guard(await openCore(options));
  }

  private constructor(core: Core) {
    if (!core?.scopes) throw new TypeError("a guard is made by `await Guard.open(options)`");
    this.#core = core;
  }

  /** The guard's own tools, to offer the model. Run them with `call`. */
  get definitions(): ToolDefinition[] {
    return structuredClone(this.#core.host().engine.settings.tools);
  }

  /** Guards a function of one object. The guard may also run it as a read-back or an undo. */
  tool<Args extends object | undefined, Value>(
    name: string,
    run: (args: Args, request: ToolRequest) => Value,
    { description, inputSchema, annotations, server = "" }: ToolOptions = {},
  ): GuardedFunction<Args, Value> {
    if (typeof name !== "string" || typeof run !== "function") throw new TypeError("a tool is a name and a function");
    if (this.definitions.some((own) => own.name === name)) throw new TypeError(`\`${name}\` is the guard's own tool`);
    const standard = (inputSchema as Partial<StandardJsonSchema> | undefined)?.["~standard"];
    if (standard && !standard.jsonSchema) throw new TypeError(`the schema of \`${name}\` cannot give a JSON Schema`);
    const schema = standard?.jsonSchema.input({ target: "draft-2020-12" }) ?? inputSchema;
    const tool = { server, definition: { name, description, inputSchema: schema, annotations }, run } as FunctionTool;
    this.#core.register(tool);
    return (args, options = {}) => this.#call(tool, args, options) as Promise<Awaited<Value>>;
  }

  /** Calls a tool by name, as an agent loop does: one given to `tool`, or one of `definitions`. */
  async call(name: string, args: object, options: CallOptions & { server?: string } = {}): Promise<unknown> {
    const { server = "" } = options;
    const definition = this.#core.host().engine.settings.tools.find((tool) => tool.name === name);
    const tool = definition ? { server, definition, run: () => {} } : this.#core.find(server, name);
    if (!tool) throw new TypeError(`there is no tool \`${name}\``);
    return this.#call(tool, args, options);
  }

  async #call({ server, definition, run }: FunctionTool, args: unknown, options: CallOptions): Promise<unknown> {
    const { id, scope, signal, headers, onNotice } = options;
    const covering = takeOver(() => this.#core.nameOf(definition.name, args));
    if (covering) return run(args, covering);
    const context = { drops: FUNCTION_DROPS, ...options.context, definition, headers: withoutCredentials(headers) };
    const runner = (dispatch: Dispatch) => {
      if (!dispatch.forAgent) return this.#core.runRegistered(dispatch);
      const envelope = { ...dispatch.envelope, headers: mergeHeaders(headers, dispatch.envelope.headers) };
      return this.#core.runFunction({ ...dispatch, envelope }, run, args);
    };
    const offers = this.#core.offers(server, definition);
    const arrival = { scope, id, server, tool: definition.name, args, context, offers, signal };
    const answer = await this.#core.call(arrival, runner);
    if (!answer) return passed({ headers, signal }, (request) => run(args ?? {}, request));
    const { code, effect, details } = answer;
    const tell = (notice: string) =>
      onNotice ? onNotice(notice, { notice, code, effect, details }) : this.#core.warnOf(notice);
    throwOwnError(answer, tell);
    const result = resultOf(answer);
    if (answer.notice) tell(answer.notice);
    return result;
  }

  /** Runs `work`, and whatever it starts, as part of one task or conversation. */
  scope<T>(name: string, work: () => T, context: CallContext = {}): T {
    if (typeof name !== "string" || name === "") throw new TypeError("a scope's name is a string that is not empty");
    return this.#core.scopes.run(name, context, work);
  }

  #scope(): string {
    return this.#core.scopes.getStore()?.name ?? DEFAULT_SCOPE;
  }

  /** Gives a scope its task: a TOML file, `{ name, text }`, or `{ spec }` with the same as an object. */
  async begin(task: Path | Document | { spec: object }, scope = this.#scope()): Promise<void> {
    const given = typeof task === "object" && "spec" in task ? task : { task: await runtime.readDocument(task) };
    await this.review({ command: "begin", scope, ...given });
  }

  /** How a scope stands. Before a run ends, show the certificate's `notice` if it has one. */
  certify(scope = this.#scope()): Promise<Certificate> {
    return this.review({ command: "certify", scope });
  }

  /** The writes of every scope, unless one is named. */
  list(filter: ListFilter = {}): Promise<Write[]> {
    return this.#core.list(filter);
  }

  /** A write with its `args`, `result`, `story` and `guide`. */
  show(id: string, { reveal, by }: ShowOptions = {}): Promise<Write> {
    return this.review({ command: "show", id, reveal, by });
  }

  /**
   * From now until `close`, reads back writes that are in doubt, with no agent asking. It never sends a write.
   *
   * A write that this guard's calls leave in doubt is read with the tools and in the context of its call. Those of other
   * processes are read with the tools named here, in this caller's context, and only if they are of its `tenant`.
   */
  readInBackground({ through, signal }: BackgroundOptions = {}): void {
    this.#core.readInBackground(this.#toolbox(through), signal);
  }

  /**
   * Makes the reads that are due now, as `readInBackground` would, for a program that does not keep running. Gives the
   * instant at which to sweep again, or nothing if no write needs that.
   */
  async sweep({ through, signal }: BackgroundOptions = {}): Promise<number | undefined> {
    return this.#core.sweep(this.#toolbox(through), signal);
  }

  /** Settles a write on the service's own word, which you must verify first. Gives nothing if no write needs the news. */
  hear(word: ServiceWord): Promise<Write | undefined> {
    return this.review<Write>({ ...word, command: "hear" }).catch((error: unknown) => {
      if (isRefusal(error, "not-found")) return undefined;
      throw error;
    });
  }

  /** Waits until a write is settled, or known to be applied in part, and gives it. Then make its call again. */
  settlement(id: string, { timeoutMs = Infinity, signal }: SettlementOptions = {}): Promise<Write> {
    return this.#core.settlement(id, timeoutMs, signal);
  }

  /** Settles an unknown write on a person's word. For a batch, "partly" needs `items`. */
  resolve(id: string, outcome: "applied" | "not-applied" | "partly", options: ResolveOptions = {}): Promise<Write> {
    return this.review({ ...options, command: "resolve", id, outcome });
  }

  /** Says that an owed write, which did not happen, is no longer wanted. */
  drop(id: string, options: DecisionOptions & { note?: string } = {}): Promise<Write> {
    return this.review({ ...options, command: "drop", id });
  }

  approve(id: string, options: DecisionOptions = {}): Promise<Write> {
    return this.review({ ...options, command: "approve", id });
  }

  reject(id: string, options: DecisionOptions = {}): Promise<Write> {
    return this.review({ ...options, command: "reject", id });
  }

  /** Says that a held call is another action than the earlier one. Then make it again. */
  async confirm(hold: string, options: DecisionOptions = {}): Promise<void> {
    await this.review({ ...options, command: "confirm", id: hold });
  }

  /** Stops the writes of a scope or of the whole ledger, or with `lift` lets them go again. */
  halt(options: DecisionOptions & { scope?: string; lift?: boolean } = {}): Promise<{ halted: boolean }> {
    return this.review({ ...options, command: "halt" });
  }

  /** Runs a write's read-back. Sends no write. */
  async reconcile(id: string, { by, through, signal }: RunOptions = {}): Promise<Write> {
    return this.#core.command({ command: "reconcile", id, by }, this.#toolbox(through)?.run, signal);
  }

  /** Sends the undo of an applied write. It ends as a call does. */
  async undo(id: string, { by, through, signal }: RunOptions = {}): Promise<unknown> {
    const toolbox = this.#toolbox(through);
    const definitions = await (toolbox?.definitions() ?? this.#core.definitions((await this.show(id)).server));
    const command = { command: "undo", id, by, definitions, drops: toolbox?.drops ?? FUNCTION_DROPS };
    return resultOf(await this.#core.review(command, toolbox?.run, signal));
  }

  #toolbox(through: object | undefined): Toolbox | undefined {
    const toolbox = through && this.#core.toolboxes.get(through);
    if (through && !toolbox) throw new TypeError("`through` must be what `guardTools` or `guardClient` gave");
    return toolbox;
  }

  /** Runs any command of wit/guard.wit, such as `{ command: "policy" }`, and gives its details. */
  review<T = Record<string, unknown>>(command: { command: string; [member: string]: unknown }): Promise<T> {
    return this.#core.command(command);
  }

  /** Closes the ledger. Later writes are refused, and a result that is still out is not recorded. */
  close(): Promise<void> {
    return this.#core.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}

/** Names of headers have no case, and `fetch` would join two spellings into one value. */
function mergeHeaders(own: Record<string, string> = {}, added: Record<string, string> = {}): Record<string, string> {
  const replaced = Object.keys(added).map((name) => name.toLowerCase());
  return {
    ...Object.fromEntries(Object.entries(own).filter(([name]) => !replaced.includes(name.toLowerCase()))),
    ...added,
  };
}

/** The guard looks among the headers for a key, and stores them with the context if a policy reads that. */
function withoutCredentials(headers: Record<string, string> | undefined): object | undefined {
  if (!headers) return undefined;
  if (Symbol.iterator in headers) throw new TypeError("`headers` is a plain object; use `Object.fromEntries(headers)`");
  return Object.fromEntries(Object.entries(headers).filter(([name]) => !CREDENTIAL.test(name)));
}
