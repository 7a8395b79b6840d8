// The table of keys as it is stored. The Python package reads and writes the same one.

import { OnceguardError } from "../../core/errors.js";

/** Of each row, so that a release never misreads a later one's. */
export const VERSION = 1;

export const TABLE = "onceguard_keys";
export const INTO = `INTO ${TABLE} (write_key, version, state, result)`;

export function definitionWith(timeType: string): string {
  return `CREATE TABLE IF NOT EXISTS ${TABLE} (
    write_key TEXT PRIMARY KEY,
    version INTEGER NOT NULL,
    state TEXT NOT NULL,
    result TEXT,
    created_at ${timeType} NOT NULL DEFAULT CURRENT_TIMESTAMP
)`;
}

/** How long a fence waits for the transaction that holds its key, before the write is said to be running. */
export const MAX_WAIT_MS = 2000;

export interface Row {
  version: number;
  state: string;
  /** JSON text. A fence has none. */
  result: string | null;
}

/** The table in one kind of database. */
export interface Rows {
  create(): Promise<void>;
  /** Adds a write's row in the transaction that `connection` has open. If the key has a row, that cannot commit. */
  insert(connection: unknown, key: string, result: string): Promise<void> | undefined;
  /** Adds a fence unless the key has a row, and gives the row. Gives nothing if a transaction stays in the way. */
  fence(key: string): Promise<Row | undefined>;
  /** Deletes old rows but for those of these keys, and gives their number. */
  prune(olderThanDays: number, but: string[]): Promise<number>;
}

/** The key was not recorded, so the effect must not be committed. Let this error end the tool. */
export class RecordError extends OnceguardError {
  override name = "RecordError";
}

export function noTransaction(cause?: unknown): RecordError {
  return new RecordError("`record` needs the connection on which the write's transaction is open", { cause });
}

export function keyIsTaken(cause: unknown): RecordError {
  return new RecordError("this attempt's key has been fenced, or was recorded before", { cause });
}
