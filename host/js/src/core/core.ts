// What a guard and its adapters share.

import type { Clock } from "./clock.js";
import type { Component } from "./component.js";
import { type Answer, type Dispatch, Driver, type Runner } from "./driver.js";
import { Engine } from "./engine.js";
import { CommandError, ComponentError, OnceguardError } from "./errors.js";
import { decode, encode, isObject, restore } from "./json.js";
import type { Ledger } from "./ledger.js";
import { type Offers, Surveyor } from "./offers.js";
import { notSent, type Result, raised, returned } from "./outcome.js";
import { type Host, Ticket } from "./ticket.js";
import type { CallContext, ToolDefinition, ToolRequest, Write } from "./types.js";
import type { Call, Document, Step } from "./wit.js";
import type { Witness } from "./witness.js";

export const DEFAULT_SCOPE = "default";
/** Who the audit log says answered a question that the application put. */
export const APPROVER = "the application's user";
/** A function is given headers to pass on, which it may ignore, and has no `_meta`. */
export const FUNCTION_DROPS = ["meta", "unread-headers"];

/** Asks a person. True approves the write, false rejects it, and nothing leaves it waiting. */
export type Approver = (question: string) => boolean | undefined | Promise<boolean | undefined>;

export interface Scope {
  name: string;
  context: CallContext;
}

/** What the language's standard library lacks, and the runtime must give. */
export interface Platform {
  /** Holds a scope for all the asynchronous work that starts inside `run`. */
  scopes: { run<T>(scope: Scope, work: () => T): T; getStore(): Scope | undefined };
  /** Does the same for the request that a tool is running for. */
  withRequest<T>(request: ToolRequest, witness: Witness, work: () => T): T;
  /** In hexadecimal. */
  sha256(text: string): string;
}

export interface Setup extends Platform {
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
}

/** The tools that a command can run. */
export interface Toolbox {
  run: Runner;
  definitions(): Promise<ToolDefinition[]>;
  drops: string[];
}

export interface FunctionTool {
  server: string;
  definition: ToolDefinition;
  run(args: unknown, request: ToolRequest): unknown;
}

export class Core {
  readonly scopes: Platform["scopes"];
  /** The toolbox behind each thing that an adapter gave out. */
  readonly toolboxes = new WeakMap<object, Toolbox>();
  readonly surveyor: Surveyor;
  readonly #id = crypto.randomUUID();
  readonly #setup: Setup;
  readonly #offers = new Map<string, Promise<Offers>>();
  readonly #hosts = new Map<string, Host>();
  readonly #functions = new Map<string, FunctionTool>();
  readonly #warned = new Set<string>();

  constructor(setup: Setup) {
    this.#setup = setup;
    this.scopes = setup.scopes;
    this.surveyor = new Surveyor(this.host(), setup.learns);
  }

  /** Each server's catalog gets a tool of the guard's under its own name, since some clients reject equal names. */
  host(catalog = ""): Host {
    const { component, ledger, policies, options, clock, warn, sha256 } = this.#setup;
    let host = this.#hosts.get(catalog);
    if (!host) {
      const named = catalog ? { ...options, "tool-suffix": sha256(catalog).slice(0, 6) } : options;
      host = { engine: new Engine(component, ledger, policies, JSON.stringify(named)), clock, warn };
      this.#hosts.set(catalog, host);
    }
    return host;
  }

  async close(): Promise<void> {
    await this.surveyor.close();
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
      const answer = await driver.drive((ticket) => ticket.beforeCall({ ...call, id }));
      const { learn, write } = answer?.details ?? {};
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
    const around = this.scopes.getStore();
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
    const { text, loss } = encode(command);
    if (loss) throw new TypeError(`in the command, ${loss}`);
    const answer = await new Driver(this.host(), runner, signal).drive((ticket) => ticket.run(text));
    if (!answer) throw new ComponentError("the guard failed: only `before-call` may answer `pass`");
    return answer;
  }

  /** Gives the details of a command that was carried out. */
  async command<T>(command: object, runner?: Runner, signal?: AbortSignal): Promise<T> {
    const { code, notice, details, cause } = await this.review(command, runner, signal);
    if (code === "ok") return details as T;
    throw cause instanceof OnceguardError ? cause : new CommandError(code, notice ?? code);
  }

  /** All the pages of the `list` command. */
  async list(filter: { scope?: string; open?: boolean }): Promise<Write[]> {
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
      return returned(await this.#setup.withRequest(request, witness, () => run(args, request)));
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
