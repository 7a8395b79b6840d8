// What a guard and its adapters share.

import { Background, type Reader } from "./background.js";
import type { Clock } from "./clock.js";
import { detailsOf, review } from "./command.js";
import type { Component } from "./component.js";
import { type Answer, type Dispatch, Driver, type Runner } from "./driver.js";
import { Engine } from "./engine.js";
import { LedgerError, OnceguardError } from "./errors.js";
import { decode, encode, isObject, restore } from "./json.js";
import type { Ledger } from "./ledger.js";
import { type Offers, Surveyor } from "./offers.js";
import { notSent, type Result, raised, returned } from "./outcome.js";
import { withRequest } from "./request.js";
import { Scopes } from "./scopes.js";
import { settlement } from "./settlement.js";
import { sha256 } from "./sha256.js";
import { type Host, Ticket } from "./ticket.js";
import type { CallContext, ListFilter, ToolDefinition, ToolRequest, Write } from "./types.js";
import type { Call, Document, Step } from "./wit.js";

export const DEFAULT_SCOPE = "default";
/** Who the audit log says answered a question that the application put. */
export const APPROVER = "the application's user";
/** A function is given headers to pass on, which it may ignore, and has no `_meta`. */
export const FUNCTION_DROPS = ["meta", "unread-headers"];

/** Asks a person. True approves the write, false rejects it, and nothing leaves it waiting. */
export type Approver = (question: string) => boolean | undefined | Promise<boolean | undefined>;

export interface Setup {
  component: Component;
  ledger: Ledger;
  policies: Document[];
  options: Record<string, unknown>;
  clock: Clock;
  warn(problem: Error): void;
  learns: boolean;
  approver: Approver | undefined;
}

/** A call as JavaScript has it. */
export interface Arrival {
  /** By default, the scope that the call is made in. */
  scope?: string | undefined;
  id?: string | undefined;
  server: string;
  tool: string;
  args: unknown;
  context: CallContext;
  signal?: AbortSignal | undefined;
  /** Which of the guard's tools the agent was offered. See `Core.host`. */
  catalog?: string;
  offers?: Promise<Offers> | undefined;
  approver?: Approver | undefined;
  /** The tools of its server that the call's runner can run later. By default, the registered functions. */
  reads?: () => Promise<string[]>;
}

/** The tools that a command can run. */
export interface Toolbox {
  run: Runner;
  definitions(): Promise<ToolDefinition[]>;
  drops: string[];
  /** Whose tools they are, as far as the adapter was told. */
  owner: { scope?: string | undefined; context?: CallContext | undefined };
  reads: Reader["tools"];
}

/** The details of the `label` command. */
export interface Label {
  open: string;
  close: string;
  escapes: [from: string, to: string][];
}

export interface FunctionTool {
  server: string;
  definition: ToolDefinition;
  run(args: unknown, request: ToolRequest): unknown;
}

export class Core {
  readonly scopes = new Scopes();
  /** The toolbox behind each thing that an adapter gave out. */
  readonly toolboxes = new WeakMap<object, Toolbox>();
  readonly surveyor: Surveyor;
  readonly #background: Background;
  readonly #closing = new AbortController();
  readonly #names = new WeakMap<Toolbox, string>();
  readonly #id = crypto.randomUUID();
  readonly #setup: Setup;
  readonly #offers = new Map<string, Promise<Offers>>();
  readonly #hosts = new Map<string, Host>();
  readonly #functions = new Map<string, FunctionTool>();
  readonly #warned = new Set<string>();

  constructor(setup: Setup) {
    this.#setup = setup;
    this.surveyor = new Surveyor(this.host(), setup.learns);
    this.#background = new Background(this.host(), this.#closing.signal);
  }

  /** Each server's catalog gets a tool of the guard's under its own name, since some clients reject equal names. */
  host(catalog = ""): Host {
    const { component, ledger, policies, options, clock, warn } = this.#setup;
    let host = this.#hosts.get(catalog);
    if (!host) {
      const named = catalog ? { ...options, "tool-suffix": sha256(catalog).slice(0, 6) } : options;
      host = { engine: new Engine(component, ledger, policies, JSON.stringify(named)), clock, warn };
      this.#hosts.set(catalog, host);
    }
    return host;
  }

