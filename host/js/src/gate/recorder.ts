// Tells a running tool which key it is to record, and answers the guard's questions about what was recorded.

import { messageOf, OnceguardError } from "../core/errors.js";
import { decode, isObject } from "../core/json.js";
import { notSent, type Result, raised, returned } from "../core/outcome.js";
import { newVariable } from "../core/variable.js";
import { type Rows, VERSION } from "./keys/rows.js";

/** The read that the guard asks of its host. No client can call it. */
export const RECORD_TOOL = "onceguard_record";

interface Recording {
  key: string;
  isDone: boolean;
}

const running = newVariable<(() => Recording | undefined) | undefined>();

/** What the calling code is to record, if anything. */
export function currentRecording(): Recording | undefined {
  return running.getStore()?.();
}

/** A call must not record the key of a write that it happens to run inside. */
export function withNoKey<T>(work: () => T): T {
  return running.run(undefined, work);
}

export class Recorder {
  readonly rows: Rows | undefined;
  readonly #tools: Set<string>;
  readonly #warn: (problem: Error) => void;
  readonly #runningKeys = new Set<string>();
  readonly #unnamedTools = new Set<string>();

  constructor(rows: Rows | undefined, tools: string[], warn: (problem: Error) => void) {
    this.rows = rows;
    this.#tools = new Set(tools);
    this.#warn = warn;
  }

  covers(tool: string): boolean {
    return this.#tools.has(tool);
  }

  async runWrite(tool: string, key: string | undefined, run: () => Promise<Result>): Promise<Result> {
    if (key === undefined || !this.covers(tool)) return running.run(() => this.#warnOfUnnamed(tool), run);
    const recording = { key, isDone: false };
    this.#runningKeys.add(key);
    const result = await running.run(() => recording, run).finally(() => this.#runningKeys.delete(key));
    if (!recording.isDone && isSuccess(result)) {
      const risk = "after an error or a crash it would be run again, although its write was made";
      const fix = "call `record` in its transaction, or take it out of `recorded`";
      this.#warn(new OnceguardError(`the tool \`${tool}\` succeeded without recording its key, so ${risk}; ${fix}`));
    }
    return result;
  }

  async read(key: string): Promise<Result> {
    // The write may have been sent by a gate that had a table.
    if (!this.rows) return notSent("this gate has no table of keys");
    if (this.#runningKeys.has(key)) return returned({ state: "running" });
    try {
      const row = await this.rows.fence(key);
      if (!row) return returned({ state: "running" });
      if (Number(row.version) !== VERSION) throw new Error(`a row has version ${row.version}; upgrade onceguard`);
      return returned({ state: row.state, result: decode(row.result ?? "null") });
    } catch (cause) {
      // The guard takes the write for unknown, and only the operator can mend the cause.
      this.#warn(new OnceguardError(`the table of keys cannot be read: ${messageOf(cause)}`, { cause }));
      return raised(cause);
    }
  }

  #warnOfUnnamed(tool: string): undefined {
    if (this.#unnamedTools.has(tool)) return;
    this.#unnamedTools.add(tool);
    this.#warn(
      new OnceguardError(`the tool \`${tool}\` calls \`record\`, which does nothing until \`recorded\` names it`),
    );
  }
}

function isSuccess({ outcome, own }: Result): boolean {
  return outcome.kind === "returned" && "value" in own && isObject(own.value) && own.value.isError !== true;
}
