import { runtime } from "onceguard/internal/runtime";
import type { Clock } from "../core/clock.js";
import { watchForSteps } from "../core/clock-steps.js";
import type { Transpiled } from "../core/component.js";
import { type Approver, Core } from "../core/core.js";
import type { Document } from "../core/wit.js";
import type { DurableStorage } from "../edge/ledger.js";
import type { Pool } from "../postgres/session.js";

export type Path = string | URL;

export interface GuardOptions {
  /** A file or `{ name, text }`, or several with the most authoritative first. */
  policy?: Path | Document | (Path | Document)[];
  /**
   * A SQLite file, a `postgres://` URL, a `Pool` of `pg`, or `":memory:"` for tests. By default, the one that the
   * `onceguard` command uses. In a Worker, the `ctx.storage` of a Durable Object.
   */
  ledger?: Path | Pool | DurableStorage;
  /** Sets the Durable Object's alarm whenever a write may need reading back. Its handler must call `Guard.sweep`. */
  alarm?: boolean;
  /** An organisation's component, to run instead of the built-in one: as it is, or from `onceguard-transpile`. */
  guard?: Path | Uint8Array | Transpiled;
  /** Public keys, each a `.pub` file or `{ name, text }`. Then `guard` runs only if one of them signed it. */
  trust?: Path | Document | (Path | Document)[];
  /** Send every call as it came, and log what would have been done. */
  shadow?: boolean;
  /** `"auto"` holds the repeat of a delivered write for confirmation if doing it twice makes two of something. */
  repeat?: "auto";
  /** After a write has succeeded, try reads in the background, to learn how to find the next one if its answer is lost. */
  learn?: boolean;
  /** Asks a person when a rule wants an approval. Without it such a call is held. */
  ask?: Approver;
  /** Hears of failures that no caller can, and of retries below the guard. By default, a warning of the runtime. */
  onWarning?: (problem: Error) => void;
  clock?: Clock;
  /** Where an organisation's component is kept once transpiled, or false to keep none. */
  cache?: Path | false;
  /** How long one hook of an organisation's component may run. The default is ten seconds. */
  hookTimeoutMs?: number;
  maxMessageBytes?: number;
  maxDepth?: number;
  maxPolicyBytes?: number;
  maxResultBytes?: number;
}

/**
 * `gate` is the option of that name in wit/guard.wit.
 * @internal
 */
export async function openCore(given: GuardOptions, gate?: object): Promise<Core> {
  const { policy = [], shadow, repeat, learn, ask, onWarning = runtime.warn, ...more } = given;
  const { guard, trust, cache, hookTimeoutMs, ledger: place, alarm, clock: ownClock, ...limits } = more;
  const { maxMessageBytes, maxDepth, maxPolicyBytes, maxResultBytes, ...unknown } = limits;
  // A misspelt `policy` or `trust` must not leave the guard quietly weaker.
  for (const name of Object.keys(unknown)) throw new TypeError(`there is no option \`${name}\``);

  const policies = await Promise.all([policy].flat().map((each) => runtime.readDocument(each, maxPolicyBytes)));
  // Outside the call's own stack, so that a handler that throws cannot cost the agent its result.
  const warn = (problem: Error) => queueMicrotask(() => onWarning(problem));
  const component = await runtime.loadComponent({ guard, trust, cache, hookTimeoutMs }, warn);
  const ledger = await runtime.openLedger({ ledger: place, alarm, clock: ownClock });
  const now = () => ledger.now?.() ?? runtime.clock.now();
  const clock = ownClock ?? { ...runtime.clock, now, recentStep: watchForSteps(now) };
  const options = {
    ledger: ledger.location,
    shadow,
    repeat,
    gate,
    "max-message-bytes": maxMessageBytes,
    "max-depth": maxDepth,
    "max-policy-bytes": maxPolicyBytes,
    "max-result-bytes": maxResultBytes,
  };
  try {
    // In shadow the guard makes no request of its own.
    const learns = Boolean(learn) && !shadow;
    const core = new Core({ component, ledger, policies, options, clock, warn, learns, approver: ask });
    // Only now, or a revision that cannot run would shut out the last one that could.
    await component.recordRevision?.();
    return core;
  } catch (error) {
    await ledger.close();
    throw error;
  }
}
