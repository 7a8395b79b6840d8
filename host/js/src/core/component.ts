// What the engine needs of a WebAssembly runtime.

import type { Exports, LedgerImports } from "./wit.js";

export const MAX_MEMORY_BYTES = 1 << 30;

export interface Component {
  instantiate(ledger: LedgerImports): Instance;
  /** Runs the guest's code, and stops it if it runs away. */
  watch<T>(work: () => T): T;
  /** Present if it was checked against trusted keys. */
  recordRevision?: () => Promise<void>;
}

export interface Instance extends Exports {
  memoryBytes(): number;
}
