import { encode, isObject } from "../../core/json.js";
import { currentRecording } from "../recorder.js";
import { type PostgresClient, type PostgresPool, PostgresRows } from "./postgres.js";
import type { Rows } from "./rows.js";
import { type SqliteDatabase, SqliteRows } from "./sqlite.js";

/** @internal How a gate reaches what a program must not. */
export let rowsOf: (keys: KeyTable) => Rows;

/** The table `onceguard_keys` in the service's own database, which says for certain whether a write was committed. */
export class KeyTable {
  readonly #rows: Rows;

  static {
    rowsOf = (keys) => {
      if (!(keys instanceof KeyTable)) throw new TypeError("`keys` is what `await KeyTable.open(database)` gives");
      return keys.#rows;
    };
  }

  /** Takes a `Pool` of `pg` or a `DatabaseSync` of `node:sqlite`, and creates the table if it is not there. */
  static async open(database: PostgresPool | SqliteDatabase): Promise<KeyTable> {
    const rows = rowsIn(database);
    await rows.create();
    return new KeyTable(rows);
  }

  private constructor(rows: Rows) {
    if (!rows?.fence) throw new TypeError("a table of keys is made by `await KeyTable.open(database)`");
    this.#rows = rows;
  }

  /**
   * Records the running call's key in the transaction that is open on this connection. It does nothing if the call has
   * no key. `result` is what a repeat gets after a crash: the tool's `structuredContent`, or else its text.
   */
  record(client: PostgresClient, result?: unknown): Promise<void>;
  /** With `node:sqlite` it is done, or has thrown, when it returns. */
  record(database: SqliteDatabase, result?: unknown): void;
  record(connection: PostgresClient | SqliteDatabase, result?: unknown): Promise<void> {
    const recording = currentRecording();
    if (!recording) return Promise.resolve();
    const { text, loss } = encode(result);
    if (loss) throw new TypeError(`in the result to record, ${loss}`);
    const note = () => {
      recording.isDone = true;
    };
    return this.#rows.insert(connection, recording.key, text)?.then(note) ?? Promise.resolve(note());
  }
}

function rowsIn(database: PostgresPool | SqliteDatabase): Rows {
  if (isObject(database) && "totalCount" in database) return new PostgresRows(database as PostgresPool);
  if (isObject(database) && "isTransaction" in database) return new SqliteRows(database as SqliteDatabase);
  throw new TypeError("a table of keys needs a `Pool` of `pg`, or a `DatabaseSync` of `node:sqlite`");
}
