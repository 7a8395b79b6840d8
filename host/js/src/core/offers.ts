// Contracts that no policy states: those that a server publishes, and those that the guard learns.

import { inBackground } from "./clock.js";
import { Driver, type Runner } from "./driver.js";
import { OnceguardError } from "./errors.js";
import { encode, isObject } from "./json.js";
import type { Host } from "./ticket.js";
import type { Diagnostic, ToolDefinition } from "./types.js";

/** By tool. Each goes in the context of that tool's calls, and only the guard reads it. */
export type Offers = ReadonlyMap<string, unknown>;

/** A program may make its tools anew for each run. */
const MAX_SURVEYS = 16;

const PUBLISHED = "onceguard/contract";

/** Of a tool's `_meta`, the contract that it publishes, if any. */
export function publishedIn(meta: unknown): ToolDefinition["_meta"] {
  return isObject(meta) && meta[PUBLISHED] !== undefined ? { [PUBLISHED]: meta[PUBLISHED] } : undefined;
}

export class Surveyor {
  readonly #learns: boolean;
  readonly #host: Host;
  readonly #surveys = new Map<string, Promise<Offers>>();
  readonly #learning = new Set<Promise<unknown>>();
  readonly #closing = new AbortController();

  constructor(host: Host, learns: boolean) {
    this.#host = host;
    this.#learns = learns;
  }

  /** Whether a survey could have anything for this tool. */
  mayOffer(tool: Pick<ToolDefinition, "_meta">): boolean {
    return this.#learns || publishedIn(tool._meta) !== undefined;
  }

  /** Equal lists are surveyed, and warned of, only once. */
  survey(server: string, definitions: ToolDefinition[], pack?: string | null): Promise<Offers> {
    const { text } = encode({ command: "survey", server, definitions, pack: pack ?? undefined, learn: this.#learns });
    const survey = this.#surveys.get(text) ?? this.#ask(text);
    this.#surveys.set(text, survey);
    if (this.#surveys.size > MAX_SURVEYS) this.#surveys.delete(this.#surveys.keys().next().value ?? "");
    return survey;
  }

  async #ask(command: string): Promise<Offers> {
    const noTools = () => Promise.reject(new OnceguardError("a survey runs no tool"));
    const answer = await new Driver(this.#host, noTools, undefined).drive((ticket) => ticket.run(command));
    const warn = (text: string) => this.#host.warn(new OnceguardError(text));
    if (answer?.code === "ok") {
      const { offers, warnings } = answer.details as { offers: object; warnings?: Diagnostic[] };
      for (const { message, help } of warnings ?? []) warn(help ? `${message} (${help})` : message);
      return new Map(Object.entries(offers));
    }
    // A guard that was sealed before there were offers has no such command.
    if (!answer?.cause && !/no command/i.test(answer?.notice ?? "")) {
      warn(`going on without published or learned contracts: ${answer?.notice}`);
    }
    return new Map();
  }

  /** Starts the reads that a delivered write asks for. They hold up neither its caller nor the end of the process. */
  learn(write: string, offer: unknown, runner: Runner): void {
    const { signal } = this.#closing;
    if (signal.aborted) return;
    const clock = inBackground(this.#host.clock);
    const command = encode({ command: "learn", id: write, offer }).text;
    const drive = () => new Driver({ ...this.#host, clock }, runner, signal).drive((ticket) => ticket.run(command));
    // The sleep lets the caller have its answer first. Only closing makes either step reject.
    clock.sleep(0, signal).then(
      () => {
        const learning = drive().catch(() => {});
        this.#learning.add(learning);
        void learning.then(() => this.#learning.delete(learning));
      },
      () => {},
    );
  }

  /** Waits for each ticket to be finished, but for no read. */
  async close(): Promise<void> {
    this.#closing.abort();
    await Promise.all(this.#learning);
  }
}
