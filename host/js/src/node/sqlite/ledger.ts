// The ledger. Commits are not flushed by SQLite; when a hook asks, we flush the write-ahead log ourselves.

import fs from "node:fs";
import { resolve } from "node:path";
import type { StatementSync } from "node:sqlite";
import { promisify } from "node:util";
import { ComponentError, LedgerError, messageOf } from "../../core/errors.js";
import { boundsOf, FlushError, type Ledger } from "../../core/ledger.js";
import { isBusy } from "./codes.js";
import { type Connection, closeUntouched, connect, connectInMemory, MAX_WAIT_MS, patiently } from "./file.js";
import { checkVersion, refusalIn, scalar } from "./schema.js";
import { Overwritten } from "./watch.js";

const IN_MEMORY = ":memory:";

function describe(path: string, cause: unknown): LedgerError {
  if (cause instanceof LedgerError) return cause;
  if (cause instanceof Overwritten) return new LedgerError(`the ledger \`${path}\` ${cause.message}`, { cause });
  const fault = isBusy(cause)
    ? `stayed locked for ${MAX_WAIT_MS / 1000} seconds`
    : `cannot be used: ${messageOf(cause)}`;
  return new LedgerError(`the ledger \`${path}\` ${refusalIn(cause)?.message ?? fault}`, { cause });
}

/** A transaction never spans an `await`, so one connection serves every call. Methods throw SQLite's own errors. */
export class SqliteLedger implements Ledger {
  readonly path: string;
  readonly #connection: Connection;
  readonly #statements = new Map<string, StatementSync>();
  /** Once the ledger is closed, or found damaged, disturbed or newer, nothing more is written to it. */
  #ended?: LedgerError;
  /** The number of the last entry that the open transaction has logged. */
  #logged = 0;
  #lastFlush: Promise<void> = Promise.resolve();
  /** The flush that has not begun yet, which covers every commit so far. */
  #nextFlush?: Promise<void>;

  static async open(given: string): Promise<SqliteLedger> {
    if (given === IN_MEMORY) return new SqliteLedger(given, connectInMemory());
    const path = resolve(given);
    try {
      return new SqliteLedger(path, await connect(path));
    } catch (error) {
      throw describe(path, error);
    }
  }

  private constructor(path: string, connection: Connection) {
    this.path = path;
    this.#connection = connection;
  }

  get location(): string | undefined {
    return this.path === IN_MEMORY ? undefined : this.path;
  }

  #statement(sql: string): StatementSync {
    if (this.#ended) throw this.#ended;
    const statement = this.#statements.get(sql) ?? this.#connection.database.prepare(sql);
    this.#statements.set(sql, statement);
    return statement;
  }

  transact<T>(work: () => T, keep: (result: T) => boolean): Promise<T> {
    let waited = false;
    return patiently(() => {
      try {
        // Once the lock has been found taken, the work is not run again until it is ours.
        if (waited) this.begin();
        const result = work();
        if (keep(result)) this.end("COMMIT");
        return result;
      } catch (error) {
        waited = isBusy(error);
        throw error;
      } finally {
        this.end("ROLLBACK");
      }
    }).catch((error: unknown) => {
      throw error instanceof ComponentError ? error : this.#explain(error);
    });
  }

  begin(): void {
    if (this.#ended) throw this.#ended;
    const { database, watch } = this.#connection;
    if (database.isTransaction) return;
    watch?.checkFiles();
    this.#statement("BEGIN IMMEDIATE").run();
    this.#logged = 0;
    // A newer onceguard may have upgraded the file since we opened it.
    checkVersion(this.#statement("PRAGMA user_version").get()?.user_version);
    watch?.checkLog();
  }

  get(key: string): string | undefined {
    return this.#statement("SELECT value FROM kv WHERE key = ?").get(key)?.value as string | undefined;
  }

  scan(prefix: string, after: string | undefined, limit: number): [string, string][] {
    const query = this.#statement("SELECT key, value FROM kv WHERE key >= ? AND key < ? ORDER BY key LIMIT ?");
    return query.all(...boundsOf(prefix, after), limit).map((row) => [row.key as string, row.value as string]);
  }

  put(key: string, value: string | undefined): void {
    const upsert = "INSERT INTO kv (key, value) VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET value = excluded.value";
    if (value === undefined) this.#statement("DELETE FROM kv WHERE key = ?").run(key);
    else this.#statement(upsert).run(key, value);
  }

  log(event: string): void {
    this.#logged = Number(this.#statement("INSERT INTO log (event) VALUES (?)").run(event).lastInsertRowid);
  }

  /** Does nothing outside a transaction. */
  end(how: "COMMIT" | "ROLLBACK"): void {
    if (this.#ended || !this.#connection.database.isTransaction) return;
    this.#statement(how).run();
    if (how === "COMMIT") this.#connection.watch?.sawCommit(this.#logged);
  }

  /** Names a fault, and gives up the file for good if it is damaged, disturbed or newer. */
  #explain(fault: unknown): LedgerError {
    const error = describe(this.path, fault);
    if (refusalIn(fault) && !this.#ended) {
      this.#ended = error;
      closeUntouched(this.#connection.database);
    }
    return error;
  }

  /** Calls that commit while a flush is under way share the next. */
  flush(): Promise<void> {
    if (this.#ended) return Promise.reject(this.#ended);
    const { wal } = this.#connection;
    if (wal === undefined) return Promise.resolve();
    const start = (afterFailure: boolean) => {
      this.#nextFlush = undefined;
      // The system may have marked pages clean that it failed to write, so a second flush would prove nothing.
      return (afterFailure ? this.#checkpoint() : promisify(fs.fdatasync)(wal)).catch((cause: unknown) => {
        throw new FlushError(`the ledger \`${this.path}\` could not be flushed: ${messageOf(cause)}`, { cause });
      });
    };
    this.#nextFlush ??= this.#lastFlush.then(
      () => start(false),
      () => start(true),
    );
    this.#lastFlush = this.#nextFlush;
    return this.#nextFlush;
  }

  async #checkpoint(): Promise<void> {
    const blocked = await patiently(() => scalar(this.#connection.database, "PRAGMA wal_checkpoint(TRUNCATE)"));
    if (blocked) throw new Error("another process kept it from a checkpoint");
  }

  async close(): Promise<void> {
    this.#ended ??= new LedgerError(`the ledger \`${this.path}\` is closed`);
    await this.#lastFlush.catch(() => {});
    const { database, wal, watch } = this.#connection;
    this.#connection.wal = undefined;
    try {
      if (database.isOpen) watch?.checkFiles();
    } catch {
      // An idle host has not looked at the files, and its last checkpoint would ruin a backup that was copied there.
      closeUntouched(database);
    }
    if (wal !== undefined) fs.closeSync(wal);
    if (database.isOpen) database.close();
  }
}
