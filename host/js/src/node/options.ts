import { AsyncLocalStorage } from "node:async_hooks";
import { homedir } from "node:os";
import { join } from "node:path";
import type { Clock } from "../core/clock.js";
import { type Approver, Core, type Scope } from "../core/core.js";
import { ComponentError, LedgerError } from "../core/errors.js";
import type { Document } from "../core/wit.js";
import { systemClock } from "./clock.js";
import { cacheFolder, dataFolder, type Path, pathOf, readDocument } from "./files.js";
import { withRequest } from "./request.js";
import { IN_MEMORY, SqliteLedger } from "./sqlite/ledger.js";
import { readKeys } from "./trust.js";
import { sha256 } from "./wasm/cache.js";
import { builtInComponent, loadComponent } from "./wasm/component.js";

export interface GuardOptions {
  /** A file or `{ name, text }`, or several with the most authoritative first. */
  policy?: Path | Document | (Path | Document)[];
  /** A SQLite file, or `":memory:"` for tests. By default, the one that the `onceguard` command uses. */
  ledger?: Path;
  /** An organisation's component, to run instead of the built-in one. */
  guard?: Path | Uint8Array;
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
  /** Hears of failures that no caller can, and of retries below the guard. By default, `process.emitWarning`. */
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
  const { policy = [], ledger: place, guard: source, trust, shadow, repeat, ask, clock = systemClock, ...more } = given;
  const {
    onWarning = (problem) => process.emitWarning(problem),
    cache,
    hookTimeoutMs = 10_000,
    learn,
    ...limits
  } = more;
  const { maxMessageBytes, maxDepth, maxPolicyBytes, maxResultBytes, ...unknown } = limits;
  // A misspelt `policy` or `trust` must not leave the guard quietly weaker.
  for (const name of Object.keys(unknown)) throw new TypeError(`there is no option \`${name}\``);

  const policies = await Promise.all([policy].flat().map((each) => readDocument(each, maxPolicyBytes)));
  const trusted = trust === undefined ? undefined : await readKeys([trust].flat());
  if (trusted && source === undefined) {
    throw new ComponentError("the built-in component is not signed; with `trust`, give a signed one as `guard`");
  }
  const loading = { cache: cache !== false && (cache ? pathOf(cache) : cacheFolder()), hookTimeoutMs, trusted };
  const component = await (source === undefined ? builtInComponent() : loadComponent(source, loading));
  const ledger = await SqliteLedger.open(ledgerPath(place));
  const options = {
    ledger: ledger.path === IN_MEMORY ? undefined : ledger.path,
    shadow,
    repeat,
    gate,
    "max-message-bytes": maxMessageBytes,
    "max-depth": maxDepth,
    "max-policy-bytes": maxPolicyBytes,
    "max-result-bytes": maxResultBytes,
  };
  // Outside the call's own stack, so that a handler that throws cannot cost the agent its result.
  const warn = (problem: Error) => queueMicrotask(() => onWarning(problem));
  try {
    const platform = { scopes: new AsyncLocalStorage<Scope>(), withRequest, sha256 };
    // In shadow the guard makes no request of its own.
    const learns = Boolean(learn) && !shadow;
    const core = new Core({ ...platform, component, ledger, policies, options, clock, warn, learns, approver: ask });
    // Only now, or a revision that cannot run would shut out the last one that could.
    await component.recordRevision?.();
    return core;
  } catch (error) {
    await ledger.close();
    throw error;
  }
}

const URL_OR_LOGIN = /^[\s"']*(postgres[\w+]*:|jdbc:|(?!file:)[\w+]{2,}:\/\/|[^@/\\]*:[^@/\\]*@)/i;
/** Those of libpq's connection strings, and of other drivers', that name a server, a login or its password. */
const KEYWORD = /(^|[\s;&?"'])(host|hostaddr|server|service|port|dbname|database|user|password|pwd|sslpassword)\s*=/i;

function ledgerPath(place: Path | undefined): string {
  const given = place ?? (process.env.ONCEGUARD_LEDGER || join(dataFolder(), "ledger.db"));
  // As a path it would be a private ledger, in a file named after a password.
  if (URL_OR_LOGIN.test(String(given)) || KEYWORD.test(String(given))) {
    throw new LedgerError("the JavaScript host has no PostgreSQL ledger; give it the path of a SQLite file");
  }
  // As the command reads it, so that one setting names one ledger.
  const path = pathOf(given);
  return path.startsWith("~/") ? join(homedir(), path.slice(2)) : path;
}
