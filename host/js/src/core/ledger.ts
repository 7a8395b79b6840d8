// What the engine needs of a store. wit/guard.wit gives the duties.

import { LedgerError } from "./errors.js";
import type { LedgerImports } from "./wit.js";

/** The transaction was committed, or may have been, and may not survive a power cut. */
export class FlushError extends LedgerError {}

/** One run of a hook. A ledger that keeps time gives it the instant, and otherwise it reads the host's clock. */
export type Work<T> = (now?: number) => T;

/** The rows and the log are used only inside `transact`, after `begin`. */
export interface Ledger extends Omit<LedgerImports, "requireFlush"> {
  /** What a person types after `--ledger` to reach it, with no password. */
  readonly location?: string | undefined;
  /**
   * Runs `work` as one serializable transaction, which is committed if `keep` says yes to the result. It may run `work`
   * again, as after a conflict. A fault of the store becomes a `LedgerError`, and a `ComponentError` goes through.
   */
  transact<T extends { flush: boolean }>(work: Work<T>, keep: (result: T) => boolean): Promise<T>;
  /** Begins the transaction, unless it has begun. Work that never calls this must not depend on the store. */
  begin(): void;
  /** Follows a transaction whose result asked for it. Makes it survive a power cut, or rejects with a `FlushError`. */
  flush(): Promise<void>;
  /** The time, if the store has a clock that all of its hosts go by. */
  now?(): number;
  /** Has the program woken by this instant, if the store can do that. */
  wakeBy?(instant: number): Promise<void>;
  close(): Promise<void>;
}

/** The keys of a scan are those from the first of these up to the second. They are printable ASCII. */
export function boundsOf(prefix: string, after: string | undefined): [low: string, high: string] {
  return [after !== undefined && after >= prefix ? successorOf(after) : prefix, `${prefix}\x7f`];
}

/** The least key after this one. */
export function successorOf(key: string): string {
  return `${key} `;
}
