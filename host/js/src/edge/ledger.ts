// The ledger in a Durable Object's SQLite storage, beside the object's own tables. docs/internals/formats.md has it.

import { FIRST_PAUSE_MS } from "../core/background.js";
import { ComponentError, LedgerError, messageOf } from "../core/errors.js";
import { boundsOf, FlushError, type Ledger, type Work } from "../core/ledger.js";

/** The `ctx.storage` of a Durable Object. */
export interface DurableStorage {
  sql: { exec(query: string, ...values: (string | number)[]): { toArray(): Record<string, unknown>[] } };
  transactionSync<T>(work: () => T): T;
  sync(): Promise<void>;
  getAlarm(): Promise<number | null>;
  setAlarm(instant: number): Promise<void>;
}

const VERSION = 1;
/** A row holds 2 MB at most, and a character takes up to four bytes. */
const PART = /.{1,400000}/gsu;

const TABLES = `
  CREATE TABLE onceguard_format (version INTEGER NOT NULL, id TEXT NOT NULL);
  CREATE TABLE onceguard_kv (key TEXT NOT NULL, part INTEGER NOT NULL, value TEXT NOT NULL, PRIMARY KEY (key, part));
  CREATE TABLE onceguard_log (seq INTEGER PRIMARY KEY, part INTEGER NOT NULL, event TEXT NOT NULL)`;

const SCAN = `
  SELECT key, value FROM onceguard_kv
  WHERE key IN (SELECT key FROM onceguard_kv WHERE key >= ? AND key < ? AND part = 0 ORDER BY key LIMIT ?)
  ORDER BY key, part`;

/** A transaction is rolled back only by an exception. */
const UNWANTED = new Error("the result was not kept");

function partsOf(text: string): string[] {
  return text.match(PART) ?? [""];
}

function describe(cause: unknown): LedgerError {
  if (cause instanceof LedgerError) return cause;
  return new LedgerError(`the Durable Object's ledger cannot be used: ${messageOf(cause)}`, { cause });
}

/** @internal */
export class DurableLedger implements Ledger {
  readonly #storage: DurableStorage;
  readonly #setsAlarm: boolean;
  readonly #id: string;
  #hasBegun = false;
  #isClosed = false;

  constructor(storage: DurableStorage, setsAlarm: boolean) {
    this.#storage = storage;
    this.#setsAlarm = setsAlarm;
    try {
      this.#id = storage.transactionSync(() => {
        if (this.#run("SELECT 1 FROM sqlite_schema WHERE name = 'onceguard_format'").length === 0) {
          this.#run(TABLES);
          this.#run("INSERT INTO onceguard_format VALUES (?, ?)", VERSION, crypto.randomUUID());
        }
        return this.#storedId();
      });
    } catch (error) {
      throw describe(error);
    }
  }

  #run(query: string, ...values: (string | number)[]): Record<string, unknown>[] {
    return this.#storage.sql.exec(query, ...values).toArray();
  }

  #storedId(): string {
    const [{ version, id } = {}] = this.#run("SELECT version, id FROM onceguard_format");
    if (version === VERSION) return String(id);
    throw new Error(`it has format ${version}, and this onceguard knows only ${VERSION}; upgrade onceguard`);
  }

  async transact<T>(work: Work<T>, keep: (result: T) => boolean): Promise<T> {
    let result: T | undefined;
    this.#hasBegun = false;
    try {
      this.#storage.transactionSync(() => {
        result = work();
        if (!keep(result)) throw UNWANTED;
      });
    } catch (error) {
      if (error !== UNWANTED) throw error instanceof ComponentError ? error : describe(error);
    }
    return result as T;
  }

  begin(): void {
    if (this.#hasBegun) return;
    if (this.#isClosed) throw new LedgerError("the Durable Object's ledger is closed");
    // After `deleteAll`, another guard may have made a new one.
    if (this.#storedId() !== this.#id) throw new Error("it was replaced by one that does not know of earlier writes");
    this.#hasBegun = true;
  }

  get(key: string): string | undefined {
    const parts = this.#run("SELECT value FROM onceguard_kv WHERE key = ? ORDER BY part", key);
    return parts.length > 0 ? parts.map(({ value }) => value).join("") : undefined;
  }

  scan(prefix: string, after: string | undefined, limit: number): [string, string][] {
    const rows = new Map<string, string>();
    for (const { key, value } of this.#run(SCAN, ...boundsOf(prefix, after), limit)) {
      rows.set(String(key), (rows.get(String(key)) ?? "") + value);
    }
    return [...rows];
  }

  put(key: string, value: string | undefined): void {
    const parts = value === undefined ? [] : partsOf(value);
    this.#run("DELETE FROM onceguard_kv WHERE key = ? AND part >= ?", key, parts.length);
    const upsert = "INSERT INTO onceguard_kv VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET value = excluded.value";
    for (const [part, text] of parts.entries()) this.#run(upsert, key, part, text);
  }

  log(event: string): void {
    for (const [part, text] of partsOf(event).entries()) {
      this.#run("INSERT INTO onceguard_log (part, event) VALUES (?, ?)", part, text);
    }
  }

  /** Each send follows a flush. So the alarm is set before it, and rings although the object dies in the tool. */
  async flush(): Promise<void> {
    try {
      await this.wakeBy(Date.now() + FIRST_PAUSE_MS);
      await this.#storage.sync();
    } catch (cause) {
      throw new FlushError(`the Durable Object's ledger could not be flushed: ${messageOf(cause)}`, { cause });
    }
  }

  /** An object has one alarm, so an earlier one stays. */
  async wakeBy(instant: number): Promise<void> {
    if (!this.#setsAlarm) return;
    const set = await this.#storage.getAlarm();
    if (set === null || set > instant) await this.#storage.setAlarm(instant);
  }

  async close(): Promise<void> {
    this.#isClosed = true;
  }
}
