// The loop that every host is: ask the guard, do what it says, tell it what happened.

import { ComponentError, LedgerError } from "./errors.js";
import { decode } from "./json.js";
import { notSent, type Own, type Result, raised, type Silence } from "./outcome.js";
import { type Host, Ticket } from "./ticket.js";
import type { Details, Reply } from "./types.js";
import type { Reply as GuestReply, Outcome, Request, Step } from "./wit.js";
import { Witness } from "./witness.js";

/** The guard bounds its own work, so only a broken one takes this many steps for one call. */
const MAX_STEPS = 100_000;
export const TOO_LATE = "the time to send it had passed";

/** One request to run: the agent's write, or a read-back, resend or undo that the guard made up. */
export interface Dispatch extends Pick<Request, "forAgent" | "server" | "tool" | "args"> {
  envelope: { key?: string; headers?: Record<string, string>; meta?: Record<string, unknown>; purpose?: string };
  signal: AbortSignal | undefined;
  /** The driver asks just before it runs the request. A runner that has more to do first asks again. */
  isTooLate(): boolean;
  /** For a runner whose tool is a function. */
  witness: Witness;
}

/** Runs a request once. It is listened to after a timeout or a cancellation, so that a late result is recorded. */
export type Runner = (dispatch: Dispatch) => Promise<Result | Silence>;

/** What to tell the agent. */
export interface Answer extends Reply {
  ticket: string;
  /** The result, whole. With none, there is only the notice. */
  outcome?: Outcome;
  /** Present if the outcome is what this call's own request gave. */
  own?: Own;
  /** What went wrong, when no outcome says it: the guard's failure, or the error that came with a silence. */
  cause?: unknown;
}

interface Heard {
  request: Request;
  end: Result | Silence;
}

export class Driver {
  readonly #host: Host;
  readonly #runner: Runner;
  readonly #signal: AbortSignal | undefined;
  readonly #ticket: Ticket;
  /** Requests that have ended, and that the guard has not been told of. */
  readonly #heard: Heard[] = [];
  /** What the agent's own requests gave, in the order heard. */
  readonly #ownResults: (Result & { number: number })[] = [];
  /** A step of the clock that came before this call did. */
  readonly #earlierStep: number | undefined;
  #ownNumber?: number;
  #silenceError: unknown;
  #ended = false;
  #wake = () => {};

  constructor(host: Host, runner: Runner, signal: AbortSignal | undefined) {
    this.#host = host;
    this.#runner = runner;
    this.#signal = signal;
    this.#ticket = new Ticket(host);
    this.#earlierStep = host.clock.recentStep?.();
  }

