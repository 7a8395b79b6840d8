// Running a review command, and reading its answer.

import { type Answer, Driver, type Runner } from "./driver.js";
import { CommandError, ComponentError, OnceguardError } from "./errors.js";
import { encode } from "./json.js";
import type { Host } from "./ticket.js";

/** The guard of this release has all of these, so the one that refuses them is an earlier one. */
const TOO_NEW = [
  /no command `(sweep|peek|hear)`/,
  /`list` is not valid: unknown field `(flagged|tool|server|states|newer_than|older_than)`/,
  /`show` is not valid: unknown field `(reveal|by)`/,
];

export async function review(host: Host, command: object, runner: Runner, signal?: AbortSignal): Promise<Answer> {
  const { text, loss } = encode(command);
  if (loss) throw new TypeError(`in the command, ${loss}`);
  const answer = await new Driver(host, runner, signal).drive((ticket) => ticket.run(text));
  if (!answer) throw new ComponentError("the guard failed: only `before-call` may answer `pass`");
  return answer;
}

/** Throws unless the command was carried out. */
export function detailsOf<T>({ code, notice = code, details, cause }: Answer): T {
  if (code === "ok") return details as T;
  if (cause instanceof OnceguardError) throw cause;
  const advice = "this component is too old for that; seal its policy again with this release";
  throw new CommandError(code, TOO_NEW.some((it) => it.test(notice)) ? `${advice} (${notice})` : notice);
}

export function isRefusal(error: unknown, code: string): boolean {
  return error instanceof CommandError && error.code === code;
}
