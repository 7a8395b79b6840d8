// What the engine needs of a store. wit/guard.wit gives the duties.

import { LedgerError } from "./errors.js";
import type { LedgerImports } from "./wit.js";

/** The transaction was committed, and may not survive a power cut. */
export class FlushError extends LedgerError {}

/** The rows and the log are used only inside `transact`, after `begin`. */
export interface Ledger extends Omit<LedgerImports, "requireFlush"> {
  /**
   * Runs `work` as one serializable transaction, which is committed if `keep` says yes to the result. After a conflict
   * it runs `work` again. A fault of the store becomes a `LedgerError`, and a `ComponentError` goes through.
   */
  transact<T>(work: () => T, keep: (result: T) => boolean): Promise<T>;
  /** Begins the transaction, unless it has begun. Work that never calls this must not touch the store. */
  begin(): void;
  /** Makes every commit so far survive a power cut, or rejects with a `FlushError`. */
  flush(): Promise<void>;
  close(): Promise<void>;
}
