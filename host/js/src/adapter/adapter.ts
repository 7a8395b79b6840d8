import { APPROVER, type Arrival, type Core, DEFAULT_SCOPE, FUNCTION_DROPS } from "../core/core.js";
import { type Answer, type Dispatch, TOO_LATE } from "../core/driver.js";
import { NotSentError } from "../core/errors.js";
import { type Offers, publishedIn } from "../core/offers.js";
import { type Result, raised, returned, type Silence } from "../core/outcome.js";
import { covering, passed } from "../core/request.js";
import { sha256 } from "../core/sha256.js";
import type { ToolDefinition } from "../core/types.js";
import { coreOf, type Guard } from "../guard/guard.js";
import { isFromTool, ToolAnswer } from "./answer.js";
import type { AdapterOptions, AgentTool, Attempt, Ending, ModelCall, Report } from "./types.js";
import { Wording } from "./wording.js";

/** A framework's MCP client sends nothing but the arguments. */
const MCP_DROPS = ["headers", "meta"];

type Place = Pick<ModelCall, "id" | "position">;

/** Stands between a model's calls and one set of an agent's tools. */
export class Adapter<Frame = unknown> {
  readonly #core: Core;
  readonly #tools: Map<string, AgentTool<Frame>>;
  readonly #options: AdapterOptions;
  readonly #server: string;
  readonly #definitions = new Map<string, Promise<ToolDefinition>>();
  readonly #offers = new Map<string | undefined, Promise<Offers>>();

  constructor(guard: Guard, tools: Iterable<AgentTool<Frame>>, options: AdapterOptions = {}) {
    this.#core = coreOf(guard);
    this.#tools = new Map([...tools].map((tool) => [tool.name, tool]));
    this.#options = options;
    this.#server = options.server ?? "";
    for (const { name } of this.#ownTools) {
      if (this.#tools.has(name)) throw new TypeError(`there is a tool \`${name}\` already; guard each tool only once`);
    }
    this.standFor(this);
  }

  get #ownTools(): ToolDefinition[] {
    return this.#core.host(this.#server).engine.settings.tools;
  }

