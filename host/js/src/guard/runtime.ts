// What differs between Node and a Worker. The package's export `internal/runtime` picks one by its conditions.

import type { Clock } from "../core/clock.js";
import type { Component } from "../core/component.js";
import type { Ledger } from "../core/ledger.js";
import type { Document } from "../core/wit.js";
import type { GuardOptions, Path } from "./options.js";

export interface Runtime {
  clock: Clock;
  warn(problem: Error): void;
  readDocument(source: Path | Document, maxBytes?: number): Promise<Document>;
  loadComponent(
    options: Pick<GuardOptions, "guard" | "trust" | "cache" | "hookTimeoutMs">,
    warn: Runtime["warn"],
  ): Promise<Component>;
  openLedger(options: Pick<GuardOptions, "ledger" | "alarm" | "clock">): Promise<Ledger>;
}
