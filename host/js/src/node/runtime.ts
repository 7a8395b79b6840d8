// Node, and the runtimes that have its modules: Bun and Deno.

import { homedir } from "node:os";
import { join } from "node:path";
import { isObject } from "../core/json.js";
import type { Path } from "../guard/options.js";
import type { Runtime } from "../guard/runtime.js";
import { PostgresLedger } from "../postgres/ledger.js";
import type { Pool } from "../postgres/session.js";
import { systemClock } from "./clock.js";
import { dataFolder, pathOf, readDocument } from "./files.js";
import { isDatabaseUrl } from "./postgres/address.js";
import { serverAt } from "./postgres/pool.js";
import { loadComponent } from "./wasm/component.js";

export const runtime: Runtime = {
  clock: systemClock,
  warn: (problem) => process.emitWarning(problem),
  readDocument,
  loadComponent,

  async openLedger({ ledger, alarm, clock }) {
    if (alarm) throw new TypeError("`alarm` needs a Durable Object; here, call `readInBackground` or `sweep`");
    const given = ledger ?? (process.env.ONCEGUARD_LEDGER || join(dataFolder(), "ledger.db"));
    if (isObject(given) && "totalCount" in given) return PostgresLedger.open({ pool: given as unknown as Pool }, clock);
    if (typeof given !== "string" && !(given instanceof URL)) {
      throw new TypeError("`ledger` is a path, a `postgres://` URL or a `Pool` of `pg`");
    }
    if (isDatabaseUrl(String(given))) return PostgresLedger.open(await serverAt(String(given)), clock);
    // Only now, since Node 22 warns of `node:sqlite`, and older releases of Bun lack it.
    const { SqliteLedger } = await import("./sqlite/ledger.js");
    return SqliteLedger.open(ledgerPath(given));
  },
};

/** As the command reads it, so that one setting names one ledger. */
function ledgerPath(given: Path): string {
  const path = pathOf(given);
  return path.startsWith("~/") ? join(homedir(), path.slice(2)) : path;
}