  /** The guard's own tools. Offer them to the model, and give their calls to `call` like any other. */
  get definitions(): ToolDefinition[] {
    return structuredClone(this.#ownTools);
  }

  /** Lets a program name these tools by `thing`, as `through` in `Guard.undo` and the like. */
  standFor<Thing extends object>(thing: Thing): Thing {
    const tools = [...this.#tools.values()];
    this.#core.toolboxes.set(thing, {
      run: (dispatch) => this.#run(dispatch),
      definitions: () => Promise.all(tools.map(({ name }) => this.#definition(name))),
      drops: tools.some(({ client }) => client !== undefined) ? MCP_DROPS : FUNCTION_DROPS,
      owner: this.#options,
      reads: async () => new Map([[this.#server, this.#reads()]]),
    });
    return thing;
  }

  /** The scope of a call whose framework names this conversation, or none. */
  scope(conversation?: string): string | undefined {
    return this.#options.scope ?? conversation ?? this.#core.scopes.getStore()?.name;
  }

  /** Takes a call to its end. It rejects if the call is cancelled, but not if the tool fails. */
  async call(call: ModelCall<Frame>): Promise<ToolAnswer> {
    let refusal: Ending | undefined;
    const run = (dispatch: Dispatch) => this.#run(dispatch, call, (own) => (refusal = own));
    const answer = (await this.#core.call(await this.#arrival(call), run)) ?? (await this.#pass(call));
    // A pause must reach the framework in the form that it knows. A complaint about the arguments must reach the model,
    // which the notice for a request that never left would only tell to try again.
    const own = answer.outcome?.kind === "suspended" ? answer.own : answer.code === "not-applied" && refusal;
    if (own) return new ToolAnswer({ ...answer, own, outcome: returned(null).outcome, notice: undefined }, undefined);
    return new ToolAnswer(answer, isFromTool(answer) ? await this.#label(call.tool, call.id) : undefined);
  }

  /** Whether a rule wants a person's approval of this call. Nothing is sent. */
  async needsApproval(call: ModelCall<Frame>): Promise<boolean> {
    return this.#core.needsApproval(await this.#arrival(call));
  }

  /** Records that a person refused these calls. One with no `position` stands for every call with its id. */
  async reject(calls: Place[], conversation?: string): Promise<void> {
    if (calls.length === 0) return;
    const names = calls.map(nameOf);
    const reject = async () => {
      const open = await this.#core.list({ scope: this.scope(conversation) ?? DEFAULT_SCOPE, open: true });
      for (const { id, state, call_id: name } of open) {
        if (state !== "waiting" || !names.some((start) => String(name).startsWith(start))) continue;
        await this.#core.command({ command: "reject", id, by: APPROVER });
      }
    };
    // The write then still waits, which is no reason to end the run.
    await reject().catch(this.#core.host().warn);
  }

  /** What a run must not end without saying, which also goes to `onWarning`. A guard that cannot certify says that. */
  async closingNotice(conversation?: string): Promise<string | undefined> {
    const scope = this.scope(conversation) ?? DEFAULT_SCOPE;
    const { notice } = await this.#core.review({ command: "certify", scope });
    this.warn(notice);
    return notice || undefined;
  }

  /** For a notice that has no way to the model. */
  warn(notice: string | undefined): void {
    if (notice) this.#core.warnOf(notice);
  }

  /** The label alone, for a result that did not come through `call`, such as one from saved messages. */
  async wording(tool: string, id?: string): Promise<Wording> {
    return new Wording(await this.#label(tool, id));
  }

  #label(tool: string, id: string | undefined) {
    if (this.#ownTools.some(({ name }) => name === tool)) return undefined;
    return this.#core.label(this.#server || this.#tools.get(tool)?.client, tool, id);
  }

  async #arrival(call: ModelCall<Frame>): Promise<Arrival> {
    const definition = await this.#definition(call.tool);
    const client = this.#tools.get(call.tool)?.client;
    return {
      scope: this.scope(call.scope),
      id: call.position === undefined ? undefined : nameOf(call),
      server: this.#server,
      catalog: this.#server,
      tool: call.tool,
      args: call.args,
      context: { ...this.#options.context, definition, drops: client === undefined ? FUNCTION_DROPS : MCP_DROPS },
      offers: this.#core.surveyor.mayOffer(definition) ? this.#offersOf(client) : undefined,
      signal: call.signal,
      reads: async () => this.#reads(),
      approver: call.isApproved ? () => true : undefined,
    };
  }

  #definition(name: string): Promise<ToolDefinition> {
    const define = async () => {
      const given = (await this.#tools.get(name)?.definition()) ?? this.#ownTools.find((own) => own.name === name);
      if (!given) throw new TypeError(`there is no tool \`${name}\``);
      return { ...given, name, _meta: publishedIn(given._meta) };
    };
    const definition = this.#definitions.get(name) ?? define();
    this.#definitions.set(name, definition);
    return definition;
  }

  /** A tool's data may go only to a read that comes from the same client, or like itself from none. */
  #offersOf(client: string | undefined): Promise<Offers> {
    const survey = async () => {
      const beside = [...this.#tools.values()].filter((tool) => tool.client === client);
      const definitions = await Promise.all(beside.map(({ name }) => this.#definition(name)));
      return this.#core.surveyor.survey(this.#server, definitions);
    };
    const offers = this.#offers.get(client) ?? survey();
    this.#offers.set(client, offers);
    return offers;
  }

  /** No person is there to approve a read in the background. */
  #reads(): string[] {
    const listed = [...this.#tools.values()].filter((tool) => !tool.needsApproval).map(({ name }) => name);
    return [...listed, ...this.#core.namesOn(this.#server).filter((name) => !this.#tools.has(name))];
  }

  /** Runs the call itself, or a read-back, an undo, or the resend that the agent's `check` leads to. */
  async #run(
    dispatch: Dispatch,
    call?: ModelCall<Frame>,
    onRefusal?: (own: Ending) => void,
  ): Promise<Result | Silence> {
    const tool = dispatch.server === this.#server ? this.#tools.get(dispatch.tool) : undefined;
    if (!tool) return this.#core.runRegistered(dispatch);
    const isOwn = dispatch.forAgent && dispatch.tool === call?.tool;
    const isRead = !dispatch.forAgent && dispatch.envelope.purpose !== "undo";
    const { attempt, judge } = begin(
      { isOwn, isRead, frame: call?.frame, signal: dispatch.signal },
      dispatch.isTooLate,
    );
    const run = (args: unknown) => this.#cover(tool, args, attempt);
    const seeming = await this.#core.runFunction(dispatch, run, isOwn ? call.args : undefined);
    const end = judge(seeming);
    if (isOwn && end !== seeming && "outcome" in end && end.outcome.kind === "not-sent") onRefusal?.(end.own);
    return end;
  }

  /** A read. Its result is not encoded, since the guard does not look at it. */
  async #pass({ tool: name, args, frame, signal }: ModelCall<Frame>): Promise<Answer> {
    const { attempt, judge } = begin({ isOwn: true, isRead: false, frame, signal }, () => false);
    const tool = this.#tools.get(name);
    const result = await passed({ signal }, async () => tool && this.#cover(tool, args, attempt)).then(
      (value): Result => ({ outcome: returned(null).outcome, own: { value } }),
      (error: unknown) => {
        if (signal?.aborted) throw error;
        return raised(error);
      },
    );
    const end = judge(result);
    const outcome = "outcome" in end ? end.outcome : result.outcome;
    return { ticket: "", code: "pass", effect: "applied", notice: undefined, details: {}, outcome, own: result.own };
  }

  #cover(tool: AgentTool<Frame>, args: unknown, attempt: Attempt<Frame>): Promise<unknown> {
    return covering(this.#core.nameOf(tool.name, args), async () => tool.run(args as Record<string, unknown>, attempt));
  }
}

/** Some providers pack kilobytes of their own state into an id. */
function nameOf({ id = "", position }: Place): string {
  return `${id.slice(0, 64)}@${position === undefined ? "" : sha256(JSON.stringify([id, position])).slice(0, 24)}`;
}

/** An attempt, and a function that puts what it reported in the place of what it seemed to give. */
function begin<Frame>(given: Omit<Attempt<Frame>, "report" | "throwIfLate">, isLate: () => boolean) {
  let reported: Report | undefined;
  const attempt: Attempt<Frame> = {
    ...given,
    report(what) {
      reported = what;
    },
    throwIfLate() {
      if (isLate()) throw new NotSentError(TOO_LATE);
    },
  };
  const judge = (seeming: Result): Result | Silence => {
    if (!reported) return seeming;
    if ("unknown" in reported) return { silence: "no-result", error: reported.unknown };
    const { outcome } = "suspended" in reported ? returned({}, "suspended") : resultFor(reported);
    return { outcome, own: seeming.own };
  };
  return { attempt, judge };
}

function resultFor(ending: Ending): Result {
  return "error" in ending ? raised(ending.error) : returned(ending.value);
}
