// One call's hooks, run one at a time, and its ending.

import type { Clock } from "./clock.js";
import type { Engine } from "./engine.js";
import { FlushError } from "./ledger.js";
import { cutToFit, notSent } from "./outcome.js";
import type { Call, Exports, Outcome, Step } from "./wit.js";

/** What every call needs of its guard. */
export interface Host {
  engine: Engine;
  clock: Clock;
  warn(problem: Error): void;
}

type TimedHook<T> = (exports: Exports, now: bigint) => T;

export class Ticket {
  readonly id: string = crypto.randomUUID();
  readonly #host: Host;
  #queue: Promise<unknown> = Promise.resolve();
  /** The ledger may know this ticket. */
  #recorded = false;
  #nextNumber = 0;
  /** A request that the ledger may hold as sent, and that no tool was given. */
  #unsent?: number;
  /** The requests of which the guard has been told a result or a silence. */
  readonly #reported = new Set<number>();
  /** Results that the ledger failed to take. They are offered once more at the end. */
  #unrecorded: [number, Outcome][] = [];

  /** `witness` commands that the guard has not taken yet. */
  readonly #witnessed: string[] = [];

  constructor(host: Host) {
    this.#host = host;
  }

  /** A call with no id takes the ticket's. If `keep` says no to the step, the call never came. */
  beforeCall(call: Call, keep?: (step: Step) => boolean): Promise<Step> {
    return this.#step(({ hooks }, now) => hooks.beforeCall(this.id, { ...call, id: call.id || this.id }, now), keep);
  }

  run(command: string): Promise<Step> {
    return this.#step(({ review }, now) => review.run(this.id, command, now));
  }

  /** Never fails: the command is tried again before the request's end is reported. */
  witness(facts: object): Promise<void> {
    this.#witnessed.push(JSON.stringify({ command: "witness", ...facts }));
    return this.#inTurn(() => this.#runWitnessed()).catch(() => {});
  }

  async afterResult(number: number, whole: Outcome): Promise<Step> {
    this.#reported.add(number);
    const outcome = cutToFit(whole, this.#host.engine.settings["max-value-bytes"]);
    try {
      return await this.#step(({ hooks }, now) => hooks.afterResult(this.id, number, outcome, now));
    } catch (error) {
      this.#unrecorded.push([number, outcome]);
      throw error;
    }
  }

  onTimeout(number: number, reason: string): Promise<Step> {
    this.#reported.add(number);
    return this.#step(({ hooks }, now) => hooks.onTimeout(this.id, number, reason, now));
  }

  /** A silence is news only once, and never after a result. */
  isUnreported(number: number): boolean {
    return !this.#reported.has(number);
  }

  resume(): Promise<Step> {
    return this.#step(({ hooks }, now) => hooks.resume(this.id, now));
  }

  /** The pending request is about to be run, or reported as too late. */
  takeRequest(): void {
    this.#unsent = undefined;
  }

  /** Never fails: the write then stays open, which is the safe side. */
  async finish(delivered: boolean): Promise<void> {
    if (!this.#recorded) return;
    // Finishing comes first, so that the guard asks for nothing more on hearing the rest, which is told regardless.
    await this.#hook(({ hooks }, now) => hooks.finish(this.id, delivered, now)).catch(this.#host.warn);
    const owed = this.#unrecorded.splice(0);
    if (this.#unsent !== undefined) owed.push([this.#unsent, notSent("the call ended before it was sent").outcome]);
    this.takeRequest();
    for (const [number, outcome] of owed) await this.afterResult(number, outcome).catch(this.#host.warn);
  }

  async #step(hook: TimedHook<Step>, keep?: (step: Step) => boolean): Promise<Step> {
    try {
      const step = await this.#hook(hook, keep);
      this.#recorded ||= step.tag !== "pass";
      if (step.tag === "send") {
        this.#unsent = step.val.number;
        this.#nextNumber = step.val.number + 1;
      }
      return step;
    } catch (error) {
      if (error instanceof FlushError) {
        // The lost step may have been a send.
        this.#recorded = true;
        this.#unsent ??= this.#nextNumber;
      }
      throw error;
    }
  }

  #hook<T>(hook: TimedHook<T>, keep?: (result: T) => boolean): Promise<T> {
    return this.#inTurn(async () => {
      // Without what was witnessed, the guard might take a doubtful result for a success.
      if (this.#witnessed.length > 0) await this.#runWitnessed();
      return this.#runNow(hook, keep);
    });
  }

  async #runWitnessed(): Promise<void> {
    for (const command of [...this.#witnessed]) {
      await this.#runNow(({ review }, now) => review.run(this.id, command, now));
      this.#witnessed.shift();
    }
  }

  #runNow<T>(hook: TimedHook<T>, keep?: (result: T) => boolean): Promise<T> {
    const { engine, clock } = this.#host;
    return engine.run((exports, now = clock.now()) => hook(exports, BigInt(Math.floor(now))), keep);
  }

  #inTurn<T>(work: () => Promise<T>): Promise<T> {
    const result = this.#queue.then(work);
    this.#queue = result.catch(() => {});
    return result;
  }
}