  /**
   * Takes a call or a command from its first hook to its answer, or gives nothing if the guard passes it. The ticket
   * is finished first, since the caller's next call may follow at once. Rejects only if the signal is aborted.
   */
  async drive(first: (ticket: Ticket) => Promise<Step>): Promise<Answer | undefined> {
    const signal = this.#signal;
    signal?.throwIfAborted();
    let answer: Answer;
    let failed = false;
    try {
      const step = await first(this.#ticket);
      if (step.tag === "pass") return undefined;
      answer = this.#answer(await this.#loop(step));
    } catch (failure) {
      // The ledger may then hold a reply that the agent never saw.
      failed = true;
      if (!signal?.aborted) this.#host.warn(failure as Error);
      answer = this.#fallBack(failure);
    }
    const delivered = !failed && !signal?.aborted;
    await this.#ticket.finish(delivered);
    if (delivered && signal?.aborted) await this.#ticket.finish(false);
    this.#ended = true;
    for (const heard of this.#heard.splice(0)) await this.#reportAfterEnd(heard);
    signal?.throwIfAborted();
    return answer;
  }

  async #loop(first: Step): Promise<GuestReply> {
    let step = first;
    for (let count = 0; count < MAX_STEPS; count++) {
      this.#signal?.throwIfAborted();
      if (step.tag === "reply") return step.val;
      if (step.tag === "send") step = await this.#send(step.val);
      else if (step.tag === "wait") step = await this.#wait(Number(step.val));
      else throw new ComponentError("the guard failed: only `before-call` may answer `pass`");
    }
    throw new ComponentError("the guard failed: it never came to a reply");
  }

  async #send(request: Request): Promise<Step> {
    const { number, forAgent, server, tool, args } = request;
    const envelope = JSON.parse(request.envelope);
    const isTooLate = () => this.#host.clock.now() > request.sendBy;
    if (forAgent) this.#ownNumber = number;
    this.#ticket.takeRequest();
    if (isTooLate()) return this.#record(request, notSent(TOO_LATE));

    const isEarly = envelope.purpose === "read-back" && this.#mayReadTooEarly();
    const witness = new Witness(envelope, (facts) => this.#ticket.witness({ number, ...facts }));
    void this.#runner({ forAgent, server, tool, args, envelope, signal: this.#signal, isTooLate, witness })
      .catch(raised)
      .then((end) => (isEarly && "outcome" in end ? { ...end, outcome: { ...end.outcome, lossy: true } } : end))
      .then((end) => this.#hear({ request, end }));
    using timer = this.#timer(request.timeoutMs);
    for (;;) {
      const heard = await this.#next(timer);
      if (!heard) return this.#ticket.onTimeout(number, "timed-out");
      if (heard.request !== request) {
        const step = await this.#recordLate(heard);
        if (step) return step;
      } else if ("silence" in heard.end) {
        if (forAgent) this.#silenceError = heard.end.error;
        return this.#ticket.onTimeout(number, heard.end.silence);
      } else {
        return this.#record(request, heard.end);
      }
    }
  }

  /** It cannot if this call sent the write's last attempt itself, on the clock as it is now. */
  #mayReadTooEarly(): boolean {
    const step = this.#host.clock.recentStep?.();
    return step !== undefined && !(this.#ownNumber !== undefined && step === this.#earlierStep);
  }

  /** A late result cuts the wait short, since it may be what the guard is waiting for. */
  async #wait(until: number): Promise<Step> {
    using timer = this.#timer(Math.max(0, until - this.#host.clock.now()));
    const heard = await this.#next(timer);
    return (heard && (await this.#recordLate(heard))) ?? this.#ticket.resume();
  }

  /** Wakes `#next` when the time is up, and when the call is cancelled. */
  #timer(ms: number | undefined): { isUp: boolean } & Disposable {
    const wake = () => this.#wake();
    const sleeping = ms === undefined ? undefined : new AbortController();
    const timer = {
      isUp: false,
      [Symbol.dispose]: () => {
        sleeping?.abort();
        this.#signal?.removeEventListener("abort", wake);
      },
    };
    const ring = () => {
      timer.isUp = true;
      wake();
    };
    this.#signal?.addEventListener("abort", wake);
    if (sleeping) this.#host.clock.sleep(ms ?? 0, sleeping.signal).then(ring, ring);
    return timer;
  }

  /** The next request to end, or nothing when the timer does. */
  async #next(timer: { isUp: boolean }): Promise<Heard | undefined> {
    for (;;) {
      this.#signal?.throwIfAborted();
      if (this.#heard.length > 0 || timer.isUp) return this.#heard.shift();
      await new Promise<void>((resolve) => {
        this.#wake = resolve;
      });
    }
  }

  #hear(heard: Heard): void {
    if (this.#ended) void this.#reportAfterEnd(heard);
    else this.#heard.push(heard);
    this.#wake();
  }

  async #reportAfterEnd(heard: Heard): Promise<void> {
    await this.#recordLate(heard).catch(this.#host.warn);
  }

  #record({ number, forAgent }: Request, result: Result): Promise<Step> {
    if (forAgent) this.#ownResults.push({ ...result, number });
    return this.#ticket.afterResult(number, result.outcome);
  }

  /** Gives a step only if the guard has not moved on. */
  async #recordLate({ request, end }: Heard): Promise<Step | undefined> {
    if ("silence" in end && !this.#ticket.isUnreported(request.number)) return undefined;
    const step = await ("silence" in end
      ? this.#ticket.onTimeout(request.number, end.silence)
      : this.#record(request, end));
    return step.tag === "reply" && step.val.code === "late" ? undefined : step;
  }

  #answer({ effect, code, body, notice, details }: GuestReply): Answer {
    const answer = { ticket: this.#ticket.id, effect, code, notice, details: decode(details) as Details };
    if (body.tag === "recorded") return { ...answer, outcome: body.val };
    const result = this.#ownResults.findLast(({ number }) => number === this.#ownNumber);
    if (body.tag === "none" || !result) return { ...answer, cause: this.#silenceError };
    return { ...answer, outcome: result.outcome, own: result.own };
  }

  /** The result of the agent's own request if there is one, and the guard's fallback text unless that is a success. */
  #fallBack(failure: unknown): Answer {
    const untold = this.#heard.flatMap(({ request, end }) => (request.forAgent && "outcome" in end ? [end] : []));
    // "Not sent" is true of one attempt only, and the agent would take it for the whole write.
    const result = [...this.#ownResults, ...untold].findLast(({ outcome }) => outcome.kind !== "not-sent");
    const { kind, value } = result?.outcome ?? {};
    const isError = kind === "raised" || (value?.startsWith("{") === true && JSON.parse(value).isError === true);
    return {
      ticket: this.#ticket.id,
      effect: "unknown",
      code: failure instanceof LedgerError ? "ledger-error" : "guard-error",
      notice: result && !isError ? undefined : this.#host.engine.settings.fallback,
      // The tool's own error still reaches a program as it is.
      details: isError ? { as_is: true } : {},
      outcome: result?.outcome,
      own: result?.own,
      cause: failure,
    };
  }
}
