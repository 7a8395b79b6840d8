// Notices when the ledger's files are changed behind SQLite's back.
//
// SQLite goes on with the descriptors that it has open. A host would then write where no other process reads, and would
// not see a halt. The database and its `-shm` are only ever looked at by name: closing either drops the process's locks.

import { type BigIntStats, readSync, statSync } from "node:fs";
import type { DatabaseSync, StatementSync } from "node:sqlite";
import { SQLITE_BUSY } from "./codes.js";
import { checkHealth, Refusal, scalar } from "./schema.js";

/** In the header of the write-ahead log, these bytes change each time that it starts over. */
const [SALT_AT, SALT_BYTES] = [16, 8];
/** From this version on, SQLite can say how far a checkpoint has come without making one. */
const NOOP_CHECKPOINT = "3.51";

function advice(what: string): string {
  return `takes no more writes, since ${what} while this process had it open; stop every host, and check the ledger`;
}

/** Another process's checkpoint looks the same until it ends. So this is waited out, as a lock is. */
export class Overwritten extends Error {
  readonly errcode = SQLITE_BUSY;
  override message = advice("it was overwritten");
}

interface Watched {
  path: string;
  name: string;
  opened: BigIntStats | undefined;
}

const statsOf = (path: string) => statSync(path, { bigint: true, throwIfNoEntry: false });
const stampOf = ({ size, mtimeNs }: BigIntStats) => `${size} ${mtimeNs}`;

export class Watch {
  readonly #database: DatabaseSync;
  readonly #wal: number;
  readonly #files: Record<"database" | "wal" | "index", Watched>;
  readonly #lastEntry: StatementSync;
  readonly #backfill: StatementSync | undefined;
  #seen?: { stamp: string; progress: string | undefined; walBytes: bigint };
  #lastSeq = 0;

  /** `named` may be a link to `real`, and `wal` is a descriptor of the write-ahead log. */
  constructor(database: DatabaseSync, named: string, real: string, wal: number) {
    this.#database = database;
    this.#wal = wal;
    const watched = (path: string, name: string) => ({ path, name, opened: statsOf(path) });
    this.#files = {
      database: watched(named, "it"),
      wal: watched(`${real}-wal`, "its `-wal` file"),
      index: watched(`${real}-shm`, "its `-shm` file"),
    };
    this.#lastEntry = database.prepare("SELECT max(seq) AS seq FROM log");
    const version = String(scalar(database, "SELECT sqlite_version()"));
    const canAsk = version.localeCompare(NOOP_CHECKPOINT, "en", { numeric: true }) >= 0;
    this.#backfill = canAsk ? database.prepare("PRAGMA wal_checkpoint(NOOP)") : undefined;
    this.checkFiles();
  }

  /** Call it outside a transaction. */
  checkFiles(): void {
    const { database, wal, index } = this.#files;
    this.#look(database);
    this.#look(index);
    const log = this.#look(wal);
    // In this order, so that a checkpoint which ends in between is still news at the next look.
    const seen = { progress: this.#progress(log), stamp: stampOf(this.#look(database)), walBytes: log.size };
    if (this.#seen && (seen.stamp !== this.#seen.stamp || seen.walBytes < this.#seen.walBytes)) {
      // Only a checkpoint writes to the database's own file.
      const isUnexplained = this.#backfill && this.#seen.progress === this.#progress(this.#look(wal));
      if (isUnexplained && seen.stamp !== this.#seen.stamp) throw new Overwritten();
      // The pages in memory would hide what the files now hold.
      this.#database.exec("PRAGMA shrink_memory");
      checkHealth(this.#database);
    }
    this.#seen = seen;
  }

  /** The log's last entry is never deleted, so a lower number means that an older copy has been restored. */
  checkLog(): void {
    const seq = Number(this.#lastEntry.get()?.seq ?? 0);
    if (seq < this.#lastSeq) throw new Refusal(advice("an older copy was put in its place"));
    this.#lastSeq = seq;
  }

  /** `seq` is that of the commit's last entry in the log. */
  sawCommit(seq: number): void {
    this.#lastSeq = Math.max(this.#lastSeq, seq);
    // A commit may begin a checkpoint. One that a full disk cuts short changes the file, and shows no progress.
    const file = statsOf(this.#files.database.path);
    if (file && this.#seen) this.#seen.stamp = stampOf(file);
  }

  #look(file: Watched): BigIntStats {
    const { path, name, opened } = file;
    const [now, isWal] = [statsOf(path), file === this.#files.wal];
    if (!now || now.ino !== opened?.ino || now.dev !== opened.dev) {
      // The deleted log holds the latest writes. They are saved, unless another process has begun a log of its own.
      if (isWal && !now?.size) this.#database.exec("PRAGMA wal_checkpoint(PASSIVE)");
      throw new Refusal(advice(`${name} was deleted or replaced`));
    }
    if (now.size === 0n && !isWal) throw new Refusal(advice(`${name} was emptied`));
    return now;
  }

  /** Changes with every checkpoint that copies a page. */
  #progress(wal: BigIntStats): string | undefined {
    if (!this.#backfill) return undefined;
    const salt = Buffer.alloc(SALT_BYTES);
    readSync(this.#wal, salt, 0, SALT_BYTES, SALT_AT);
    return `${wal.size === 0n ? wal.mtimeNs : salt.toString("hex")} ${this.#backfill.get()?.checkpointed}`;
  }
}
