// The table of keys through `node:sqlite`.

import { pause } from "../../core/clock.js";
import { OnceguardError } from "../../core/errors.js";
import { isBusy } from "../../node/sqlite/codes.js";
import {
  definitionWith,
  INTO,
  keyIsTaken,
  MAX_WAIT_MS,
  noTransaction,
  type Row,
  type Rows,
  TABLE,
  VERSION,
} from "./rows.js";

type Value = string | number;

/** A `DatabaseSync`. */
export interface SqliteDatabase {
  readonly isTransaction: boolean;
  exec(sql: string): void;
  prepare(sql: string): { run(...values: Value[]): { changes: number | bigint }; get(...values: Value[]): unknown };
}

const PRIMARY_KEY_VIOLATION = 1555;
const POLL_MS = 5;

export class SqliteRows implements Rows {
  readonly #database: SqliteDatabase;

  constructor(database: SqliteDatabase) {
    this.#database = database;
  }

  async create(): Promise<void> {
    await this.#surely(() => this.#database.prepare(definitionWith("TEXT")).run());
  }

  insert(database: SqliteDatabase, key: string, result: string): undefined {
    if (!database.isTransaction) throw noTransaction();
    // A conflict ends the transaction, even if the tool catches the error.
    const insert = `INSERT OR ROLLBACK ${INTO} VALUES (?, ${VERSION}, 'applied', ?)`;
    try {
      database.prepare(insert).run(key, result);
    } catch (error) {
      throw (error as { errcode?: number }).errcode === PRIMARY_KEY_VIOLATION ? keyIsTaken(error) : error;
    }
  }

  fence(key: string): Promise<Row | undefined> {
    const insert = `INSERT ${INTO} VALUES (?, ${VERSION}, 'fenced', NULL) ON CONFLICT DO NOTHING`;
    return this.#whenFree(() => {
      this.#database.prepare(insert).run(key);
      return this.#database.prepare(`SELECT version, state, result FROM ${TABLE} WHERE write_key = ?`).get(key) as Row;
    });
  }

  async prune(olderThanDays: number, but: string[]): Promise<number> {
    const remove = `DELETE FROM ${TABLE} WHERE julianday(created_at) < julianday('now') - ?
      AND write_key NOT IN (SELECT value FROM json_each(?))`;
    const { changes } = await this.#surely(() =>
      this.#database.prepare(remove).run(olderThanDays, JSON.stringify(but)),
    );
    return Number(changes);
  }

  async #surely<T>(work: () => T): Promise<T> {
    const result = await this.#whenFree(work);
    if (result === undefined) throw new OnceguardError(`the database stayed in a transaction for ${MAX_WAIT_MS} ms`);
    return result;
  }

  /** The connection is the application's. In a tool's transaction, a fence would be rolled back with it. */
  async #whenFree<T>(work: () => T): Promise<T | undefined> {
    for (const deadline = performance.now() + MAX_WAIT_MS; performance.now() < deadline; await pause(POLL_MS)) {
      try {
        if (!this.#database.isTransaction) return this.#withoutWaiting(work);
      } catch (error) {
        if (!isBusy(error)) throw error;
      }
    }
    return undefined;
  }

  /** SQLite's own wait for another process would stop the event loop, for as long as the application has set. */
  #withoutWaiting<T>(work: () => T): T {
    const { timeout } = this.#database.prepare("PRAGMA busy_timeout").get() as { timeout: number };
    this.#database.exec("PRAGMA busy_timeout = 0");
    try {
      return work();
    } finally {
      this.#database.exec(`PRAGMA busy_timeout = ${timeout}`);
    }
  }
}
