// Opening and closing the ledger's file.

import { closeSync, existsSync, mkdirSync, openSync, realpathSync, statSync } from "node:fs";
import { dirname } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { setTimeout } from "node:timers/promises";
import { flushFolder } from "../files.js";
import { isBusy } from "./codes.js";
import * as schema from "./schema.js";
import { Watch } from "./watch.js";

/** How long a hook waits for the lock before the write is refused. */
export const MAX_WAIT_MS = 4000;

/** Tries again while another process holds a lock. SQLite's own handler would stop the event loop. */
export async function patiently<T>(attempt: () => T): Promise<T> {
  const deadline = performance.now() + MAX_WAIT_MS;
  for (;;) {
    try {
      return attempt();
    } catch (error) {
      if (!isBusy(error) || performance.now() > deadline) throw error;
    }
    await setTimeout(1);
  }
}

export interface Connection {
  database: DatabaseSync;
  /**
   * A descriptor of the write-ahead log, if there is a file. Closing any descriptor of a file drops the process's
   * POSIX locks on it, and this is the one file that SQLite never locks.
   */
  wal?: number;
  watch?: Watch;
}

export function connectInMemory(): Connection {
  const database = new DatabaseSync(":memory:");
  schema.create(database);
  return { database };
}

/** `path` is absolute. The file and its folders are created for the owner alone if need be. */
export async function connect(path: string): Promise<Connection> {
  if (!existsSync(path)) createFile(path);
  // SQLite keeps the log beside the real file, not beside a link to it.
  const real = realpathSync(path);
  const stats = statSync(real);
  if (!stats.isFile()) throw new Error("it is not a file");
  // SQLite would take a file of one byte for an empty one.
  if (stats.size === 1) throw schema.damaged("it is one byte long");
  const hadLog = existsSync(`${real}-wal`);
  const database = new DatabaseSync(real);
  let wal: number | undefined;
  try {
    await patiently(() => prepare(database));
    const opened = openSync(`${real}-wal`, "r+");
    wal = opened;
    return { database, wal, watch: await patiently(() => new Watch(database, path, real, opened)) };
  } catch (error) {
    if (wal !== undefined) closeSync(wal);
    if (hadLog) closeUntouched(database);
    else database.close();
    throw error;
  }
}

function prepare(database: DatabaseSync): void {
  const exists = schema.exists(database);
  if (exists) schema.checkHealth(database);
  // A hook changes many pages, and each checkpoint costs flushes of its own, so checkpoints are made rare.
  database.exec("PRAGMA wal_autocheckpoint = 4000");
  if (schema.scalar(database, "PRAGMA journal_mode = WAL") !== "wal") {
    throw new Error("its file system does not support a write-ahead log");
  }
  database.exec("PRAGMA synchronous = NORMAL; PRAGMA checkpoint_fullfsync = ON; PRAGMA journal_size_limit = 33554432");
  // The read also opens the log, which then stays the same file for as long as we are connected.
  if (exists) schema.exists(database);
  else schema.create(database);
}

function createFile(path: string): void {
  const firstNew = mkdirSync(dirname(path), { recursive: true, mode: 0o700 }) ?? path;
  closeSync(openSync(path, "a", 0o600));
  for (let entry = path; entry.length >= firstNew.length; entry = dirname(entry)) flushFolder(dirname(entry));
}

/**
 * Closing the last connection copies the log into the file, which a refused ledger must be spared. `node:sqlite`
 * cannot turn that off, so a connection that cannot write is made the last.
 */
export function closeUntouched(database: DatabaseSync): void {
  let reader: DatabaseSync | undefined;
  try {
    reader = new DatabaseSync(database.location() ?? "", { readOnly: true });
    reader.exec("PRAGMA user_version");
  } catch {
    // Even a read that fails has opened the log.
  }
  database.close();
  reader?.close();
}