  async close(): Promise<void> {
    this.#closing.abort(new LedgerError("the ledger is closed"));
    await Promise.all([this.surveyor.close(), this.#background.close()]);
    return this.#setup.ledger.close();
  }

  /** For a notice that has no other way to the program. */
  warnOf(notice: string): void {
    this.#setup.warn(new OnceguardError(notice));
  }

  /** Says, once for each place, that something below the guard sends a request again. */
  warnOfRetries(place: string, advice: string): void {
    if (this.#warned.has(place)) return;
    this.#warned.add(place);
    this.#setup.warn(new OnceguardError(`${place} retries below the guard: ${advice}`));
  }

  /** Gives nothing if the call is to be run as it is. */
  async call(arrival: Arrival, runner: Runner): Promise<Answer | undefined> {
    // Before any `await`, so that the guard takes the arguments as they are at the call.
    const { call: bare, loss } = this.#encode(arrival);
    const offer = arrival.offers && (await arrival.offers).get(arrival.tool);
    const call = withOffer(bare, offer);
    const drive = async (id: string) => {
      const driver = new Driver(this.host(arrival.catalog), runner, arrival.signal);
      const answer = await driver
        .drive((ticket) => ticket.beforeCall({ ...call, id }))
        .catch((cancellation: unknown) => {
          this.#follow(arrival, call, runner, undefined);
          throw cancellation;
        });
      const { learn, write, sweep_at: sweepAt } = answer?.details ?? {};
      if (sweepAt || answer?.code === "ledger-error") this.#follow(arrival, call, runner, write);
      if (learn && write) this.surveyor.learn(write, offer, runner);
      return answer;
    };
    const answer = await drive(call.id);
    if (!answer) return undefined;
    if (loss && answer.code === "invalid") return { ...answer, cause: new TypeError(loss) };

    const { ask, write } = answer.details;
    const approved = ask && write ? await (arrival.approver ?? this.#setup.approver)?.(ask) : undefined;
    if (typeof approved !== "boolean") return answer;
    const decision = { command: approved ? "approve" : "reject", id: write, by: APPROVER };
    // If somebody else has decided meanwhile, the call made again will say so.
    await this.command(decision).catch(this.#setup.warn);
    return drive(call.id || answer.ticket);
  }

  #follow({ reads }: Arrival, { scope, server, context }: Call, run: Runner, write: string | undefined): void {
    const tenant: unknown = JSON.parse(context).tenant ?? "";
    if (typeof tenant !== "string") return;
    const tools = async () => new Map([[server, await (reads?.() ?? this.namesOn(server))]]);
    this.#background.follow({ tenant, scope, tools, run }, server, write);
  }

  readInBackground(toolbox: Toolbox | undefined, signal: AbortSignal | undefined): void {
    const reader = this.#reader(toolbox);
    if (toolbox && !this.#names.has(toolbox)) this.#names.set(toolbox, crypto.randomUUID());
    this.#background.start(JSON.stringify([reader.tenant, toolbox && this.#names.get(toolbox)]), reader, signal);
  }

  async sweep(toolbox: Toolbox | undefined, signal: AbortSignal | undefined): Promise<number | undefined> {
    const nextAt = await this.#background.once(this.#reader(toolbox), this.#untilClosed(signal));
    if (nextAt !== undefined) await this.#setup.ledger.wakeBy?.(nextAt);
    return nextAt;
  }

  /** With no toolbox, the tools are the registered functions. */
  #reader(toolbox: Toolbox | undefined): Reader {
    const tenant = { ...this.scopes.known()?.context, ...toolbox?.owner.context }.tenant ?? "";
    if (typeof tenant !== "string") throw new TypeError("a tenant is a string");
    const registered = async () =>
      new Map([...this.#functions.values()].map((it) => [it.server, this.namesOn(it.server)]));
    const run = toolbox?.run ?? ((dispatch: Dispatch) => this.runRegistered(dispatch));
    return { tenant, scope: toolbox?.owner.scope, tools: toolbox?.reads ?? registered, run };
  }

  #untilClosed(signal: AbortSignal | undefined): AbortSignal {
    return AbortSignal.any([this.#closing.signal, signal ?? []].flat());
  }

  settlement(id: string, timeoutMs: number, signal: AbortSignal | undefined): Promise<Write> {
    return settlement(this.host(), id, timeoutMs, this.#untilClosed(signal));
  }

  /** Whether this call needs a person's approval. Only then does it leave a trace, as a write that waits. */
  async needsApproval(arrival: Arrival): Promise<boolean> {
    const asks = (step: Step) => step.tag === "reply" && typeof JSON.parse(step.val.details).ask === "string";
    const ticket = new Ticket(this.host(arrival.catalog));
    const call = withOffer(this.#encode(arrival).call, (await arrival.offers)?.get(arrival.tool));
    // A guard that fails here fails again when the call is made, and says so then.
    const asked = await ticket.beforeCall(call, asks).then(asks, () => false);
    if (asked) await ticket.finish(true);
    return asked;
  }

  #encode({ scope, id = "", server, tool, args, context }: Arrival): { call: Call; loss?: string } {
    const around = this.scopes.getStore(scope);
    const whole = encode({ ...around?.context, ...context });
    if (whole.loss) throw new TypeError(`in the call's context, ${whole.loss}`);
    const name = scope ?? around?.name ?? DEFAULT_SCOPE;
    if (typeof name !== "string" || typeof id !== "string") throw new TypeError("a scope and a call's id are strings");
    // Two calls could share an unfaithful text. The guard refuses a write whose arguments are null, and passes a read.
    const { text, loss } = encode(args ?? {});
    return { call: { scope: name, id, server, tool, args: loss ? "null" : text, context: whole.text }, loss };
  }

  async review(
    command: object,
    runner: Runner = (it) => this.runRegistered(it),
    signal?: AbortSignal,
  ): Promise<Answer> {
    return review(this.host(), command, runner, signal);
  }

  /** Gives the details of a command that was carried out. */
  async command<T>(command: object, runner?: Runner, signal?: AbortSignal): Promise<T> {
    return detailsOf(await this.review(command, runner, signal));
  }

  /** A new source label, if the policy asks for them. The ticket is not finished, since that would use the ledger. */
  async label(server: string | undefined, tool: string, callId: string | undefined): Promise<Label | undefined> {
    if (!this.host().engine.settings["label-sources"]) return undefined;
    const command = { command: "label", server, tool, call_id: callId?.toWellFormed() };
    try {
      const step = await new Ticket(this.host()).run(JSON.stringify(command));
      if (step.tag === "reply" && step.val.code === "ok") return JSON.parse(step.val.details);
      throw new OnceguardError((step.tag === "reply" && step.val.notice) || "the guard gave none");
    } catch (error) {
      this.warnOf(`a result of \`${tool}\` has no source label: ${(error as Error).message}`);
      return undefined;
    }
  }

  /** All the pages of the `list` command. */
  async list({ olderThan, newerThan, ...rest }: ListFilter): Promise<Write[]> {
    const filter = { older_than: olderThan, newer_than: newerThan, ...rest };
    const writes: Write[] = [];
    let after: string | null = null;
    do {
      const page: { writes: Write[]; next: string | null } = await this.command({ ...filter, command: "list", after });
      writes.push(...page.writes);
      after = page.next;
    } while (after);
    return writes;
  }

  register(tool: FunctionTool): void {
    this.#functions.set(JSON.stringify([tool.server, tool.definition.name]), tool);
    this.#offers.delete(tool.server);
  }

  find(server: string, name: string): FunctionTool | undefined {
    return this.#functions.get(JSON.stringify([server, name]));
  }

  definitions(server: string): ToolDefinition[] {
    return [...this.#functions.values()].filter((tool) => tool.server === server).map((tool) => tool.definition);
  }

  namesOn(server: string): string[] {
    return this.definitions(server).map(({ name }) => name);
  }

  /** Of a server's registered functions. */
  offers(server: string, definition: ToolDefinition): Promise<Offers> | undefined {
    if (!this.surveyor.mayOffer(definition)) return undefined;
    if (!this.#offers.has(server)) this.#offers.set(server, this.surveyor.survey(server, this.definitions(server)));
    return this.#offers.get(server);
  }

  async runRegistered(dispatch: Dispatch): Promise<Result> {
    const tool = this.find(dispatch.server, dispatch.tool);
    return tool ? this.runFunction(dispatch, tool.run) : notSent(`there is no tool \`${dispatch.tool}\` here`);
  }

  /** Tells a call from any other that is under way, of this guard or another. */
  nameOf(tool: string, args: unknown): string {
    return `${this.#id}:${tool}:${encode(args).text}`;
  }

  /** `original` is the arguments as the caller gave them. */
  async runFunction(dispatch: Dispatch, run: FunctionTool["run"], original?: unknown): Promise<Result> {
    const { key, headers = {} } = dispatch.envelope;
    const { witness, signal } = dispatch;
    const request = witness.watchingKey({ key, headers, signal });
    try {
      const args = restore(decode(dispatch.args), original);
      return returned(await withRequest(request, witness, () => run(args, request)));
    } catch (error) {
      if (dispatch.forAgent && !witness.hasSeenRequests && showsRetries(error)) {
        this.warnOfRetries(`the tool \`${dispatch.tool}\``, "each try may write; turn that off, or pass the key on");
      }
      return raised(error);
    } finally {
      witness.close();
    }
  }
}

function withOffer(call: Call, offer: unknown): Call {
  return offer ? { ...call, context: encode({ ...(decode(call.context) as object), offer }).text } : call;
}

/** The marks that the AI SDK, p-retry, the AWS SDK, got and axios-retry leave on the error of a last try. */
function showsRetries(error: unknown): boolean {
  const at = (...path: string[]) => Number(path.reduce((it, name) => (isObject(it) ? it[name] : undefined), error));
  return (
    (isObject(error) && error.name === "AI_RetryError") ||
    at("attemptNumber") > 1 ||
    at("$metadata", "attempts") > 1 ||
    at("request", "retryCount") > 0 ||
    at("config", "axios-retry", "retryCount") > 0
  );
}
